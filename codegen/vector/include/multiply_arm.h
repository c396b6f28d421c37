/* The products whose weights are laid out for Arm, and the inner loops of 64-bit Arm. Part of multiply.h. */

/* These are the portable forms, which gcc compiles. A word is gathered from two halves `gap` bytes apart. */
INLINE vi weights_gathered(const char *from, int pitch, int gap) {
  v_shorts halves = {0};
  UNROLL for (int i = 0; i < 2 * LANES; i++) halves[i] = *(const int16_t *)(from + i / 2 * pitch + i % 2 * gap);
  return (vi)halves;
}

typedef struct {
  vi first, second;
} vi_twin;
INLINE vi weights_of_pairs(const char *from) { return weights_gathered(from, 2, 2 * LANES); }
INLINE vi_twin weights_of_matrix(const char *from) {
  return (vi_twin){weights_gathered(from, 8, 2), weights_gathered(from + 4, 8, 2)};
}
INLINE vi_twin row_words(const char *from) { return (vi_twin){row_word(from), row_word(from + 4)}; }
INLINE vi vi_dot_twins(vi sum, vi_twin x, vi_twin y) {
  return vi_dot_i8_dot(vi_dot_i8_dot(sum, x.first, y.first), x.second, y.second);
}

DEFINE_MULTIPLY(i8_pairs, vi, vi_dot_i8_dot, row_word, 4, weights_of_pairs, 4 * LANES)
DEFINE_MULTIPLY(i8_matrix, vi, vi_dot_twins, row_words, 8, weights_of_matrix, 8 * LANES)

#if defined __aarch64__ && defined __clang__

/* One load brings 16 bytes of a row, which serve several steps, since each instruction names the lane that it takes.
   `step(sums, rows, vectors, parts, lane, weights)` does one of them for a whole tile. */
#define DEFINE_BY_LANE(name, type, step, row_bytes, weight_bytes)                                                  \
  INLINE void some_steps_##name(type *sums, int rows, int vectors, const char *x, inta_index stride,               \
                                const char *weights, int bytes) {                                                  \
    vi parts[8];                                                                                                   \
    UNROLL for (int row = 0; row < rows; row++) parts[row] = first_bytes(x + row * stride, bytes);                 \
    const int next = vectors * (weight_bytes);                                                                     \
    step(sums, rows, vectors, parts, 0, weights);                                                                  \
    if (bytes > (row_bytes)) step(sums, rows, vectors, parts, 1, weights + next);                                  \
    if (bytes > 2 * (row_bytes)) step(sums, rows, vectors, parts, 2, weights + 2 * next);                          \
    if (bytes > 3 * (row_bytes)) step(sums, rows, vectors, parts, 3, weights + 3 * next);                          \
    if ((row_bytes) == 2 && bytes == 16)                                                                           \
      UNROLL for (int lane = 4; lane < 8; lane++) step(sums, rows, vectors, parts, lane, weights + lane * next);   \
  }                                                                                                                \
  INLINE void by_lane_##name(type *sums, int rows, int vectors, const char *x, inta_index stride,                  \
                             const char *weights, inta_index steps, uintptr_t ahead, int pace) {                   \
    const int each = 16 / (row_bytes), next = vectors * (weight_bytes);                                            \
    ROLLED for (inta_index left = steps / each; left; left--, x += 16, weights += each * next) {                   \
      if (pace) __builtin_prefetch((const void *)ahead, 0, 2);                                                     \
      ahead += (uintptr_t)(each * pace);                                                                           \
      some_steps_##name(sums, rows, vectors, x, stride, weights, 16);                                              \
      __asm__("" : "+r"(x), "+r"(weights)); /* or each row gets a pointer of its own to advance */                 \
    }                                                                                                              \
    const int rest = (int)(steps % each) * (row_bytes);                                                            \
    const int eight = rest & 8, twelve = rest & 12;                                                                \
    if (eight) some_steps_##name(sums, rows, vectors, x, stride, weights, 8);                                      \
    if (rest & 4)                                                                                                  \
      some_steps_##name(sums, rows, vectors, x + eight, stride, weights + eight / (row_bytes) * next, 4);          \
    if ((row_bytes) == 2 && rest & 2)                                                                              \
      some_steps_##name(sums, rows, vectors, x + twelve, stride, weights + twelve / 2 * next, 2);                  \
  }

INLINE vi first_bytes(const char *from, int bytes) {
  typedef VECTOR(int64_t, 2) v_longs;
  int64_t two;
  if (bytes == 16) return weights_whole(from);
  if (bytes == 4) return (vi){row_word(from)[0]};
  if (bytes == 2) return (vi)(v_shorts){*(const int16_t *)from};
  __builtin_memcpy(&two, from, sizeof two);
  return (vi)(v_longs){two};
}

/* The lane is an immediate, so each one needs its own instruction text. */
#define WITH_LANE(lane, text, ...)                      \
  switch (lane) {                                       \
    case 0: __asm__(text "[0]" : __VA_ARGS__); break;   \
    case 1: __asm__(text "[1]" : __VA_ARGS__); break;   \
    case 2: __asm__(text "[2]" : __VA_ARGS__); break;   \
    case 3: __asm__(text "[3]" : __VA_ARGS__); break;   \
    case 4: __asm__(text "[4]" : __VA_ARGS__); break;   \
    case 5: __asm__(text "[5]" : __VA_ARGS__); break;   \
    case 6: __asm__(text "[6]" : __VA_ARGS__); break;   \
    default: __asm__(text "[7]" : __VA_ARGS__); break;  \
  }

/* Defines a step that takes each vector of weights in turn. `dot(sum, part, lane, weights)` gives the new sum. */
#define DEFINE_STEP(name, type, dot, load_weights, weight_bytes)                                              \
  INLINE void step_##name(type *sums, int rows, int vectors, const vi *parts, int lane, const char *weights) { \
    UNROLL for (int i = 0; i < vectors; i++) {                                                                \
      const __typeof__(load_weights(weights)) panel = load_weights(weights + i * (weight_bytes));             \
      UNROLL for (int row = 0; row < rows; row++)                                                             \
        sums[row * vectors + i] = dot(sums[row * vectors + i], parts[row], lane, panel);                      \
    }                                                                                                         \
  }

INLINE vf lane_f32(vf sum, vi x, int lane, vf y) {
  WITH_LANE(lane & 3, "fmla %0.4s, %1.4s, %2.s", "+w"(sum) : "w"(y), "w"(x))
  return sum;
}

INLINE vi lane_i16(vi sum, vi x, int lane, vi y) {
  const v_shorts sorted = sorted_halves(y);
  WITH_LANE(2 * lane, "smlal %0.4s, %1.4h, %2.h", "+w"(sum) : "w"(sorted), "x"(x))
  WITH_LANE(2 * lane + 1, "smlal2 %0.4s, %1.8h, %2.h", "+w"(sum) : "w"(sorted), "x"(x))
  return sum;
}

INLINE vi lane_i8_dot(vi sum, vi x, int lane, vi y) {
#ifdef __ARM_FEATURE_DOTPROD
  WITH_LANE(lane & 3, "sdot %0.4s, %1.16b, %2.4b", "+w"(sum) : "w"(y), "w"(x))
  return sum;
#else
  return vi_dot_i8_dot(sum, x[lane] + (vi){0}, y);
#endif
}

/* Each instruction is issued for several vectors before the next one, so that an in-order core does not stall. */
INLINE void step_i8_pairs(vi *sums, int rows, int vectors, const vi *parts, int lane, const char *weights) {
  vi panel[8], products[8];
  UNROLL for (int i = 0; i < vectors; i++) panel[i] = weights_whole(weights + 16 * i);
  UNROLL for (int row = 0; row < rows; row++) {
    const v_shorts halves = (v_shorts)parts[row];
    const v_shorts first = halves[2 * lane] + (v_shorts){0}, second = halves[2 * lane + 1] + (v_shorts){0};
    UNROLL for (int i = 0; i < vectors; i++)
      __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(products[i]) : "w"(panel[i]), "w"(first));
    UNROLL for (int i = 0; i < vectors; i++)
      __asm__ volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(products[i]) : "w"(panel[i]), "w"(second));
    UNROLL for (int i = 0; i < vectors; i++)
      __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(sums[row * vectors + i]) : "w"(products[i]));
  }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
INLINE vi joined_halves(vi x, vi y, int upper) {
  if (upper) return __builtin_shufflevector(x, y, 2, 3, 6, 7);
  vi joined; /* For a shuffle, clang copies one register and inserts into the copy. */
  __asm__("zip1 %0.2d, %1.2d, %2.2d" : "=w"(joined) : "w"(x), "w"(y));
  return joined;
}

/* `smmla` keeps two columns of two rows in a vector. This puts a tile's sums in that order, or back again. */
#define pair_rows pair_rows
INLINE void pair_rows(vi *sums, int rows, int vectors) {
  UNROLL for (int i = 0; i < rows / 2 * vectors; i++) {
    vi *const upper = &sums[i + i / vectors * vectors], *const lower = upper + vectors;
    const vi left = joined_halves(*upper, *lower, 0);
    *lower = joined_halves(*upper, *lower, 1);
    *upper = left;
  }
}

/* An odd last row is paired with itself. */
INLINE void step_i8_matrix(vi *sums, int rows, int vectors, const vi *parts, int lane, const char *weights) {
  UNROLL for (int i = 0; i < 2 * vectors; i++) {
    const vi panel = weights_whole(weights + 16 * i);
    UNROLL for (int row = 0; row < rows; row += 2) {
      const vi pair = joined_halves(parts[row], parts[row + (row + 1 < rows)], lane);
      __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums[(row + i % 2) * vectors + i / 2]) : "w"(pair), "w"(panel));
    }
  }
}
#else
INLINE vi_twin weights_unzipped(const char *from) {
  const vi left = weights_whole(from), right = weights_whole(from + 16);
  return (vi_twin){__builtin_shufflevector(left, right, 0, 2, 4, 6), __builtin_shufflevector(left, right, 1, 3, 5, 7)};
}
INLINE vi lane_twins(vi sum, vi x, int lane, vi_twin y) {
  return lane_i8_dot(lane_i8_dot(sum, x, 2 * lane & 3, y.first), x, (2 * lane + 1) & 3, y.second);
}
DEFINE_STEP(i8_matrix, vi, lane_twins, weights_unzipped, 32)
#endif

DEFINE_STEP(f32, vf, lane_f32, weights_f32, 16)
DEFINE_STEP(i16, vi, lane_i16, weights_whole, 16)
DEFINE_STEP(i16_from_int8, vi, lane_i16, weights_widened, 8)
DEFINE_STEP(i8_dot, vi, lane_i8_dot, weights_whole, 16)

DEFINE_BY_LANE(f32, vf, step_f32, 4, 16)
DEFINE_BY_LANE(i16, vi, step_i16, 4, 16)
DEFINE_BY_LANE(i16_from_int8, vi, step_i16_from_int8, 4, 8)
DEFINE_BY_LANE(i8_dot, vi, step_i8_dot, 4, 16)
DEFINE_BY_LANE(i8_pairs, vi, step_i8_pairs, 4, 16)
DEFINE_BY_LANE(i8_matrix, vi, step_i8_matrix, 8, 32)
#define multiply_f32 by_lane_f32
#define multiply_i16 by_lane_i16
#define multiply_i16_from_int8 by_lane_i16_from_int8
#define multiply_i8_dot by_lane_i8_dot
#define multiply_i8_pairs by_lane_i8_pairs
#define multiply_i8_matrix by_lane_i8_matrix
#endif

#ifndef pair_rows
#define pair_rows(sums, rows, vectors) (void)(sums)
#endif
