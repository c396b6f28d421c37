/* Accumulates one tap of a pooling window into the sums or the maxima of `count` neighbouring channels. */
#ifndef INTARSIA_MICRO_POOL_H
#define INTARSIA_MICRO_POOL_H

#include "words.h"

#define MICRO_EACH(count) _Pragma("GCC unroll 8") for (int i = 0; i < (int)(count); i++)

#if defined __ARM_FEATURE_MVE
typedef int8x16_t micro_peaks;

INTA_INLINE micro_peaks micro_lowest(int32_t word) { return (micro_peaks)vdupq_n_s32(word); }

INTA_INLINE micro_peaks micro_raise(micro_peaks peaks, const void *x, int bytes, int size) {
  const int8x16_t seen = bytes == 16 ? vldrbq_s8(x) : vldrbq_z_s8(x, vctp8q(bytes));
  return size == 1 ? vmaxq_s8(peaks, seen) : (micro_peaks)vmaxq_s16((int16x8_t)peaks, (int16x8_t)seen);
}

INTA_INLINE void micro_store_peaks(void *to, micro_peaks peaks, int bytes) {
  if (bytes == 16) vstrbq_s8(to, peaks);
  else vstrbq_p_s8(to, peaks, vctp8q(bytes));
}

#else
typedef struct {
  int32_t words[4];
} micro_peaks;

INTA_INLINE micro_peaks micro_lowest(int32_t word) { return (micro_peaks){{word, word, word, word}}; }

/* A parallel subtraction sets a flag for each element, by which `sel` then picks the larger. */
INTA_INLINE micro_peaks micro_raise(micro_peaks peaks, const void *x, int bytes, int size) {
  MICRO_EACH(bytes / 4) {
    int32_t seen, difference;
    __builtin_memcpy(&seen, (const uint8_t *)x + 4 * i, 4);
    if (size == 1) __asm__("ssub8 %1, %0, %2\nsel %0, %0, %2" : "+r"(peaks.words[i]), "=&r"(difference) : "r"(seen) : "cc");
    else __asm__("ssub16 %1, %0, %2\nsel %0, %0, %2" : "+r"(peaks.words[i]), "=&r"(difference) : "r"(seen) : "cc");
  }
  return peaks;
}

INTA_INLINE void micro_store_peaks(void *to, micro_peaks peaks, int bytes) {
  MICRO_EACH(bytes / 4) __builtin_memcpy((uint8_t *)to + 4 * i, &peaks.words[i], 4);
}
#endif

#define MICRO_SUMS(N, T)                                                                              \
  INTA_INLINE void micro_sum_##N(micro_words *sums, const T *x, int count) {                          \
    MICRO_EACH(count / MICRO_LANES) sums[i] = micro_add(sums[i], micro_load_##N(x + i * MICRO_LANES, 4)); \
  }
MICRO_SUMS(i8, int8_t)
MICRO_SUMS(i16, int16_t)

INTA_INLINE void micro_store_sums(int32_t *to, const micro_words *sums, int count) {
  MICRO_EACH(count / MICRO_LANES) micro_store_i32(to + i * MICRO_LANES, sums[i], 4);
}

#endif
