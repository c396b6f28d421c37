/* The integer arithmetic of `nn`, which is defined even where C's is not. It is also valid OpenCL C. */
#ifndef INTARSIA_INTEGERS_H
#define INTARSIA_INTEGERS_H

/* Defines the comparisons of a type T, as functions whose names end in N. */
#define INTA_COMPARISONS(N, T)                                            \
  static inline uint8_t inta_equal_##N(T x, T y) { return x == y; }       \
  static inline uint8_t inta_less_##N(T x, T y) { return x < y; }         \
  static inline uint8_t inta_less_equal_##N(T x, T y) { return x <= y; }

#define INTA_BITS(N, T)                                                    \
  INTA_COMPARISONS(N, T)                                                   \
  static inline uint8_t inta_sorts_before_##N(T x, T y) { return x < y; }  \
  static inline T inta_max_##N(T x, T y) { return x > y ? x : y; }         \
  static inline T inta_min_##N(T x, T y) { return x < y ? x : y; }         \
  static inline T inta_and_##N(T x, T y) { return (T)(x & y); }            \
  static inline T inta_or_##N(T x, T y) { return (T)(x | y); }             \
  static inline T inta_xor_##N(T x, T y) { return (T)(x ^ y); }

/* U is an unsigned type that holds a T and is not promoted to int, so that it wraps around. */
#define INTA_INTEGER(N, T, U)                                                                            \
  INTA_BITS(N, T)                                                                                        \
  static inline T inta_not_##N(T x) { return (T)~x; }                                                    \
  static inline T inta_neg_##N(T x) { return (T)(0 - (U)x); }                                            \
  static inline T inta_add_##N(T x, T y) { return (T)((U)x + (U)y); }                                    \
  static inline T inta_sub_##N(T x, T y) { return (T)((U)x - (U)y); }                                    \
  static inline T inta_mul_##N(T x, T y) { return (T)((U)x * (U)y); }                                    \
  static inline T inta_clamp_##N(T x, T low, T high) { return x < low ? low : x > high ? high : x; }     \
  static inline T inta_shift_left_##N(T x, T y) { return (U)y < 8 * sizeof(T) ? (T)((U)x << y) : 0; }    \
  static inline T inta_natural_pow_##N(T x, U y) {                                                       \
    U result = 1;                                                                                        \
    for (U square = (U)x; y; y >>= 1, square *= square) result *= y & 1 ? square : 1;                    \
    return (T)result;                                                                                    \
  }

#define INTA_UNSIGNED(N, T, U)                                                                   \
  INTA_INTEGER(N, T, U)                                                                          \
  static inline T inta_abs_##N(T x) { return x; }                                                \
  static inline T inta_div_##N(T x, T y) { return y ? (T)(x / y) : 0; }                          \
  static inline T inta_rem_##N(T x, T y) { return y ? (T)(x % y) : 0; }                          \
  static inline T inta_pow_##N(T x, T y) { return inta_natural_pow_##N(x, y); }                  \
  static inline T inta_shift_right_##N(T x, T y) { return y < 8 * sizeof(T) ? (T)(x >> y) : 0; }

#define INTA_SIGNED(N, T, U)                                                                                \
  INTA_INTEGER(N, T, U)                                                                                     \
  static inline T inta_abs_##N(T x) { return x < 0 ? inta_neg_##N(x) : x; }                                 \
  static inline T inta_div_##N(T x, T y) { return y == -1 ? inta_neg_##N(x) : y ? (T)(x / y) : 0; }         \
  static inline T inta_rem_##N(T x, T y) { return y == -1 || !y ? 0 : (T)(x % y); }                         \
  static inline T inta_pow_##N(T x, T y) {                                                                  \
    return y >= 0 || x == 1 || x == -1 ? inta_natural_pow_##N(x, y >= 0 ? (U)y : (U)y & 1) : 0;             \
  }                                                                                                         \
  static inline T inta_shift_right_##N(T x, T y) {                                                          \
    return (T)(x >> ((U)y < 8 * sizeof(T) ? (U)y : 8 * sizeof(T) - 1));                                     \
  }                                                                                                         \
  /* Divides by a count, rounding halves away from zero. */                                                 \
  static inline T inta_div_half_away_##N(T x, T count) {                                                    \
    return inta_div_##N(inta_add_##N(x, (T)(x < 0 ? -(count / 2) : count / 2)), count);                     \
  }

INTA_BITS(i1, uint8_t)
INTA_SIGNED(i8, int8_t, uint32_t)
INTA_SIGNED(i16, int16_t, uint32_t)
INTA_SIGNED(i32, int32_t, uint32_t)
INTA_SIGNED(i64, int64_t, uint64_t)
INTA_UNSIGNED(u8, uint8_t, uint32_t)
INTA_UNSIGNED(u16, uint16_t, uint32_t)
INTA_UNSIGNED(u32, uint32_t, uint32_t)
INTA_UNSIGNED(u64, uint64_t, uint64_t)

static inline uint8_t inta_not_i1(uint8_t x) { return !x; }

/* Wraps an index that may count from the end. Returns -1 if it is out of range. */
static inline inta_index inta_wrap_index(int64_t index, inta_index size) {
  return index < -size || index >= size ? -1 : (inta_index)(index < 0 ? index + size : index);
}

static inline int64_t inta_shift_half_away(int64_t x, int shift) {
  return shift ? inta_add_i64(x, ((int64_t)1 << (shift - 1)) - (x < 0)) >> shift : x;
}

static inline int64_t inta_rescale_single(int64_t x, int32_t multiplier, int shift) {
  return inta_add_i64(inta_mul_i64(x, multiplier), (int64_t)1 << (shift - 1)) >> shift;
}

static inline int64_t inta_rescale_double(int64_t x, int32_t multiplier, int shift) {
  if (shift <= 31) return inta_rescale_single(x, multiplier, shift);
  return inta_shift_half_away(inta_rescale_single(x, multiplier, 31), shift - 31);
}

/* These give the reciprocal of a fixed-point softmax's total: its bit width, and a Q0.31 multiplier. */
static inline int32_t inta_bit_length(int64_t x) {
  int32_t length = 0;
  for (; x > 0; x >>= 1) length++;
  return length;
}

static inline int32_t inta_reciprocal(int64_t total, int32_t width) {
  const int32_t halved = (int32_t)((total << (62 - width)) >> 31);
  int64_t estimate = 1515870810 + inta_rescale_single(-1010580540, halved, 31); /* 48/17 - 32/17 x */
  for (int step = 0; step < 3; step++) {
    estimate += 4 * inta_rescale_single((1 << 29) - inta_rescale_single(estimate, halved, 31), (int32_t)estimate, 31);
  }
  return (int32_t)inta_min_i64(2 * estimate, INT32_MAX);
}

#endif
