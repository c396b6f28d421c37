/* Arithmetic on 32-bit words: four at a time on Helium, and one at a time on the DSP extension.
   `left` is the number of elements that remain. Loads and stores touch no more than those. */
#ifndef INTARSIA_MICRO_WORDS_H
#define INTARSIA_MICRO_WORDS_H

#if defined __ARM_FEATURE_MVE
#include <arm_mve.h>

#define MICRO_LANES 4
typedef int32x4_t micro_words;

#define MICRO_ACCESS(N, T, size, sign)                                                                  \
  INTA_INLINE micro_words micro_load_##N(const T *from, inta_index left) {                              \
    if (__builtin_constant_p(left) && left >= 4) return (micro_words)vldr##size##q_##sign##32(from);    \
    return (micro_words)vldr##size##q_z_##sign##32(from, vctp32q((uint32_t)left));                      \
  }                                                                                                     \
  INTA_INLINE void micro_store_##N(T *to, micro_words x, inta_index left) {                             \
    if (__builtin_constant_p(left) && left >= 4) vstr##size##q_s32((void *)to, x);                      \
    else vstr##size##q_p_s32((void *)to, x, vctp32q((uint32_t)left));                                   \
  }                                                                                                     \
  INTA_INLINE micro_words micro_look_up_##N(const T *table, micro_words index) {                        \
    return (micro_words)vldr##size##q_gather_offset_##sign##32(table, (uint32x4_t)index * sizeof(T));   \
  }

INTA_INLINE micro_words micro_splat(int32_t x) { return vdupq_n_s32(x); }
INTA_INLINE micro_words micro_add(micro_words x, micro_words y) { return vaddq_s32(x, y); }
INTA_INLINE micro_words micro_sub(micro_words x, micro_words y) { return vsubq_s32(x, y); }
INTA_INLINE micro_words micro_mul(micro_words x, micro_words y) { return vmulq_s32(x, y); }
INTA_INLINE micro_words micro_max(micro_words x, micro_words y) { return vmaxq_s32(x, y); }
INTA_INLINE micro_words micro_min(micro_words x, micro_words y) { return vminq_s32(x, y); }
INTA_INLINE micro_words micro_offset(micro_words x, int32_t by) { return vaddq_n_s32(x, by); }
INTA_INLINE micro_words micro_shift_left(micro_words x, int by) { return (micro_words)((uint32x4_t)x << by); }
INTA_INLINE micro_words micro_shift_round(micro_words x, int by) { return vrshlq_n_s32(x, -by); }

/* Multiplies by `multiplier / 2**31`, which is at least a half. */
INTA_INLINE micro_words micro_scale(micro_words x, int32_t multiplier, int rounds) {
  return rounds ? vqrdmulhq_n_s32(x, multiplier) : vqdmulhq_n_s32(x, multiplier);
}

#else
#define MICRO_LANES 1
typedef int32_t micro_words;

#define MICRO_ACCESS(N, T, size, sign)                                                                     \
  INTA_INLINE micro_words micro_load_##N(const T *from, inta_index left) { return (void)left, *from; }     \
  INTA_INLINE void micro_store_##N(T *to, micro_words x, inta_index left) { (void)left, *to = (T)x; }      \
  INTA_INLINE micro_words micro_look_up_##N(const T *table, micro_words index) { return table[index]; }

INTA_INLINE micro_words micro_splat(int32_t x) { return x; }
INTA_INLINE micro_words micro_add(micro_words x, micro_words y) { return (int32_t)((uint32_t)x + (uint32_t)y); }
INTA_INLINE micro_words micro_sub(micro_words x, micro_words y) { return (int32_t)((uint32_t)x - (uint32_t)y); }
INTA_INLINE micro_words micro_mul(micro_words x, micro_words y) { return (int32_t)((uint32_t)x * (uint32_t)y); }
INTA_INLINE micro_words micro_max(micro_words x, micro_words y) { return x > y ? x : y; }
INTA_INLINE micro_words micro_min(micro_words x, micro_words y) { return x < y ? x : y; }
INTA_INLINE micro_words micro_offset(micro_words x, int32_t by) { return micro_add(x, by); }
INTA_INLINE micro_words micro_shift_left(micro_words x, int by) { return (int32_t)((uint32_t)x << by); }
INTA_INLINE micro_words micro_shift_round(micro_words x, int by) { return ((x >> (by > 32 ? 31 : by - 1)) + 1) >> 1; }

/* A doubled multiplier wraps around to itself less 2**32, and adding the operand makes up for that. */
INTA_INLINE micro_words micro_scale(micro_words x, int32_t multiplier, int rounds) {
  const uint32_t doubled = 2 * (uint32_t)multiplier;
  if (rounds) __asm__("smmlar %0, %1, %2, %1" : "=r"(x) : "r"(x), "r"(doubled));
  else __asm__("smmla %0, %1, %2, %1" : "=r"(x) : "r"(x), "r"(doubled));
  return x;
}
#endif

MICRO_ACCESS(i8, int8_t, b, s)
MICRO_ACCESS(u8, uint8_t, b, u)
MICRO_ACCESS(i16, int16_t, h, s)
MICRO_ACCESS(i32, int32_t, w, s)

/* Subtracts 1 from negative values, so that rounding halves upward then rounds them away from zero. */
INTA_INLINE micro_words micro_lean_away(micro_words x) { return x + (x >> 31); }

#endif
