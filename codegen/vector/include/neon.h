/* NEON, on 64-bit and 32-bit Arm, and its dot product where there is that. Part of vector.h. */

#define KEEP(vector) __asm__("" : "+w"(vector))
#ifdef __aarch64__
#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor
#endif
#define vf_max __builtin_elementwise_maximum
#define vf_min __builtin_elementwise_minimum
#define vf_at_least vf_max
#define vf_at_most vf_min

/* Deinterleaves the low 16 bits of all lanes, and then the high 16 bits. */
INLINE v_shorts sorted_halves(vi x) { return __builtin_shufflevector((v_shorts)x, (v_shorts)x, 0, 2, 4, 6, 1, 3, 5, 7); }

#ifdef __aarch64__
#define NEON_TEXT(arm64, arm32) arm64

#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(sorted_halves(y)), "w"(sorted_halves(x)));
  __asm__("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(sorted_halves(y)), "w"(sorted_halves(x)));
  return sum;
}

#define vi_dot_i8_dot vi_dot_i8_dot
INLINE vi vi_dot_i8_dot(vi sum, vi x, vi y) {
#ifdef __ARM_FEATURE_DOTPROD
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(y));
#else
  vi first, second;
  __asm__("smull %0.8h, %1.8b, %2.8b" : "=w"(first) : "w"(sorted_halves(x)), "w"(sorted_halves(y)));
  __asm__("smull2 %0.8h, %1.16b, %2.16b" : "=w"(second) : "w"(sorted_halves(x)), "w"(sorted_halves(y)));
  __asm__("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(first));
  __asm__("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(second));
#endif
  return sum;
}

#else
#define NEON_TEXT(arm64, arm32) arm32

/* Only products use this on 32-bit Arm, and there every lane of `x` is the same. */
#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  __asm__("vmlal.s16 %q0, %e1, %e2[0]" : "+w"(sum) : "w"(sorted_halves(y)), "x"(x));
  __asm__("vmlal.s16 %q0, %f1, %e2[1]" : "+w"(sum) : "w"(sorted_halves(y)), "x"(x));
  return sum;
}
#endif

#define NEON_BINARY(arm64, arm32, x, y)                                                                  \
  ({                                                                                                     \
    vi result;                                                                                           \
    __asm__(NEON_TEXT(arm64 " %0.4s, %1.4s, %2.4s", arm32 ".s32 %q0, %q1, %q2") : "=w"(result) : "w"(x), "w"(y)); \
    result;                                                                                              \
  })

#define vi_mul_fixed vi_mul_fixed
INLINE vi vi_mul_fixed(vi x, vi y, int rounds) {
  return rounds ? NEON_BINARY("sqrdmulh", "vqrdmulh", x, y) : NEON_BINARY("sqdmulh", "vqdmulh", x, y);
}
INLINE vi vi_shift_saturating(vi x, vi count) { return NEON_BINARY("sqshl", "vqshl", x, count); }
INLINE vi vi_top_of(vf x) {
  vi top;
  __asm__(NEON_TEXT("fcvtzu %0.4s, %1.4s, #24", "vcvt.u32.f32 %q0, %q1, #24") : "=w"(top) : "w"(x));
  return top;
}
