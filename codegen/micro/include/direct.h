/* 8-bit inner loops for Cortex-M, on Helium or the DSP instructions. They read activations in place, and need no
 * scratch. Each adds to at most 4 sums, and subtracts `zero` from every activation. They also compile with gcc. */
#ifndef INTARSIA_MICRO_DIRECT_H
#define INTARSIA_MICRO_DIRECT_H

#define MICRO static inline __attribute__((always_inline, unused))
#define EACH_SUM _Pragma("GCC unroll 4") for (int i = 0; i < count; i++)

MICRO int32_t micro_centred(const int8_t *x, int is_signed, int32_t zero) {
  return (is_signed ? *x : (uint8_t)*x) - zero;
}

#if defined __ARM_FEATURE_MVE
#include <arm_mve.h>

/* Adds to sum i the dot product of `length` activations with the weights at `w + i * stride`. */
MICRO void micro_dot(int32_t *sums, int count, const int8_t *x, int is_signed, int32_t zero, const int8_t *w,
                     inta_index stride, inta_index length) {
  if (is_signed && !zero) {
    for (; length > 0; length -= 16, x += 16, w += 16) {
      const mve_pred16_t within = vctp8q(length);
      const int8x16_t seen = vldrbq_z_s8(x, within);
      EACH_SUM sums[i] = vmladavaq_s8(sums[i], seen, vldrbq_z_s8(w + i * stride, within));
    }
  }
  for (; length > 0; length -= 8, x += 8, w += 8) {
    const mve_pred16_t within = vctp16q(length);
    const int16x8_t stored = is_signed ? vldrbq_z_s16(x, within) : (int16x8_t)vldrbq_z_u16((const uint8_t *)x, within);
    const int16x8_t seen = vsubq_n_s16(stored, zero);
    EACH_SUM sums[i] = vmladavaq_s16(sums[i], seen, vldrbq_z_s16(w + i * stride, within));
  }
}

/* Accumulates one row of a depthwise window, for four channels. The steps are the strides between taps. */
MICRO void micro_taps(int32_t *sums, const int8_t *x, int is_signed, int32_t zero, inta_index x_step, const int8_t *w,
                      inta_index w_step, inta_index taps) {
  int32x4_t total = vldrwq_s32(sums);
  for (; taps > 0; taps--, x += x_step, w += w_step) {
    const int32x4_t stored = is_signed ? vldrbq_s32(x) : (int32x4_t)vldrbq_u32((const uint8_t *)x);
    total = vaddq_s32(total, vmulq_s32(vsubq_n_s32(stored, zero), vldrbq_s32(w)));
  }
  vstrwq_s32(sums, total);
}

#else
MICRO int32_t micro_wrapping_add(int32_t sum, int32_t product) { return (int32_t)((uint32_t)sum + (uint32_t)product); }

#if defined __ARM_FEATURE_SIMD32
/* Four bytes widened to 16 bits: bytes 0 and 2 in one word, and bytes 1 and 3 in the other. */
typedef struct {
  uint32_t even, odd;
} micro_halves;

MICRO micro_halves micro_widened(const int8_t *from, int is_signed, int32_t zero) {
  const uint32_t offset = (uint16_t)-zero * 0x10001u;
  uint32_t bytes, even, odd;
  __builtin_memcpy(&bytes, from, 4);
  if (is_signed && !zero) {
    __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(bytes));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(bytes));
  } else if (is_signed) {
    __asm__("sxtab16 %0, %1, %2" : "=r"(even) : "r"(offset), "r"(bytes));
    __asm__("sxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(offset), "r"(bytes));
  } else {
    __asm__("uxtab16 %0, %1, %2" : "=r"(even) : "r"(offset), "r"(bytes));
    __asm__("uxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(offset), "r"(bytes));
  }
  return (micro_halves){even, odd};
}

#define MICRO_ACCUMULATE(instruction, sum, x, y) __asm__(instruction " %0, %1, %2, %0" : "+r"(sum) : "r"(x), "r"(y))
#endif

MICRO void micro_dot(int32_t *sums, int count, const int8_t *x, int is_signed, int32_t zero, const int8_t *w,
                     inta_index stride, inta_index length) {
  const int8_t *const end = x + length;
#if defined __ARM_FEATURE_SIMD32
  for (const int8_t *const whole = x + (length & -4); x < whole; x += 4, w += 4) {
    const micro_halves seen = micro_widened(x, is_signed, zero);
    EACH_SUM {
      const micro_halves weights = micro_widened(w + i * stride, 1, 0);
      MICRO_ACCUMULATE("smlad", sums[i], seen.even, weights.even);
      MICRO_ACCUMULATE("smlad", sums[i], seen.odd, weights.odd);
    }
  }
#endif
  for (; x < end; x++, w++) {
    EACH_SUM sums[i] = micro_wrapping_add(sums[i], micro_centred(x, is_signed, zero) * w[i * stride]);
  }
}

MICRO void micro_taps(int32_t *sums, const int8_t *x, int is_signed, int32_t zero, inta_index x_step, const int8_t *w,
                      inta_index w_step, inta_index taps) {
  for (; taps > 0; taps--, x += x_step, w += w_step) {
#if defined __ARM_FEATURE_SIMD32
    const micro_halves seen = micro_widened(x, is_signed, zero), weights = micro_widened(w, 1, 0);
    MICRO_ACCUMULATE("smlabb", sums[0], seen.even, weights.even);
    MICRO_ACCUMULATE("smlabb", sums[1], seen.odd, weights.odd);
    MICRO_ACCUMULATE("smlatt", sums[2], seen.even, weights.even);
    MICRO_ACCUMULATE("smlatt", sums[3], seen.odd, weights.odd);
#else
    for (int i = 0; i < 4; i++) sums[i] = micro_wrapping_add(sums[i], micro_centred(x + i, is_signed, zero) * w[i]);
#endif
  }
}
#endif

#endif
