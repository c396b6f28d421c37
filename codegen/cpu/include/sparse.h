/* The inner loops of products that skip their zero activations. */
#ifndef INTARSIA_CPU_SPARSE_H
#define INTARSIA_CPU_SPARSE_H

#include "vector/include/multiply.h"

/* Up to 64 channels of one pixel, with a bit for each that is not zero. */
typedef struct {
  uint64_t nonzero;
  const float *x;
} stretch;

/* A row of the product has `channels` activations for each tap, in stretches of up to `longest`. */
typedef struct {
  int taps, channels, longest;
} product_depth;

INLINE int stretch_length(product_depth depth, int start) {
  return depth.channels - start < depth.longest ? depth.channels - start : depth.longest;
}

/* A NaN is not zero, so it still reaches the sums. */
INLINE uint64_t nonzero_bits(const float *x, int count) {
  uint64_t bits = 0;
  UNROLL for (int i = 0; i < count; i += LANES)
    bits |= (uint64_t)vi_bits(load_float32(x + i, count - i < LANES ? count - i : LANES) != 0) << i;
  return bits;
}

/* Writes the stretches of one tap of a row, `rows` apart. `pixel` is NULL for a tap in the padding. */
INLINE void find_nonzeros(stretch *found, inta_index rows, product_depth depth, inta_index tap, const float *pixel) {
  const int whole = depth.channels / depth.longest, rest = depth.channels % depth.longest;
  found += tap * (whole + (rest > 0)) * rows;
  ROLLED for (int i = 0; i < whole; i++, found += rows) {
    *found = pixel ? (stretch){nonzero_bits(pixel, depth.longest), pixel} : (stretch){0, NULL};
    if (pixel) pixel += depth.longest;
  }
  if (rest) *found = (stretch){pixel ? nonzero_bits(pixel, rest) : 0, pixel};
}

/* Computes `rows` × `vectors` sums. Each row prefetches `pace` bytes of the weights that the next stretch needs. */
INLINE void multiply_nonzeros(vf *sums, inta_index rows, int vectors, const float *bias, const stretch *found,
                              product_depth depth, const char *weights, int pace) {
  size_t step_bytes = (size_t)vectors * sizeof(vf);
  __asm__("" : "+r"(step_bytes)); /* One multiplication is faster here than the shifts that a constant would become. */
  vf biases[32];
  UNROLL for (int i = 0; i < vectors; i++) biases[i] = bias ? load_float32(bias + i * LANES, LANES) : vf_splat(0);
  ROLLED for (int tap = 0; tap < depth.taps; tap++)
    ROLLED for (int start = 0; start < depth.channels; start += depth.longest) {
      const char *const next = weights + stretch_length(depth, start) * step_bytes;
      const int is_begun = tap || start;
      const vf *so_far = is_begun ? sums : biases;
      ROLLED for (inta_index row = 0; row < rows; row++, found++, so_far += is_begun * vectors) {
        vf tile[32];
        const float *const x = found->x;
        fetch_ahead((uintptr_t)next, row, pace);
        UNROLL for (int i = 0; i < vectors; i++) tile[i] = so_far[i];
        ROLLED for (uint64_t left = found->nonzero; left; left &= left - 1) {
          const size_t channel = (size_t)__builtin_ctzll(left);
          const char *const step = weights + channel * step_bytes;
          UNROLL for (int i = 0; i < vectors; i++)
            tile[i] = vf_fma(vf_splat(x[channel]), weights_f32(step + i * sizeof(vf)), tile[i]);
        }
        UNROLL for (int i = 0; i < vectors; i++) sums[row * vectors + i] = tile[i];
      }
      weights = next;
    }
}

#endif
