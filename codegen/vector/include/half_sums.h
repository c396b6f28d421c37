/* Products that are summed in float16, for `--precision float16`. A `vh` holds the lanes of two `vf`. */
#ifndef INTARSIA_CPU_HALF_SUMS_H
#define INTARSIA_CPU_HALF_SUMS_H

#include "depthwise.h"

__extension__ typedef _Float16 half_float;
typedef VECTOR(half_float, 2 * LANES) vh;

INLINE vh vh_splat(half_float x) {
  vh all = {0};
  UNROLL for (int lane = 0; lane < 2 * LANES; lane++) all[lane] = x;
  return all;
}
INLINE vh weights_f16(const char *from) { return (vh)weights_whole(from); }
INLINE vh row_f16(const char *from) {
  half_float element;
  __builtin_memcpy(&element, from, sizeof element);
  return vh_splat(element);
}

/* Widens the lower or the upper lanes. */
INLINE vf vf_of_halves(vh x, int upper) {
  const VECTOR(float, 2 * LANES) both = __builtin_convertvector(x, VECTOR(float, 2 * LANES));
  return load_float32((const float *)&both + upper * LANES, LANES);
}

/* Adds a tile of float16 partial sums to a tile of `rows` × `vectors` float32 sums. */
INLINE void add_halves(vf *sums, const vh *halves, int rows, int vectors) {
  UNROLL for (int row = 0; row < rows; row++)
    UNROLL for (int i = 0; i < vectors; i++)
      sums[row * vectors + i] += vf_of_halves(halves[row * ((vectors + 1) / 2) + i / 2], i % 2);
}

/* These have the signature of the stores in stores.h. A `count` of 2 stores the upper lanes after the lower ones. */
INLINE void store_lower_halves(void *to, const vi *parts, int count, int addend) {
  (void)addend;
  if (count == 1) __builtin_memcpy(to, parts, 2 * LANES);
  if (count == 2) __builtin_memcpy(to, parts, 4 * LANES);
}
INLINE void store_upper_halves(void *to, const vi *parts, int count, int addend) {
  (void)count, (void)addend;
  __builtin_memcpy(to, (const char *)parts + 2 * LANES, 2 * LANES);
}

/* NaN stays NaN. */
#if defined __aarch64__ && defined __clang__
#define vh_at_least __builtin_elementwise_maximum
#define vh_at_most __builtin_elementwise_minimum
#else
INLINE vh vh_select(v_shorts mask, vh x, vh y) { return (vh)((mask & (v_shorts)x) | (~mask & (v_shorts)y)); }
INLINE vh vh_at_least(vh x, vh low) { return vh_select(low > x, low, x); }
INLINE vh vh_at_most(vh x, vh high) { return vh_select(high < x, high, x); }
#endif

#if defined __clang__ && (defined __ARM_FEATURE_FP16_VECTOR_ARITHMETIC || defined __AVX512FP16__)
INLINE vh vh_dot(vh sum, vh x, vh y) { return __builtin_elementwise_fma(x, y, sum); }
#else
INLINE vh vh_dot(vh sum, vh x, vh y) {
  for (int lane = 0; lane < 2 * LANES; lane++) sum[lane] = (half_float)((float)x[lane] * (float)y[lane] + (float)sum[lane]);
  return sum;
}
#endif

DEFINE_DEPTHWISE(f16, vh, vh_dot, weights_f16)

#if defined __ARM_FEATURE_FP16_VECTOR_ARITHMETIC && defined DEFINE_BY_LANE
/* The by-lane operand must be in v0 to v15. If the compiler chooses among them, it moves and spills the rows. */
#define ROW_IN_REGISTER(row)                                                                           \
  if (row < rows) {                                                                                    \
    register vi part __asm__("v" #row) = parts[row];                                                   \
    WITH_LANE(lane, "fmla %0.8h, %1.8h, %2.h", "+w"(sums[row * vectors + i]) : "w"(panel), "x"(part))  \
  }
INLINE void step_f16(vh *sums, int rows, int vectors, const vi *parts, int lane, const char *weights) {
  UNROLL for (int i = 0; i < vectors; i++) {
    const vh panel = weights_f16(weights + 16 * i);
    ROW_IN_REGISTER(0) ROW_IN_REGISTER(1) ROW_IN_REGISTER(2) ROW_IN_REGISTER(3)
    ROW_IN_REGISTER(4) ROW_IN_REGISTER(5) ROW_IN_REGISTER(6) ROW_IN_REGISTER(7)
  }
}
DEFINE_BY_LANE(f16, vh, step_f16, 2, 16)
#define multiply_f16 by_lane_f16
#else
DEFINE_MULTIPLY(f16, vh, vh_dot, row_f16, 2, weights_f16, 4 * LANES)
#endif

#endif
