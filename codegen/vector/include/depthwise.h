/* The inner loops of depthwise convolutions. */
#ifndef INTARSIA_CPU_DEPTHWISE_H
#define INTARSIA_CPU_DEPTHWISE_H

#include "multiply.h"

/* Defines `depthwise_NAME`, which adds one row of a window to a tile of `pixels` × `vectors` accumulators. Each
 * input is loaded once, for all the accumulators that use it. Pixels are `pitch` bytes apart, and taps `tap_bytes`. */
#define DEFINE_DEPTHWISE(name, type, dot, load) DEFINE_NARROW_DEPTHWISE(name, type, dot, load, load, (int)sizeof(type))
#define DEFINE_NARROW_DEPTHWISE(name, type, dot, load, load_weights, weight_bytes)                                  \
  INLINE void depthwise_##name(type *sums, int pixels, int vectors, const char *x, inta_index pitch,                \
                               const char *weights, int tap_bytes, int taps, int stride, int dilation) {            \
    const int size = (int)sizeof(type), places = (pixels - 1) * stride + (taps - 1) * dilation + 1;                 \
    type window[16];                                                                                                \
    x = OPAQUE(x), weights = OPAQUE(weights);                                                                       \
    UNROLL for (int i = 0; i < taps * vectors; i++)                                                                 \
      window[i] = load_weights(weights + i / vectors * tap_bytes + i % vectors * (weight_bytes));                   \
    if (places > 2 * pixels * taps) { /* most places are in no window, and unrolling over them would take minutes */ \
      UNROLL for (int i = 0; i < pixels * vectors * taps; i++) {                                                    \
        const int sum = i % (pixels * vectors), tap = i / (pixels * vectors), vector = i % vectors;                 \
        const type seen = load(x + (sum / vectors * stride + tap * dilation) * pitch + vector * size);              \
        sums[sum] = dot(sums[sum], seen, window[tap * vectors + vector]);                                           \
      }                                                                                                             \
      return;                                                                                                       \
    }                                                                                                               \
    UNROLL for (int i = 0; i < places * vectors; i++) {                                                             \
      const int place = i / vectors, vector = i % vectors;                                                          \
      const type seen = load(x + place * pitch + vector * size);                                                    \
      UNROLL for (int tap = 0; tap < taps; tap++) {                                                                 \
        const int start = place - tap * dilation;                                                                   \
        if (start < 0 || start % stride || start / stride >= pixels) continue;                                      \
        type *const sum = &sums[start / stride * vectors + vector];                                                 \
        *sum = dot(*sum, seen, window[tap * vectors + vector]);                                                     \
        KEEP(*sum);                                                                                                 \
      }                                                                                                             \
    }                                                                                                               \
  }

DEFINE_DEPTHWISE(f32, vf, vf_dot, weights_f32)

#if LANES > 4
DEFINE_DEPTHWISE(u8_dot, vi, vi_dot_u8_dot, weights_whole)

/* Interleaves the bytes of up to four rows into words, so that one dot product takes a column of a window. It works
 * in whole vectors, so the memory after `bytes` must be spare. */
INLINE void interleave_u8_dot(char *words, const char *const *rows, int count, inta_index bytes) {
#ifdef vi_unpack
  ROLLED for (inta_index i = 0; i < bytes; i += 4 * LANES) {
    vi parts[4];
    UNROLL for (int row = 0; row < 4; row++) parts[row] = vi_dealt(weights_whole(rows[row < count ? row : count - 1] + i));
    const vi mixed[4] = {vi_unpack(lbw, parts[0], parts[1]), vi_unpack(lbw, parts[2], parts[3]),
                         vi_unpack(hbw, parts[0], parts[1]), vi_unpack(hbw, parts[2], parts[3])};
    UNROLL for (int half = 0; half < 4; half += 2) {
      store_int32((int32_t *)words + i + half * LANES, vi_unpack(lwd, mixed[half], mixed[half + 1]), LANES);
      store_int32((int32_t *)words + i + (half + 1) * LANES, vi_unpack(hwd, mixed[half], mixed[half + 1]), LANES);
    }
  }
#else
  for (inta_index i = 0; i < 4 * bytes; i++) words[i] = rows[i % 4 < count ? i % 4 : 0][i / 4];
#endif
}

#else
DEFINE_DEPTHWISE(i16, vi, vi_dot_i16, weights_whole)
DEFINE_DEPTHWISE(i8_dot, vi, vi_dot_i8_dot, weights_whole)

/* Interleaves the 16-bit elements of up to two rows into words. Like `interleave_i8_dot`, it writes whole vectors. */
INLINE void interleave_i16(char *words, const char *const *rows, int count, inta_index bytes) {
  IN_PAIRS for (inta_index i = 0; i < bytes; i += 16) {
    const v_shorts upper = (v_shorts)weights_whole(rows[0] + i), lower = (v_shorts)weights_whole(rows[count - 1] + i);
    int32_t *const to = (int32_t *)OPAQUE(words + 2 * i);
    store_int32(to, (vi)__builtin_shufflevector(upper, lower, 0, 8, 1, 9, 2, 10, 3, 11), LANES);
    store_int32(to + LANES, (vi)__builtin_shufflevector(upper, lower, 4, 12, 5, 13, 6, 14, 7, 15), LANES);
  }
}

/* Interleaves the bytes of up to four rows into words, so that one dot product takes a column of a window. It works
 * in whole vectors, so the memory after `bytes` must be spare. */
INLINE void interleave_i8_dot(char *words, const char *const *rows, int count, inta_index bytes) {
#define COLUMN(i) i, 16 + i, 32 + i, 48 + i
#define COLUMNS(i) COLUMN(i), COLUMN(i + 1), COLUMN(i + 2), COLUMN(i + 3)
#define EIGHT(i) i, i + 1, i + 2, i + 3, i + 4, i + 5, i + 6, i + 7
#define BOTH(x, y) __builtin_shufflevector(x, y, EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24))
  v_bytes parts[4] = {{0}};
  KEEP(parts[3]); /* Otherwise the compiler does not recognize Arm's interleaving store. */
  IN_PAIRS for (inta_index i = 0; i < bytes; i += 16) {
    UNROLL for (int row = 0; row < count; row++) parts[row] = (v_bytes)weights_whole(rows[row] + i);
    const VECTOR(int8_t, 64) mixed = __builtin_shufflevector(BOTH(parts[0], parts[1]), BOTH(parts[2], parts[3]),
                                                             COLUMNS(0), COLUMNS(4), COLUMNS(8), COLUMNS(12));
    __builtin_memcpy(words + 4 * i, &mixed, sizeof mixed);
  }
}
#endif

#endif
