/* The inner loops of products. Every size is a constant where they are inlined, so `sums` lives in registers. */
#ifndef INTARSIA_CPU_MULTIPLY_H
#define INTARSIA_CPU_MULTIPLY_H

#include "vector.h"

INLINE vf weights_f32(const char *from) { return load_float32((const float *)from, LANES); }
INLINE vi weights_whole(const char *from) { return load_int32((const int32_t *)from, LANES); }
INLINE vi weights_widened(const char *from) {
  VECTOR(int8_t, 2 * LANES) narrow;
  __builtin_memcpy(&narrow, from, sizeof narrow);
  return (vi)__builtin_convertvector(narrow, v_shorts);
}

INLINE vf vf_dot(vf sum, vf x, vf y) { return vf_fma(x, y, sum); }

/* While `x` stays live, the result cannot take its register. Sums that hop between registers end up spilled. */
INLINE vf vf_dot_in_place(vf sum, vf x, vf y) {
  sum = vf_dot(sum, x, y);
#if defined __AVX2__ && LANES == 8
  __asm__("" : "+x"(sum) : "x"(x));
#endif
  return sum;
}

INLINE vf row_f32(const char *from) {
  float element;
  __builtin_memcpy(&element, from, sizeof element);
  return vf_splat(element);
}
INLINE vi row_word(const char *from) {
  int32_t word;
  __builtin_memcpy(&word, from, sizeof word);
  return vi_splat(word);
}

/* Prefetches one step's share of `pace` bytes, by touching each of their cache lines at least once. */
INLINE void fetch_ahead(uintptr_t ahead, inta_index step, int pace) {
  if (pace <= 32 && step % 2) return;
  UNROLL for (int line = 0; line < pace; line += 64) __builtin_prefetch((const void *)(ahead + step * pace + line), 0, 2);
}

/* Defines `multiply_NAME`, which adds `steps` steps of a product to a tile of `rows` × `vectors` sums.

   In a step, `load_row` takes the next `row_bytes` of each row of `x`, whose rows are `stride` bytes apart, and
   `load_weights` takes the next `weight_bytes` for each vector of columns. Each may give any type, such as a struct
   of unpacked vectors, and `dot(sum, row, weights)` gives the new sum. Meanwhile `pace` bytes a step are fetched
   from `ahead`, so that the next panel of weights is in the cache when its turn comes. */
#define DEFINE_MULTIPLY(name, type, dot, load_row, row_bytes, load_weights, weight_bytes)                        \
  INLINE void multiply_##name(type *sums, int rows, int vectors, const char *x, inta_index stride,               \
                              const char *weights, inta_index steps, uintptr_t ahead, int pace) {                \
    IN_PAIRS for (inta_index step = 0; step < steps; step++) {                                                   \
      fetch_ahead(ahead, step, pace);                                                                            \
      __typeof__(load_weights(weights)) panel[32];                                                               \
      const char *const next = OPAQUE(weights + step * vectors * (weight_bytes));                                \
      const char *const column = OPAQUE(x + (row_bytes) * step);                                                 \
      UNROLL for (int i = 0; i < vectors; i++) if (rows > 1) panel[i] = load_weights(next + i * (weight_bytes)); \
      UNROLL for (int row = 0; row < rows; row++) {                                                              \
        const __typeof__(load_row(x)) part = load_row(column + row * stride);                                    \
        UNROLL for (int i = 0; i < vectors; i++) {                                                               \
          type *sum = &sums[row * vectors + i];                                                                  \
          *sum = dot(*sum, part, rows > 1 ? panel[i] : load_weights(next + i * (weight_bytes)));                 \
          KEEP(*sum);                                                                                            \
        }                                                                                                        \
      }                                                                                                          \
    }                                                                                                            \
  }

DEFINE_MULTIPLY(f32, vf, vf_dot_in_place, row_f32, 4, weights_f32, 4 * LANES)
DEFINE_MULTIPLY(i16, vi, vi_dot_i16, row_word, 4, weights_whole, 4 * LANES)
DEFINE_MULTIPLY(i16_from_int8, vi, vi_dot_i16, row_word, 4, weights_widened, 2 * LANES)
DEFINE_MULTIPLY(u8_dot, vi, vi_dot_u8_dot, row_word, 4, weights_whole, 4 * LANES)
DEFINE_MULTIPLY(i8_dot, vi, vi_dot_i8_dot, row_word, 4, weights_whole, 4 * LANES)
DEFINE_MULTIPLY(u8_pairs, vi, vi_dot_u8_pairs, row_word, 4, weights_whole, 4 * LANES)

/* Defines `excess_NAME`, which adds back, for one vector of a tile's columns, the excess that was taken out of the
 * weights to make them fit. Step `i`, from `span[0]` up to `span[1]`, reads `places[i] >> 8` bytes into run
 * `places[i] & 255`. */
#define DEFINE_EXCESS(name, load_row, load_weights)                                                                   \
  INLINE void excess_##name(vi *sums, int rows, int vectors, const char *const *runs, int run_count, inta_index start, \
                            inta_index stride, const int32_t *span, const int32_t *places, const char *weights) {     \
    ROLLED for (inta_index i = span[0]; i < span[1]; i++) {                                                           \
      const char *x = runs[run_count > 1 ? places[i] & 255 : 0] + start + (places[i] >> 8);                           \
      const __typeof__(load_weights(weights)) step = load_weights(weights + i * sizeof step);                         \
      UNROLL for (int row = 0; row < rows; row++)                                                                     \
        sums[row * vectors] = vi_dot_##name(sums[row * vectors], load_row(x + row * stride), step);                   \
    }                                                                                                                 \
  }

DEFINE_EXCESS(u8_pairs, row_word, weights_whole)
DEFINE_EXCESS(u8_dot, row_word, weights_whole)
DEFINE_EXCESS(i8_dot, row_word, weights_whole)

#include "multiply_two_words.h"
#if LANES == 4
#include "multiply_arm.h"
#endif
#ifdef __wasm_relaxed_simd__
#include "multiply_relaxed.h"
#endif

#endif
