/* Vectors of 32-bit lanes. The header of an instruction set gives LANES and defines what it can do better than the
   forms here, which any clang target compiles. A comparison gives -1 in each lane where it holds. */
#ifndef INTARSIA_CPU_VECTOR_H
#define INTARSIA_CPU_VECTOR_H

#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#define IN_PAIRS _Pragma("clang loop unroll_count(2)")
#endif

#ifndef LANES
#if defined __AVX512BW__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define VECTOR(type, count) type __attribute__((vector_size((count) * sizeof(type))))
typedef VECTOR(float, LANES) vf;
typedef VECTOR(int32_t, LANES) vi;
typedef VECTOR(uint32_t, LANES) vu;
typedef VECTOR(int64_t, LANES) vi_wide;
typedef VECTOR(int16_t, 2 * LANES) v_shorts;
typedef VECTOR(int8_t, 4 * LANES) v_bytes;

#ifndef __clang__
#include "gcc.h"
#elif defined __AVX512BW__ && LANES == 16
#include "avx512.h"
#elif defined __AVX2__ && LANES == 8
#include "avx2.h"
#elif defined __SSE2__ && LANES == 4
#include "sse2.h"
#elif defined __ARM_NEON && LANES == 4
#include "neon.h"
#elif defined __wasm_simd128__ && LANES == 4
#include "wasm.h"
#endif

/* Pins an accumulator in a register at this point, so that the compiler does not reorder a tile into spills. */
#ifndef KEEP
#define KEEP(vector) (void)(vector)
#endif

/* Hides a value's origin from the compiler. Loads through such a pointer keep their offsets as constants. */
#ifndef OPAQUE
#define OPAQUE(value) (value)
#endif

INLINE vf vf_splat(float x) { return x - (vf){0}; }
INLINE vi vi_splat(int32_t x) { return x + (vi){0}; }
INLINE vf vf_of(vi x) { return __builtin_convertvector(x, vf); }
INLINE vi vi_of(vf x) { return __builtin_convertvector(x, vi); }
INLINE vi vi_select(vi mask, vi x, vi y) { return (mask & x) | (~mask & y); }
INLINE vf vf_select(vi mask, vf x, vf y) { return (vf)vi_select(mask, (vi)x, (vi)y); }
/* Gives `x` where `sign` is negative, and `y` where it is positive. A zero or a NaN may give either. */
#ifndef vf_select_by_sign
#define vf_select_by_sign(sign, x, y) vf_select((sign) < 0, x, y)
#endif
INLINE vf vf_abs(vf x) { return __builtin_elementwise_abs(x); }
INLINE vf vf_copysign(vf x, vf sign) { return __builtin_elementwise_copysign(x, sign); }
INLINE vf vf_sqrt(vf x) { return __builtin_elementwise_sqrt(x); }

/* Integers wrap around. */
INLINE vi vi_add(vi x, vi y) { return (vi)((vu)x + (vu)y); }
INLINE vi vi_sub(vi x, vi y) { return (vi)((vu)x - (vu)y); }
INLINE vi vi_mul(vi x, vi y) { return (vi)((vu)x * (vu)y); }
INLINE vi vi_shift_left(vi x, int count) { return (vi)((vu)x << count); }
INLINE vi vi_abs(vi x) { return __builtin_elementwise_abs(x); }
INLINE vi vi_max(vi x, vi y) { return __builtin_elementwise_max(x, y); }
INLINE vi vi_min(vi x, vi y) { return __builtin_elementwise_min(x, y); }
INLINE vi vi_divide(vi x, int32_t divisor) { return x / divisor; }
INLINE vf vf_add(vf x, vf y) { return x + y; }
INLINE vf vf_sub(vf x, vf y) { return x - y; }
INLINE vf vf_mul(vf x, vf y) { return x * y; }

INLINE int vi_any(vi mask) {
#ifdef __clang__
  return __builtin_reduce_or(mask) < 0;
#else
  for (int lane = 1; lane < LANES; lane++) mask[0] |= mask[lane];
  return mask[0] < 0;
#endif
}

/* Packs a comparison into one bit for each lane. */
#ifndef vi_bits
INLINE int vi_bits(vi mask) {
  int bits = 0;
  UNROLL for (int lane = 0; lane < LANES; lane++) bits |= (mask[lane] & 1) << lane;
  return bits;
}
#endif

INLINE vi vi_lanes(void) {
  vi lanes = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  return lanes;
}

/* Computes x * y + z, with one rounding if the machine can. */
#if defined __FMA__ || defined __aarch64__ || !defined __clang__
#define FUSED 1
#define vf_fma __builtin_elementwise_fma
#else
#define FUSED 0
#endif
#ifndef vf_fma
#define vf_fma(x, y, z) ((x) * (y) + (z))
#endif

/* These clamp `x` to a bound that is not NaN. NaN stays NaN. */
#ifndef vf_at_least
INLINE vf vf_at_least(vf x, vf low) { return vf_select(low > x, low, x); }
INLINE vf vf_at_most(vf x, vf high) { return vf_select(high < x, high, x); }
#endif

/* These give NaN if either operand is NaN, because an all-ones mask is a NaN. */
#ifndef vf_max
INLINE vf vf_max(vf x, vf y) { return (vf)((vi)vf_at_least(x, y) | (y != y)); }
INLINE vf vf_min(vf x, vf y) { return (vf)((vi)vf_at_most(x, y) | (y != y)); }
#endif

#ifndef vf_round
INLINE vf vf_round(vf x) { return vf_select(vf_abs(x) < 0x1p23f, vf_copysign(vf_abs(x) + 0x1p23f - 0x1p23f, x), x); }
INLINE vf vf_floor(vf x) { return vf_round(x) - (vf)((vf_round(x) > x) & (vi)vf_splat(1)); }
#endif

/* Returns the upper half of each 64-bit product. */
#ifndef vi_mul_high
INLINE vi vi_mul_high(vi x, vi y) {
  return __builtin_convertvector(__builtin_convertvector(x, vi_wide) * __builtin_convertvector(y, vi_wide) >> 32, vi);
}
#endif

/* Adds to each lane the products of the two 16-bit halves of `x` and `y`. */
#ifndef vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  return vi_add(sum, vi_add((x >> 16) * (y >> 16), (vi_shift_left(x, 16) >> 16) * (vi_shift_left(y, 16) >> 16)));
}
#endif

/* Emulates a dot product of four bytes with two 16-bit ones, for weights laid out for a better processor. */
INLINE vi vi_dot_bytes(vi sum, vi x, int is_signed, vi y) {
  typedef VECTOR(uint16_t, 2 * LANES) v_pairs;
  const v_pairs a = (v_pairs)x, b = (v_pairs)y;
  const vi even = is_signed ? (vi)((v_shorts)(a << 8) >> 8) : (vi)(a & 255);
  const vi odd = is_signed ? (vi)((v_shorts)a >> 8) : (vi)(a >> 8);
  return vi_dot_i16(vi_dot_i16(sum, even, (vi)((v_shorts)(b << 8) >> 8)), odd, (vi)((v_shorts)b >> 8));
}
#ifndef vi_dot_u8_dot
#define vi_dot_u8_dot(sum, x, y) vi_dot_bytes(sum, x, 0, y)
#endif
#ifdef pair_products
#define vi_dot_u8_pairs(sum, x, y) vi_dot_i16(sum, pair_products(x, y), 1 + (v_shorts){0})
#else
#define vi_dot_u8_pairs vi_dot_u8_dot
#endif
#ifndef vi_dot_i8_dot
#define vi_dot_i8_dot(sum, x, y) vi_dot_bytes(sum, x, 1, y)
#endif

/* Reduces across all lanes, and gives the result in each. */
#define DEFINE_ACROSS(type, combine)                                                \
  INLINE type combine##_across(type x) {                                            \
    UNROLL for (int distance = LANES / 2; distance; distance /= 2) {                \
      type other = x;                                                               \
      UNROLL for (int lane = 0; lane < LANES; lane++) other[lane] = x[lane ^ distance]; \
      x = combine(x, other);                                                        \
    }                                                                               \
    return x;                                                                       \
  }
DEFINE_ACROSS(vf, vf_add)
DEFINE_ACROSS(vf, vf_mul)
DEFINE_ACROSS(vf, vf_max)
DEFINE_ACROSS(vf, vf_min)
DEFINE_ACROSS(vi, vi_add)
DEFINE_ACROSS(vi, vi_mul)
DEFINE_ACROSS(vi, vi_max)
DEFINE_ACROSS(vi, vi_min)

#include "memory.h"

#endif
