/* The building blocks of nn.rescale. */
#ifndef INTARSIA_CPU_RESCALE_H
#define INTARSIA_CPU_RESCALE_H

#include "vector.h"

#ifndef vi_mul_fixed
/* Computes `x * y / 2**31`, rounded down, or if `rounds` to nearest with halves going up. `y` is not negative. */
INLINE vi vi_mul_fixed(vi x, vi y, int rounds) {
  const vi_wide product = __builtin_convertvector(x, vi_wide) * __builtin_convertvector(y, vi_wide);
  return __builtin_convertvector((product + (rounds << 30)) >> 31, vi);
}

/* Shifts left with saturation. A negative count shifts right. */
INLINE vi vi_shift_saturating(vi x, vi count) {
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const int64_t wide = count[lane] < 0 ? x[lane] >> -count[lane] : x[lane] * (INT64_C(1) << count[lane]);
    x[lane] = wide < INT32_MIN ? INT32_MIN : wide > INT32_MAX ? INT32_MAX : (int32_t)wide;
  }
  return x;
}

/* Puts `x`, rounded down and clamped to [0, 255], in the top byte of each lane. */
INLINE vi vi_top_of(vf x) { return vi_shift_left(vi_of(vf_at_most(vf_at_least(x, vf_splat(0)), vf_splat(255))), 24); }
#endif

#if LANES == 4
/* Returns the upper word of each double `x * slope + intercept`. The product and the sum are each rounded. */
INLINE vi vi_upper_words(vi x, const double *slopes, const double *intercepts) {
  typedef VECTOR(double, 2) v_doubles;
  v_doubles parts[2] = {__builtin_convertvector(__builtin_shufflevector(x, x, 0, 1), v_doubles),
                        __builtin_convertvector(__builtin_shufflevector(x, x, 2, 3), v_doubles)};
  UNROLL for (int i = 0; i < 2; i++) {
    parts[i] *= (v_doubles)load_int32((const int32_t *)(slopes + 2 * i), LANES);
    parts[i] += (v_doubles)load_int32((const int32_t *)(intercepts + 2 * i), LANES);
  }
  return __builtin_shufflevector((vi)parts[0], (vi)parts[1], 1, 3, 5, 7);
}
#endif

/* Computes the whole op in 64 bits, for the factors and ranges that 32 bits cannot hold. */
INLINE vi vi_rescale(vi x, vi zero, vi multiplier, vi shift, vi new_zero, int twice) {
  vi result = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const int all = shift[lane] > 0 ? shift[lane] & 63 : 1, first = twice && all > 31 ? 31 : all, rest = all - first;
    const int64_t once = (((int64_t)x[lane] - zero[lane]) * multiplier[lane] + (INT64_C(1) << (first - 1))) >> first;
    const int64_t whole = (rest ? (once + (INT64_C(1) << (rest - 1)) - (once < 0)) >> rest : once) + new_zero[lane];
    result[lane] = whole < INT32_MIN ? INT32_MIN : whole > INT32_MAX ? INT32_MAX : (int32_t)whole;
  }
  return result;
}

#endif
