/* The functions of float vectors that few networks use: logarithm, power and trigonometry. The coefficients are
   minimax fits; docs/cpu.md gives the errors. */
#ifndef INTARSIA_CPU_FUNCTIONS_H
#define INTARSIA_CPU_FUNCTIONS_H

#include "loops/elementary.h"
#include "math.h"

/* Wider than a register, so no function takes or returns one. */
typedef VECTOR(double, LANES) v_doubles;
#define DOUBLES(x) __builtin_convertvector(x, v_doubles)
#define FLOATS(x) __builtin_convertvector(x, vf)

/* Splits x into a mantissa between the square roots of 1/2 and 2, which is returned, and a power of 2. The exponent
   is -infinity for 0, infinity for infinity, and NaN for NaN or a negative x. */
INLINE vf vf_split(vf x, vf *exponent) {
  const vi is_subnormal = x < 0x1p-126f, root_of_half = vi_splat(0x3f3504f3);
  const vi bits = vi_sub((vi)vf_select(is_subnormal, x * 0x1p24f, x), root_of_half);
  const vf special = vf_select(x == 0, vf_splat(-INTA_INF), vf_select(x < 0, vf_splat(INTA_NAN), x));
  *exponent = vf_select((x > 0) & (x < INTA_INF), vf_of((bits >> 23) - (is_subnormal & 24)), special);
  return (vf)((bits & 0x007fffff) + root_of_half);
}

INLINE vf vf_log(vf x) {
  vf exponent;
  const vf rest = vf_split(x, &exponent) - 1;
  const vf tail = POLYNOMIAL(rest, 0.087349385f, -0.14307697f, 0.14918017f, -0.16570489f, 0.19962066f, -0.25001755f,
                             0.3333395f, -0.4999999f);
  return vf_fma(exponent, vf_splat(0.693115234375f), rest + vf_fma(rest * rest, tail, exponent * 3.1946185e-5f));
}

/* Works in doubles, so that a power that a float can hold, such as 10^3, comes out exact. */
INLINE vf vf_pow(vf x, vf y) {
  vf exponent;
  const v_doubles mantissa = DOUBLES(vf_split(vf_abs(x), &exponent)), s = (mantissa - 1) / (mantissa + 1), z = s * s;
  const v_doubles atanh = s * (1 + z * (1. / 3 + z * (1. / 5 + z * (1. / 7 + z * (1. / 9 + z * (1. / 11))))));
  const v_doubles power = DOUBLES(y) * (DOUBLES(exponent) + atanh * (2 / 0.6931471805599453));
  const vf near = FLOATS(power), whole = vf_round(vf_clamp(vf_without_nan(near), -160, 160));
  const v_doubles r = (power - DOUBLES(whole)) * 0.6931471805599453;
  const v_doubles tail = 1. / 24 + r * (1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * (1. / 40320))));
  const vf fraction = vf_select(vf_abs(near) > 160, vf_splat(1), FLOATS(1 + r * (1 + r * (0.5 + r * (1. / 6 + r * tail)))));
  const vi both = vi_of(whole) + 254;
  const vf size = fraction * vf_power_of_two(both >> 1) * vf_power_of_two(both - (both >> 1));

  const vi is_whole = vf_round(y) == y, is_odd = is_whole & (vf_round(0.5f * y) != 0.5f * y);
  const vi is_one = (y == 0) | (x == 1) | ((x == -1) & (vf_abs(y) == INTA_INF));
  const vi is_complex = (x < 0) & (x > -INTA_INF) & ~is_whole;
  const vf real = (vf)((vi)size | ((vi)x & is_odd & INT32_MIN));
  return vf_select(is_one, vf_splat(1), vf_select(is_complex, vf_splat(INTA_NAN), real));
}

/* Subtracts `turns` times pi, which cancels most of x, so pi needs more digits than a float has. */
INLINE vf vf_less_half_turns(vf x, vf turns) {
  if (!FUSED) return FLOATS(DOUBLES(x) - DOUBLES(turns) * 0x1.921fb544p+1 - DOUBLES(turns) * 0x1.0b4611a626331p-33);
  x = vf_fma(turns, vf_splat(-0x1.921fb6p+1f), x);
  return vf_fma(turns, vf_splat(0x1.ee59dap-49f), vf_fma(turns, vf_splat(0x1.777a5cp-24f), x));
}

#define LARGE_ANGLE 0x1p20f

static __attribute__((noinline, cold, unused)) void turn_large_angles(float *results, const float *angles, int is_cosine) {
  ROLLED for (int lane = 0; lane < LANES; lane++)
    if (inta_abs_f32(angles[lane]) > LARGE_ANGLE) results[lane] = (is_cosine ? inta_cos_f32 : inta_sin_f32)(angles[lane]);
}

/* The cosine is the sine a quarter turn later. Huge angles are rare, and are left to the scalar functions. */
INLINE vf vf_wave(vf x, int is_cosine) {
  const vf size = vf_abs(x), quarter = vf_splat(is_cosine ? 0.5f : 0);
  const vf rounded = vf_fma(size, vf_splat(0.31830987f), quarter) + ROUNDER;
  const vf rest = vf_less_half_turns(size, rounded - ROUNDER - quarter), square = rest * rest;
  const vf sine = vf_fma(rest * square, POLYNOMIAL(square, 2.5901606e-06f, -0.00019802566f, 0.0083329715f, -0.16666655f), rest);
  const vi sign = vi_shift_left((vi)rounded, 31) ^ (is_cosine ? vi_splat(0) : (vi)x & INT32_MIN);
  const vf result = (vf)((vi)vf_at_most(vf_at_least(sine, vf_splat(-1)), vf_splat(1)) ^ sign);
  if (__builtin_expect(!vi_any(size > LARGE_ANGLE), 1)) return result;
  vf mended = result, angles = x;
  turn_large_angles((float *)&mended, (const float *)&angles, is_cosine);
  return mended;
}

INLINE vf vf_sin(vf x) { return vf_wave(x, 0); }
INLINE vf vf_cos(vf x) { return vf_wave(x, 1); }

INLINE vf vf_atan(vf x) {
  const vi is_steep = vf_abs(x) > 1;
  const vf slope = vf_select(is_steep, 1 / vf_abs(x), vf_abs(x)), square = slope * slope;
  const vf tail = POLYNOMIAL(square, 0.0029205917f, -0.016367557f, 0.043211307f, -0.075521715f, 0.10665987f,
                             -0.14211051f, 0.19993773f, -0.33333153f);
  const vf angle = vf_fma(slope * square, tail, slope);
  return vf_copysign(vf_select(is_steep, 1.5707964f - angle, angle), x);
}

/* An exact remainder takes long division, so each lane is computed separately. */
INLINE vf vf_rem(vf x, vf y) {
  ROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = inta_rem_f32(x[lane], y[lane]);
  return x;
}

#undef DOUBLES
#undef FLOATS

#endif
