/* The exact operations on floats, and conversions, with no library. */
#ifndef INTARSIA_SCALARS_H
#define INTARSIA_SCALARS_H

#include "integers.h"

#define INTA_REINTERPRET(NAME, FROM, TO) \
  static inline TO NAME(FROM x) {        \
    const union {                        \
      FROM from;                         \
      TO to;                             \
    } both = {x};                        \
    return both.to;                      \
  }

INTA_REINTERPRET(inta_bits_f32, float, uint32_t)
INTA_REINTERPRET(inta_from_bits_f32, uint32_t, float)
INTA_REINTERPRET(inta_bits_f64, double, uint64_t)
INTA_REINTERPRET(inta_from_bits_f64, uint64_t, double)

#include "floats.h"

/* From WHOLE upward, a T has no fraction bits. So adding WHOLE rounds a smaller number to an integer. */
#define INTA_ROUNDING(N, T, SUFFIX, WHOLE)                                                    \
  static inline T inta_abs_##N(T x) { return __builtin_fabs##SUFFIX(x); }                     \
  static inline T inta_sqrt_##N(T x) { return __builtin_sqrt##SUFFIX(x); }                    \
  static inline T inta_copysign_##N(T x, T sign) { return __builtin_copysign##SUFFIX(x, sign); } \
  static inline T inta_round_##N(T x) {                                                       \
    const T size = inta_abs_##N(x), shifted = size + WHOLE;                                   \
    return size < WHOLE ? inta_copysign_##N(shifted - WHOLE, x) : x;                          \
  }                                                                                           \
  static inline T inta_floor_##N(T x) {                                                       \
    const T nearest = inta_round_##N(x);                                                      \
    return nearest > x ? nearest - 1 : nearest;                                               \
  }                                                                                           \
  static inline T inta_trunc_##N(T x) { return inta_copysign_##N(inta_floor_##N(inta_abs_##N(x)), x); }

INTA_ROUNDING(f32, float, f, 0x1p23f)
INTA_ROUNDING(f64, double, , 0x1p52)
INTA_FLOAT(f32, float)
INTA_FLOAT(f64, double)

static inline float inta_from_half(inta_half half) {
  const uint32_t size = half & 0x7fffu, sign = (uint32_t)(half & 0x8000u) << 16;
  const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 0x70000000u : 0x38000000u);
  return inta_from_bits_f32(sign | (size < 0x400 ? inta_bits_f32((float)(int32_t)size * 0x1p-24f) : normal));
}

static inline inta_half inta_to_half(float x) {
  const uint32_t size = inta_bits_f32(x) & 0x7fffffffu, sign = inta_bits_f32(x) >> 16 & 0x8000u;
  const uint32_t normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1)) >> 13;
  const uint32_t tiny = inta_bits_f32(inta_abs_f32(x) + 0.5f) - 0x3f000000u; /* the sum's last place is 2^-24 */
  const uint32_t large = size > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return (inta_half)(sign | (size >= 0x47800000u ? large : size < 0x38800000u ? tiny : normal));
}

/* Rounds to odd on the way through float, so that rounding twice gives what rounding once would. */
static inline inta_half inta_double_to_half(double x) {
  const float near = (float)x;
  if ((double)near == x || x != x) return inta_to_half(near);
  return inta_to_half(inta_from_bits_f32((inta_bits_f32(near) - (inta_abs_f64(near) > inta_abs_f64(x))) | 1));
}

typedef struct {
  float top, left, bottom, right;
} inta_box;

static inline inta_box inta_box_of(float y0, float x0, float y1, float x1) {
  return (inta_box){inta_min_f32(y0, y1), inta_min_f32(x0, x1), inta_max_f32(y0, y1), inta_max_f32(x0, x1)};
}

/* Intersection over union. */
static inline float inta_overlap(inta_box a, inta_box b) {
  const float height = inta_max_f32(inta_min_f32(a.bottom, b.bottom) - inta_max_f32(a.top, b.top), 0);
  const float width = inta_max_f32(inta_min_f32(a.right, b.right) - inta_max_f32(a.left, b.left), 0);
  const float shared = height * width;
  return shared / ((a.bottom - a.top) * (a.right - a.left) + (b.bottom - b.top) * (b.right - b.left) - shared);
}

#endif
