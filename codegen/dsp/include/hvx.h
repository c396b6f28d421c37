/* Implements vector/include/vector.h on HVX, with 32 words to a vector. Intrinsics replace the operations that the
 * compiler does badly. A load always reads a whole vector, so the driver leaves a margin around all memory. */
#ifndef INTARSIA_DSP_HVX_H
#define INTARSIA_DSP_HVX_H

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define LANES 32
#define VECTOR_BYTES 128

#define vi_dot_i8_dot(sum, x, y) ((vi)Q6_Vw_vrmpyacc_VwVbVb(sum, x, y))
#define vi_dot_u8_dot(sum, x, y) ((vi)Q6_Vw_vrmpyacc_VwVubVb(sum, x, y))
/* The product saturates only on weights of -32768. The form that accumulates would saturate where sums must wrap. */
#define vi_dot_i16(sum, x, y) vi_add(sum, (vi)Q6_Vw_vdmpy_VhVh_sat(x, y))
#define WIDE_PRODUCT(x, y) Q6_W_vmpyoacc_WVwVh(Q6_W_vmpye_VwVuh(x, y), x, y)
#define vi_mul_high(x, y) ((vi)Q6_V_hi_W(WIDE_PRODUCT(x, y)))

#include "vector/include/rescale.h"

INLINE vi load_bytes(const void *from) {
  vi loaded;
  __builtin_memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

/* Stores the first `count` bytes. Only an aligned store can be masked, so this takes the two that they may span. */
INLINE void store_bytes(void *to, vi value, inta_index count) {
  if (count >= VECTOR_BYTES) {
    __builtin_memcpy(to, &value, sizeof value);
  } else if (count > 0) {
    const int start = (uintptr_t)to % VECTOR_BYTES, end = start + count;
    HVX_Vector *const aligned = (HVX_Vector *)((char *)to - start);
    const HVX_Vector turned = Q6_V_vlalign_VVR(value, value, start);
    if (end > VECTOR_BYTES) {
      Q6_vmem_QnRIV(Q6_Q_vsetq_R(start), aligned, turned);
      Q6_vmem_QRIV(Q6_Q_vsetq_R(end), aligned + 1, turned);
    } else {
      Q6_vmem_QRIV(Q6_Q_and_QQn(Q6_Q_vsetq2_R(end), Q6_Q_vsetq_R(start)), aligned, turned);
    }
  }
}

#define WIDEN(instruction, x) ((vi)Q6_V_lo_W(instruction(x)))
#define load_int16(from, count) WIDEN(Q6_Ww_vunpack_Vh, load_bytes(from))
#define load_uint16(from, count) WIDEN(Q6_Wuw_vunpack_Vuh, load_bytes(from))
#define load_int8(from, count) WIDEN(Q6_Ww_vunpack_Vh, WIDEN(Q6_Wh_vunpack_Vb, load_bytes(from)))
#define load_uint8(from, count) WIDEN(Q6_Wuw_vunpack_Vuh, WIDEN(Q6_Wuh_vunpack_Vub, load_bytes(from)))
#define load_int32(from, count) load_bytes(from)

#define store_int32(to, value, count) store_bytes(to, value, 4 * (count))
#define store_int16(to, value, count) store_bytes(to, Q6_Vh_vdeal_Vh(value), 2 * (count))
#define store_uint16 store_int16
/* The mask changes no byte that is stored, but lets the compiler drop the work on the others. */
#define store_int8(to, value, count) store_bytes(to, Q6_Vb_vdeale_VbVb(Q6_V_vzero(), (value) & 255), count)
#define store_uint8 store_int8

/* Each byte of `index` picks a byte of `table`, which is one or two vectors. */
INLINE vi permute(const vi *table, int vectors, vi index) {
  vi found = {0};
  UNROLL for (int part = 0; part < 4 * vectors; part++)
    found = Q6_Vb_vlut32or_VbVbVbR(found, index, Q6_Vb_vshuff_Vb(table[part / 4]), part);
  return found;
}

/* Looks up a table of 256 words as four tables of bytes. The compiler hoists their extraction out of the loop. */
#define vi_lookup hvx_lookup
INLINE vi vi_lookup(const int32_t *table, vi index) {
  vi found = {0};
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    vi bytes[2];
    UNROLL for (int half = 0; half < 2; half++) {
      vi words[4];
      UNROLL for (int i = 0; i < 4; i++) words[i] = load_bytes(table + (4 * half + i) * LANES) >> shift;
      bytes[half] = Q6_Vb_vpacke_VhVh(Q6_Vh_vpacke_VwVw(words[3], words[2]), Q6_Vh_vpacke_VwVw(words[1], words[0]));
    }
    found |= vi_shift_left(permute(bytes, 2, index) & 255, shift);
  }
  return found;
}

/* Divides an x below 2**30. The reciprocal is rounded down, so the first quotient is right or one short. */
#define vi_divide hvx_divide
INLINE vi vi_divide(vi x, int32_t divisor) {
  const vi quotient = vi_mul_high(x + x, vi_splat(INT32_MAX / divisor));
  return quotient - (x - quotient * divisor >= divisor);
}

#define ACROSS(combine, x)                                                                                     \
  ({                                                                                                           \
    vi all = x;                                                                                                \
    UNROLL for (int bytes = 4; bytes < VECTOR_BYTES; bytes *= 2) all = combine(all, Q6_V_vror_VR(all, bytes)); \
    all;                                                                                                       \
  })
#define vi_add_across(x) ACROSS(vi_add, x)
#define vi_mul_across(x) ACROSS(vi_mul, x)
#define vi_max_across(x) ACROSS(vi_max, x)
#define vi_min_across(x) ACROSS(vi_min, x)

#include "wide.h"

#endif
