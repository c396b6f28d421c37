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

/* Two widening multiply-adds. A tile shares the shuffles between its sums. */
#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  const v_shorts a = (v_shorts)x, b = (v_shorts)y;
#define HALF(v, odd) __builtin_convertvector(__builtin_shufflevector(v, v, odd, 2 + odd, 4 + odd, 6 + odd), vi)
  sum = (vi)((vu)sum + (vu)(HALF(a, 0) * HALF(b, 0)));
  KEEP(sum);
  return (vi)((vu)sum + (vu)(HALF(a, 1) * HALF(b, 1)));
#undef HALF
}

#if defined __ARM_FEATURE_DOTPROD && defined __aarch64__
#define vi_dot_i8_dot vi_dot_i8_dot
INLINE vi vi_dot_i8_dot(vi sum, vi x, vi y) {
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(y));
  return sum;
}
#endif
