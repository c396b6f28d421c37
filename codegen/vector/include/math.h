/* Functions of float vectors. The coefficients are minimax fits; docs/cpu.md gives the errors. */
#ifndef INTARSIA_CPU_MATH_H
#define INTARSIA_CPU_MATH_H

#include "halves.h"
#include "vector.h"

#define POLYNOMIAL(x, ...) \
  vf_polynomial(x, (const float[]){__VA_ARGS__}, sizeof(const float[]){__VA_ARGS__} / sizeof(float))

/* Evaluates a polynomial, highest power first. Horner's rule on pairs of terms halves the dependency chain. */
INLINE vf vf_polynomial(vf x, const float *factors, int count) {
  vf sum = count % 2 ? vf_splat(factors[0]) : vf_fma(vf_splat(factors[0]), x, vf_splat(factors[1]));
  UNROLL for (int i = 2 - count % 2; i < count; i += 2)
    sum = vf_fma(sum, x * x, vf_fma(vf_splat(factors[i]), x, vf_splat(factors[i + 1])));
  return sum;
}

INLINE vf vf_clamp(vf x, float low, float high) { return vf_at_most(vf_at_least(x, vf_splat(low)), vf_splat(high)); }

/* Adding this leaves the nearest integer in the low bits of the mantissa. */
#define ROUNDER 0x1.8p23f

/* Splits e^x into the result times a power of 2, whose biased exponent is left in the low bits of `exponent`. */
INLINE vf vf_exp_split(vf x, vi *exponent) {
  const vf rounded = vf_fma(x, vf_splat(1.44269504f), vf_splat(ROUNDER + 127)), whole = rounded - (ROUNDER + 127);
  const vf rest = vf_fma(whole, vf_splat(2.12194440e-4f), vf_fma(whole, vf_splat(-0.693359375f), x));
  *exponent = (vi)rounded;
  return POLYNOMIAL(rest, 0.008290312f, 0.04189793f, 0.16667636f, 0.4999915f, 0.9999997f, 1.0f);
}

INLINE vf vf_power_of_two(vi exponent) { return (vf)vi_shift_left(exponent, 23); }

/* The power is applied in two halves, so that results reach the subnormals and the largest floats. */
INLINE vf vf_exp(vf x) {
  vi exponent;
  const vf fraction = vf_exp_split(vf_clamp(x, -104.0f, 89.0f), &exponent);
  const vi both = vi_sub(exponent, (vi)vf_splat(ROUNDER - 127));
  return fraction * vf_power_of_two(both >> 1) * vf_power_of_two(both - (both >> 1));
}

/* Computes e^x for x <= 0, and flushes subnormal results to 0. */
INLINE vf vf_exp_of_negative(vf x) {
  vi exponent;
  const vf fraction = vf_exp_split(vf_at_least(x, vf_splat(-88.0f)), &exponent);
  return fraction * vf_power_of_two(exponent);
}

/* At the two bounds the power of 2 is 0 and infinity. */
INLINE vf vf_sigmoid(vf x) {
  vi exponent;
  const vf fraction = vf_exp_split(-vf_clamp(x, -89.0f, 88.0f), &exponent);
  return 1 / vf_fma(fraction, vf_power_of_two(exponent), vf_splat(1));
}

INLINE vf vf_tanh(vf x) {
  const vf near = vf_clamp(x, -9.0f, 9.0f), square = near * near;
  const vf above = POLYNOMIAL(square, 1.3897698e-08f, 2.099388e-05f, 0.003518747f, 0.1340047f, 1.0f);
  const vf below = POLYNOMIAL(square, 7.996555e-07f, 0.00033236528f, 0.025964905f, 0.4673379f, 1.0f);
  return vf_clamp(x * above / below, -1.0f, 1.0f);
}

/* Computes `height * erf(slope * x)`. Both factors are constants, which fold into the polynomials. */
INLINE vf vf_scaled_erf(vf x, float height, double slope) {
  const float s = (float)(slope * slope), s2 = s * s, s3 = s * s2, s4 = s * s3, k = (float)(height * slope);
  const vf square = vf_at_most(x * x, vf_splat(3.9f * 3.9f / s));
  const vf above = POLYNOMIAL(square, 0.00030022723f * s4 * k, 0.008396903f * s3 * k, 0.06692629f * s2 * k,
                              0.31045192f * s * k, 1.1283789f * k);
  const vf below = POLYNOMIAL(square, 1.7566063e-05f * s4 * s, 0.002115657f * s4, 0.024382543f * s3, 0.1621717f * s2,
                              0.60845596f * s, 1.0f);
  return vf_clamp(x * above / below, -height, height);
}

INLINE vf vf_erf(vf x) { return vf_scaled_erf(x, 1, 1); }
INLINE vf vf_gelu_erf(vf x) { return x * (vf_scaled_erf(x, 0.5f, 0.7071067811865476) + 0.5f); }

INLINE vf vf_gelu_tanh(vf x) {
  return vf_fma(0.5f * x, vf_tanh(x * vf_fma(x * x, vf_splat(0.035677408f), vf_splat(0.79788456f))), 0.5f * x);
}

INLINE vf vf_without_nan(vf x) { return (vf)((vi)x & (x == x)); }

/* Converts to integers, rounding toward zero and saturating. NaN gives 0. */
INLINE vi vi_truncated(vf x) {
  return vi_select(x >= 0x1p31f, vi_splat(INT32_MAX), vi_of(vf_clamp(vf_without_nan(x), -0x1p31f, 0x1.fffffep30f)));
}

/* These two round to the nearest integer, for magnitudes below 2^22. */
INLINE vi vi_half_even(vf x) { return (vi)(x + ROUNDER) - (vi)vf_splat(ROUNDER); }
INLINE vi vi_half_away(vf x) { return vi_of(x + vf_copysign(vf_splat(0x1.fffffep-2f), x)); }

/* Replaces each row's `count` scores, and the spare lanes after them, by e^(score - the row's maximum). `scales`
 * gets the reciprocal of each row's sum. All the maxima are found first, so that no row stalls on its own. */
INLINE void exponentiate(float *scales, float *rows, inta_index height, inta_index pitch, inta_index count) {
  for (inta_index row = 0; row < height; row++) {
    float *const scores = rows + row * pitch;
    store_float32(scores + count, vf_splat(-INTA_INF), -count & (LANES - 1));
    vf largest = vf_splat(-INTA_INF);
    for (inta_index i = 0; i < count; i += LANES) largest = vf_at_least(load_float32(scores + i, LANES), largest);
    scales[row] = vf_max_across(largest)[0];
  }
  for (inta_index row = 0; row < height; row++) {
    float *const scores = rows + row * pitch;
    const vf largest = vf_splat(scales[row]);
    vf sum = {0};
    for (inta_index i = 0; i < count; i += LANES) {
      const vf power = vf_exp_of_negative(load_float32(scores + i, LANES) - largest);
      store_float32(scores + i, power, LANES);
      sum += power;
    }
    scales[row] = count ? 1 / vf_add_across(sum)[0] : 0;
  }
}

#endif
