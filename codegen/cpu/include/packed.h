/* The inner loops of `cpu.packed_matmul`. codegen/panels.py describes the weights.
 * The depth is taken a chunk at a time: 32 elements, or 16 if a block is no multiple of 32. Each chunk has its own
 * partial sums, in integers if the activations are quantized. They are then scaled and added to float totals. */
#ifndef INTARSIA_CPU_PACKED_H
#define INTARSIA_CPU_PACKED_H

#include "vector/include/halves.h"
#include "vector/include/multiply.h"

enum { PANEL = 16, MOST_SUMS = 32, MOST_VECTORS = 32 / LANES };
enum { PACKED_F32, PACKED_I16, PACKED_U8_PAIRS, PACKED_U8_DOT, PACKED_I8_DOT, PACKED_I8_MATRIX };

/* Every field is a constant where these functions are inlined. */
typedef struct {
  int bits, block, blocks, scale_bytes, zero_bytes;
  int row_bytes; /* The stride between rows of activations. */
  int multiply;
} packed_format;

INLINE int chunk_of(packed_format f) { return f.block % 32 ? 16 : 32; }
INLINE int activation_bytes(packed_format f) { return f.multiply == PACKED_F32 ? 4 : f.multiply == PACKED_I16 ? 2 : 1; }
INLINE int record_bytes(packed_format f) { return PANEL * (f.scale_bytes + f.zero_bytes + f.block * f.bits / 8); }

/* Arm multiplies signed bytes, so 128 is subtracted from each 8-bit code. */
INLINE int code_shift(packed_format f) { return f.multiply >= PACKED_I8_DOT && f.bits == 8 ? 128 : 0; }

/* A quantized row ends with one of these for each chunk. If the weights have no zero points, `start` is the initial
 * accumulator, which cancels the codes' implicit zero point. Otherwise it is the sum of the chunk's integers. */
typedef struct {
  float scale;
  int32_t start;
} chunk_summary;

INLINE const chunk_summary *summaries_of(packed_format f, const char *row) {
  return (const chunk_summary *)(row + f.blocks * f.block * activation_bytes(f));
}

/* Quantizes each chunk of `floats` by its largest magnitude. `keeps_rest` leaves the rounding errors in `floats`. */
INLINE void round_row(packed_format f, char *row, float *floats, int keeps_rest) {
  const int chunk = chunk_of(f), vectors = chunk / LANES;
  const float most = f.multiply == PACKED_I16 ? 32767 : 127;
  ROLLED for (inta_index k = 0; k < f.blocks * f.block; k += chunk) {
    vf x[32 / LANES];
    vi peak = (vi)vf_splat(1e-30f), sum = {0}; /* As integers, the magnitudes keep their order, and NaN comes last. */
    UNROLL for (int i = 0; i < vectors; i++) {
      x[i] = load_float32(floats + k + i * LANES, LANES);
      peak = vi_max(peak, (vi)vf_abs(x[i]));
    }
    const float largest = ((vf)vi_max_across(peak))[0], scale = largest * (1 / most), inverse = most / largest;
    UNROLL for (int i = 0; i < vectors; i++) {
      const vi whole = vi_sub((vi)(x[i] * inverse + 0x1.8p23f), (vi)vf_splat(0x1.8p23f));
      sum = vi_add(sum, whole);
      if (keeps_rest) store_float32(floats + k + i * LANES, x[i] - vf_of(whole) * scale, LANES);
      if (f.multiply == PACKED_I16) { /* The even bytes of a word of codes are multiplied first, and then the odd. */
        vi sorted = whole;
        UNROLL for (int lane = 0; lane < LANES; lane++) sorted[lane] = whole[(lane & ~3) | (lane & 1) << 1 | (lane & 2) >> 1];
        store_int16((int16_t *)row + k + i * LANES, sorted, LANES);
      } else {
        store_int8((int8_t *)row + k + i * LANES, whole, LANES);
      }
    }
    const int32_t factor = f.zero_bytes ? 1 : code_shift(f) - (1 << (f.bits - 1));
    ((chunk_summary *)summaries_of(f, row))[k / chunk] = (chunk_summary){scale, vi_mul(vi_add_across(sum), vi_splat(factor))[0]};
  }
}

/* Returns the address of a tile's vector `i`, in a part of a record that has `size` bytes for each column. */
INLINE const char *vector_at(packed_format f, const char *part, int i, int size) {
  return part + (inta_index)(i * LANES / PANEL) * f.blocks * record_bytes(f) + i * LANES % PANEL * size;
}

/* Loads a vector of bytes, halves or floats, as `size` says, and converts it to floats. */
INLINE vf floats_at(packed_format f, const char *part, int i, int size) {
  const void *from = vector_at(f, part, i, size);
  if (size == 4) return load_float32(from, LANES);
  return size == 2 ? vf_from_half(load_uint16(from, LANES)) : vf_of(load_uint8(from, LANES));
}

/* Loads codes `k` to `k + 3` of each column, one into each byte of the column's lane. */
INLINE vi quad_at(packed_format f, const char *codes, int i, int k) {
  const vi word = weights_whole(vector_at(f, codes + k / (32 / f.bits) * 4 * PANEL, i, 4));
  if (f.bits == 4) return (vi)((vu)word >> (k & 4) & 0x0f0f0f0f);
  return code_shift(f) ? (vi)((vu)word ^ 0x80808080) : word;
}

INLINE vf code_at(packed_format f, const char *codes, int i, int k) {
  const vi word = weights_whole(vector_at(f, codes + k / (32 / f.bits) * 4 * PANEL, i, 4));
  return vf_of((vi)((vu)word >> (8 * (k & 3) + (f.bits == 4 ? k & 4 : 0)) & (f.bits == 4 ? 15 : 255)));
}

INLINE vf scales_at(packed_format f, const char *record, int i) {
  return f.scale_bytes ? floats_at(f, record, i, f.scale_bytes) : vf_splat(1);
}

INLINE vf zeros_at(packed_format f, const char *record, int i) {
  return f.zero_bytes ? floats_at(f, record + PANEL * f.scale_bytes, i, f.zero_bytes) : vf_splat(f.bits == 4 ? 8 : 128);
}

INLINE void sum_floats(packed_format f, vf *sums, int rows, int vectors, const char *x, const char *codes, const vf *zeros) {
  const int run = f.bits == 4 ? 8 : 4; /* Unrolling more would only make the code longer. */
  ROLLED for (int start = 0; start < chunk_of(f); start += run, x += 4 * run, codes += run * PANEL * f.bits / 8)
    UNROLL for (int k = 0; k < run; k++) {
      vf weights[MOST_VECTORS];
      UNROLL for (int i = 0; i < vectors; i++)
        weights[i] = f.bits > 8 ? floats_at(f, codes + k * PANEL * f.bits / 8, i, f.bits / 8)
                                : code_at(f, codes, i, k) - zeros[i];
      UNROLL for (int row = 0; row < rows; row++) UNROLL for (int i = 0; i < vectors; i++) {
        vf *sum = &sums[row * vectors + i];
        *sum = vf_fma(row_f32(x + row * f.row_bytes + 4 * k), weights[i], *sum);
        KEEP(*sum);
      }
    }
}

#include "packed_integers.h"

/* Multiplies `rows` rows of `x` by `vectors` vectors of columns, and stores the tile in `out`, row after row. During
 * each block it prefetches `pace` more bytes from `ahead`. */
INLINE void multiply_packed(packed_format f, float *out, int rows, int vectors, const char *x, const char *weights,
                            uintptr_t ahead, int pace) {
  const int chunk = chunk_of(f), count = rows * vectors;
  vf totals[MOST_SUMS], scales[MOST_VECTORS], zeros[MOST_VECTORS];
  UNROLL for (int i = 0; i < count; i++) totals[i] = vf_splat(0);
  ROLLED for (inta_index block = 0; block < f.blocks; block++) {
    const char *const record = weights + block * record_bytes(f);
    ROLLED for (inta_index k = 0; k < f.block; k += chunk) {
      const int share = (pace * chunk + f.block - 1) / f.block;
      UNROLL for (int line = 0; line < share; line += 64) __builtin_prefetch((const void *)(ahead + line), 0, 2);
      ahead += share;
      const inta_index depth = block * f.block + k;
      const char *const codes = record + PANEL * (f.scale_bytes + f.zero_bytes + k * f.bits / 8);
      UNROLL for (int i = 0; i < vectors; i++) scales[i] = scales_at(f, record, i), zeros[i] = zeros_at(f, record, i);
      if (f.multiply == PACKED_F32) {
        vf sums[MOST_SUMS];
        UNROLL for (int i = 0; i < count; i++) sums[i] = vf_splat(0);
        sum_floats(f, sums, rows, vectors, x + 4 * depth, codes, zeros);
        UNROLL for (int i = 0; i < count; i++) totals[i] = vf_fma(sums[i], scales[i % vectors], totals[i]);
        continue;
      }
      vi sums[MOST_SUMS];
      chunk_summary summary[8];
      UNROLL for (int row = 0; row < rows; row++) summary[row] = summaries_of(f, x + row * f.row_bytes)[depth / chunk];
      UNROLL for (int i = 0; i < count; i++) sums[i] = vi_splat(f.zero_bytes ? 0 : summary[i / vectors].start);
      sum_integers(f, sums, rows, vectors, x + depth * activation_bytes(f), codes);
      UNROLL for (int i = 0; i < count; i++) {
        vf sum = vf_of(sums[i]);
        if (f.zero_bytes) sum = vf_fma((float)code_shift(f) - zeros[i % vectors], vf_of(vi_splat(summary[i / vectors].start)), sum);
        totals[i] = vf_fma(sum, scales[i % vectors] * summary[i / vectors].scale, totals[i]);
      }
    }
  }
  UNROLL for (int i = 0; i < count; i++) store_float32(out + i * LANES, totals[i], LANES);
}

#endif
