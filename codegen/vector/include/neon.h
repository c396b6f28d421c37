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

/* Two widening multiply-adds. Every lane of `x` is the same, and a tile's rows share the shuffle of `y`. */
#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  const v_shorts sorted = __builtin_shufflevector((v_shorts)y, (v_shorts)y, 0, 2, 4, 6, 1, 3, 5, 7);
#ifdef __aarch64__
  __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(sorted), "x"(x));
  __asm__("smlal2 %0.4s, %1.8h, %2.h[1]" : "+w"(sum) : "w"(sorted), "x"(x));
#else
  __asm__("vmlal.s16 %q0, %e1, %e2[0]" : "+w"(sum) : "w"(sorted), "x"(x));
  __asm__("vmlal.s16 %q0, %f1, %e2[1]" : "+w"(sum) : "w"(sorted), "x"(x));
#endif
  return sum;
}

#if defined __ARM_FEATURE_DOTPROD && defined __aarch64__
#define vi_dot_i8_dot vi_dot_i8_dot
INLINE vi vi_dot_i8_dot(vi sum, vi x, vi y) {
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(y));
  return sum;
}
#endif
