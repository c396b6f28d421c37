/* Converts samples to the form that the multipliers take, 128 bytes at a time, and adds padding as it goes. */
#ifndef INTARSIA_DSP_WINDOWS_H
#define INTARSIA_DSP_WINDOWS_H

#include "hvx.h"

typedef struct {
  int stored, multiplied; /* The bytes of a sample in memory, and as it is multiplied. */
  int is_signed;
  int32_t zero; /* The padding's value. Like the samples, it is offset by -32768 for uint16. */
} sample_format;

typedef struct {
  const char *first;
  inta_index length;
} sample_row;

INLINE sample_row row_at(sample_format format, const void *samples, inta_index start, inta_index length) {
  return (sample_row){(const char *)samples + (length ? start * format.stored : 0), length};
}

/* Loads one vector of a row's samples from `start`. Any that lie outside the row are padding. */
INLINE vi window(sample_format format, sample_row row, inta_index start) {
  const inta_index end = start + VECTOR_BYTES / format.multiplied;
  const vi padding = format.multiplied == 1 ? Q6_Vb_vsplat_R(format.zero) : Q6_Vh_vsplat_R(format.zero);
  if (!row.length || start >= row.length || end <= 0) return padding;
  vi seen = load_bytes(row.first + start * format.stored);
  if (format.stored < format.multiplied)
    seen = format.is_signed ? WIDEN(Q6_Wh_vunpack_Vb, seen) : WIDEN(Q6_Wuh_vunpack_Vub, seen);
  if (format.stored == 2 && !format.is_signed) seen ^= (int32_t)0x80008000;
  if (start < 0) seen = Q6_V_vmux_QVV(Q6_Q_vsetq_R(-start * format.multiplied), padding, seen);
  if (end > row.length) seen = Q6_V_vmux_QVV(Q6_Q_vsetq_R((row.length - start) * format.multiplied), seen, padding);
  return seen;
}

/* Copies `count` samples in whole vectors, so it may write up to a vector past them. */
INLINE void gather(sample_format format, char *to, sample_row row, inta_index start, inta_index count) {
  ROLLED for (inta_index i = 0; i < count; i += VECTOR_BYTES / format.multiplied)
    store_bytes(to + i * format.multiplied, window(format, row, start + i), VECTOR_BYTES);
}

INLINE void store_pair(char *to, HVX_VectorPair pair) {
  store_bytes(to, Q6_V_lo_W(pair), VECTOR_BYTES);
  store_bytes(to + VECTOR_BYTES, Q6_V_hi_W(pair), VECTOR_BYTES);
}

/* Writes `count` words. Each packs one column of four rows, or of two rows if they are multiplied as 16 bits. */
INLINE void interleave(sample_format format, char *to, const sample_row *rows, inta_index start, inta_index count) {
  ROLLED for (inta_index i = 0; i < count; i += VECTOR_BYTES / format.multiplied) {
    const HVX_VectorPair upper =
        Q6_W_vshuff_VVR(window(format, rows[1], start + i), window(format, rows[0], start + i), -format.multiplied);
    if (format.multiplied == 2) {
      store_pair(to + 4 * i, upper);
      continue;
    }
    const HVX_VectorPair lower =
        Q6_W_vshuff_VVR(window(format, rows[3], start + i), window(format, rows[2], start + i), -1);
    store_pair(to + 4 * i, Q6_W_vshuff_VVR(Q6_V_lo_W(lower), Q6_V_lo_W(upper), -2));
    store_pair(to + 4 * i + 2 * VECTOR_BYTES, Q6_W_vshuff_VVR(Q6_V_hi_W(lower), Q6_V_hi_W(upper), -2));
  }
}

/* Each halfword of `places` picks a byte of the `vectors` at `from`. Signed bytes are offset to be unsigned. */
INLINE vi pick_pairs(const void *from, int vectors, vi places, int is_signed) {
  const vi table[] = {load_bytes(from), load_bytes((const char *)from + (vectors - 1) * VECTOR_BYTES)};
  return (permute(table, vectors, places) ^ (is_signed ? 0x00800080 : 0)) & 0x00ff00ff;
}

#endif
