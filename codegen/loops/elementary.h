/* The elementary functions of floats. Those that networks use have no branch and no double, so that they
   vectorize and suit a microcontroller; the rest go through doubles. docs/kernels.md gives their errors. */
#ifndef INTARSIA_ELEMENTARY_H
#define INTARSIA_ELEMENTARY_H

#include "activations.h"
#include "doubles.h"

static inline float inta_exp_f32(float x) {
  const float tame = x < -104 ? -104 : x > 89 ? 89 : x, shifted = tame * 1.44269504f + 0x1.8p23f;
  const float n = shifted - 0x1.8p23f, r = (tame - n * 0.693115234375f) - n * 3.1946185e-5f;
  const float tail = 1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)))));
  /* 2^n is applied as two factors, each in range. The low bits of `shifted` are n. */
  const uint32_t exponents = inta_bits_f32(shifted) - 0x4b400000u + 254, half = exponents >> 1;
  return (1 + (r + r * r * tail)) * inta_from_bits_f32(half << 23) * inta_from_bits_f32((exponents - half) << 23);
}

static inline float inta_log_f32(float x) {
  const int is_tiny = x < 0x1p-126f;
  const uint32_t bits = inta_bits_f32(is_tiny ? x * 0x1p24f : x) + 0x004afb0du; /* Mantissas above sqrt(2) carry. */
  const float n = (float)((int32_t)(bits >> 23) - (is_tiny ? 151 : 127));
  const float f = inta_from_bits_f32((bits & 0x007fffffu) + 0x3f3504f3u) - 1, s = f / (2 + f), z = s * s;
  const float tail = z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
  const float result = n * 0.693115234375f + (f - (s * (f - tail) - n * 3.1946185e-5f));
  return x > 0 && x < INTA_INF ? result : x == 0 ? -INTA_INF : x < 0 ? INTA_NAN : x;
}

/* The polynomials of tanh and erf are least-squares fits at Chebyshev points. */
static inline float inta_tanh_f32(float x) {
  const float size = inta_abs_f32(x), z = x * x;
  const float tail = -0.33333328f + z * (0.1333273f + z * (-0.05384483f + z * (0.020967651f + z * -0.0060531027f)));
  return inta_copysign_f32(size < 0.625f ? size + size * z * tail : 1 - 2 / (inta_exp_f32(2 * size) + 1), x);
}

static inline float inta_erf_f32(float x) {
  const float size = inta_abs_f32(x), z = x * x, u = size > 4 ? 3 : size - 1;
  const float near_tail = -0.026854329f + z * (0.005189312f + z * (-0.0008018855f + z * 7.8824974e-5f));
  const float near = size + size * (0.12837917f + z * (-0.37612626f + z * (0.11283597f + z * near_tail)));
  const float far_tail = 0.010072461f + u * (-0.0020506207f + u * (0.0003188289f + u * (-3.267813e-5f + u * 1.6140616e-6f)));
  const float log_erfc = -1.8496056f + u * (-2.6389675f + u * (-0.8431064f + u * (-0.041571494f + u * far_tail)));
  return inta_copysign_f32(size < 1 ? near : 1 - inta_exp_f32(log_erfc), x);
}

static inline float inta_sin_f32(float x) { return (float)inta_sin_f64(x); }

static inline float inta_cos_f32(float x) { return (float)inta_cos_f64(x); }

static inline float inta_atan_f32(float x) { return (float)inta_atan_f64(x); }

static inline float inta_pow_f32(float x, float y) { return y == 2 ? x * x : (float)inta_pow_f64(x, y); }

static inline float inta_rem_f32(float x, float y) { return (float)inta_rem_f64(x, y); }

INTA_ACTIVATIONS(f32, float, f)
INTA_ACTIVATIONS(f64, double, )

#endif
