/* Defines `nn`'s ops on a float type T, given its abs, round, trunc and copysign. It is also valid OpenCL C. */
#ifndef INTARSIA_FLOATS_H
#define INTARSIA_FLOATS_H

/* Converts to an integer with saturation. If T rounds MOST up, every T below that still fits the integer. */
#define INTA_SATURATE(N, T, TO_N, TO, LEAST, MOST)                                       \
  static inline TO inta_saturate_##TO_N##_##N(T x) {                                     \
    return x >= (T)(MOST) ? (TO)(MOST) : x <= (T)(LEAST) ? (TO)(LEAST) : x != x ? 0 : (TO)x; \
  }

#define INTA_FLOAT(N, T)                                                                                \
  INTA_COMPARISONS(N, T)                                                                                \
  static inline T inta_neg_##N(T x) { return -x; }                                                      \
  static inline T inta_max_##N(T x, T y) { return x < y || y != y ? y : x; }                            \
  static inline T inta_min_##N(T x, T y) { return x > y || y != y ? y : x; }                            \
  /* NaN sorts last. */                                                                                 \
  static inline uint8_t inta_sorts_before_##N(T x, T y) { return x < y || (x == x && y != y); }         \
  /* These two round a value that is being quantized. NaN gives 0. */                                   \
  static inline T inta_steps_half_even_##N(T x) { return x != x ? 0 : inta_round_##N(x); }              \
  static inline T inta_steps_half_away_##N(T x) {                                                       \
    const T whole = inta_trunc_##N(x);                                                                  \
    return x != x ? 0 : inta_abs_##N(x - whole) >= (T)0.5f ? whole + inta_copysign_##N(1, x) : whole;   \
  }                                                                                                     \
  INTA_SATURATE(N, T, i8, int8_t, INT8_MIN, INT8_MAX)                                                   \
  INTA_SATURATE(N, T, i16, int16_t, INT16_MIN, INT16_MAX)                                               \
  INTA_SATURATE(N, T, i32, int32_t, INT32_MIN, INT32_MAX)                                               \
  INTA_SATURATE(N, T, i64, int64_t, INT64_MIN, INT64_MAX)                                               \
  INTA_SATURATE(N, T, u8, uint8_t, 0, UINT8_MAX)                                                        \
  INTA_SATURATE(N, T, u16, uint16_t, 0, UINT16_MAX)                                                     \
  INTA_SATURATE(N, T, u32, uint32_t, 0, UINT32_MAX)                                                     \
  INTA_SATURATE(N, T, u64, uint64_t, 0, UINT64_MAX)

#endif
