/* Winograd's input (`spread`) and output (`gather`) transforms along one axis, in place, on values `step` apart.
 * Each is applied to the columns of a patch and then to its rows. They match the weight transforms of winograd.py,
 * whose points are 0, ±1 for 2 outputs, and 0, ±1, ±2 for 4. */
#ifndef INTARSIA_CPU_WINOGRAD_H
#define INTARSIA_CPU_WINOGRAD_H

#include "vector/include/narrow_weights.h"

#define AT(i) v[(i) * step]
#define SCALED(factor, x, plus) vf_fma(vf_splat(factor), x, plus)

#define DEFINE_PATCH_2(type)                                                             \
  INLINE void type##_spread_2(type *v, int step) {                                       \
    const type a = AT(0), b = AT(1), c = AT(2), d = AT(3);                               \
    AT(0) = a - c, AT(1) = b + c, AT(2) = c - b, AT(3) = b - d;                          \
  }                                                                                      \
  INLINE void type##_gather_2(type *v, int step) {                                       \
    const type a = AT(0), b = AT(1), c = AT(2), d = AT(3);                               \
    AT(0) = type##_add(type##_add(a, b), c), AT(1) = type##_sub(type##_sub(b, c), d);    \
  }
DEFINE_PATCH_2(vf)
DEFINE_PATCH_2(vi)

INLINE void vf_spread_4(vf *v, int step) {
  const vf a = AT(0), b = AT(1), c = AT(2), d = AT(3), e = AT(4), f = AT(5);
  const vf even_1 = SCALED(-4, c, e), odd_1 = SCALED(-4, b, d), even_2 = e - c, odd_2 = d - b;
  AT(0) = SCALED(4, a - c, even_2);
  AT(1) = even_1 + odd_1, AT(2) = even_1 - odd_1;
  AT(3) = SCALED(2, odd_2, even_2), AT(4) = SCALED(-2, odd_2, even_2);
  AT(5) = SCALED(-4, odd_2, f - d);
}

INLINE void vf_gather_4(vf *v, int step) {
  const vf even_1 = AT(1) + AT(2), odd_1 = AT(1) - AT(2), even_2 = AT(3) + AT(4), odd_2 = AT(3) - AT(4);
  AT(0) = AT(0) + even_1 + even_2;
  AT(1) = SCALED(2, odd_2, odd_1);
  AT(2) = SCALED(4, even_2, even_1);
  AT(3) = SCALED(8, odd_2, odd_1 + AT(5));
}

/* Transforms filters, except for each plane's constant factor, which the kernel applies to that plane's sums. */
#define DEFINE_FILTER(type)                                                                  \
  INLINE void type##_filter(type *v, int step, int patch) {                                  \
    const type a = AT(0), b = AT(1), c = AT(2);                                              \
    AT(1) = a + c + b, AT(2) = a + c - b, AT(patch + 1) = c;                                 \
    if (patch == 4) {                                                                        \
      const vf even = SCALED(4, (vf)c, (vf)a);                                               \
      AT(3) = (type)SCALED(2, (vf)b, even), AT(4) = (type)SCALED(-2, (vf)b, even);           \
    }                                                                                        \
  }
DEFINE_FILTER(vf)
DEFINE_FILTER(v_shorts)

/* Defines `filters_NAME`, which transforms `steps` steps of a panel, of nine taps each, into planes `pitch` apart. */
#define DEFINE_FILTERS(name, type, load, weight_bytes)                                                               \
  INLINE void filters_##name(int patch, char *planes, inta_index pitch, const char *taps, inta_index steps,          \
                             int vectors) {                                                                          \
    const int size = patch + 2;                                                                                      \
    ROLLED for (; steps > 0; steps--, taps += 8 * vectors * (weight_bytes))                                          \
      ROLLED for (int vector = 0; vector < vectors; vector++, taps += (weight_bytes), planes += sizeof(type)) {      \
        type v[36];                                                                                                  \
        UNROLL for (int i = 0; i < 9; i++) v[i / 3 * size + i % 3] = (type)load(taps + i * vectors * (weight_bytes)); \
        UNROLL for (int column = 0; column < 3; column++) type##_filter(v + column, size, patch);                    \
        UNROLL for (int row = 0; row < size; row++) {                                                                \
          type##_filter(v + row * size, 1, patch);                                                                   \
          UNROLL for (int i = row * size; i < (row + 1) * size; i++)                                                 \
            store_int32((int32_t *)(planes + i * pitch), (vi)v[i], LANES);                                           \
        }                                                                                                            \
      }                                                                                                              \
  }
DEFINE_FILTERS(f32, vf, weights_f32, 4 * LANES)
DEFINE_FILTERS(f32_from_float16, vf, weights_of_float16, 2 * LANES)
DEFINE_FILTERS(f32_from_int8, vf, weights_of_int8, LANES)
DEFINE_FILTERS(i16, v_shorts, weights_whole, 4 * LANES)
DEFINE_FILTERS(i16_from_int8, v_shorts, weights_widened, 2 * LANES)

/* Locates a tile of up to four patches, and its sums. Planes are a pitch apart, and patches a stride. */
typedef struct {
  int rows;
  const char *patches;
  inta_index patch_pitch, patch_stride;
  char *sums;
  inta_index sum_pitch;
  const float *factors;
} patch_tile;

/* Defines `in_registers_NAME`, which transforms one vector of filters for 4×4 patches as it multiplies them, and adds
   to the tile's sums. It takes a line of six planes at a time. The first and last line need one row of the filter. */
#define DEFINE_IN_REGISTERS(name, load, weight_bytes)                                                               \
  INLINE void line_##name(patch_tile t, int line, int mixes, const char *taps, inta_index steps, uintptr_t ahead,   \
                          int pace) {                                                                               \
    const vf middle = vf_splat((line + 1) / 2 * (line % 2 ? 1 : -1)), last = middle * middle;                       \
    const char *x = t.patches + 6 * line * t.patch_pitch;                                                           \
    vf held[24] = {{0}};                                                                                            \
    taps += (line == 5) * 6 * (weight_bytes), ahead += (uintptr_t)(line * steps * pace);                            \
    ROLLED for (inta_index step = 0; step < steps; step++, taps += 9 * (weight_bytes), x += 4) {                    \
      vf v[6];                                                                                                      \
      UNROLL for (int i = 0; i < pace; i += 64) __builtin_prefetch((const void *)(ahead + step * pace + i), 0, 2);  \
      UNROLL for (int i = 0; i < 3; i++) {                                                                          \
        v[i] = load(taps + i * (weight_bytes));                                                                     \
        if (mixes) v[i] = vf_fma(middle, load(taps + (3 + i) * (weight_bytes)), v[i]);                              \
        if (mixes) v[i] = vf_fma(last, load(taps + (6 + i) * (weight_bytes)), v[i]);                                \
      }                                                                                                             \
      vf_filter(v, 1, 4);                                                                                           \
      UNROLL for (int i = 0; i < 6 * t.rows; i++) {                                                                 \
        held[i] = vf_fma(row_f32(x + i / t.rows * t.patch_pitch + i % t.rows * t.patch_stride), v[i / t.rows], held[i]); \
        KEEP(held[i]);                                                                                              \
      }                                                                                                             \
      __asm__("" : "+r"(x)); /* or each sum gets a pointer of its own to advance */                                 \
    }                                                                                                               \
    UNROLL for (int i = 0; i < 6 * t.rows; i++) {                                                                   \
      float *const sum = (float *)(t.sums + (6 * line + i / t.rows) * t.sum_pitch) + i % t.rows * LANES;            \
      store_float32(sum, SCALED(t.factors[6 * line + i / t.rows], held[i], load_float32(sum, LANES)), LANES);       \
    }                                                                                                               \
  }                                                                                                                 \
  INLINE void in_registers_##name(patch_tile t, const char *taps, inta_index steps, uintptr_t ahead, int pace) {    \
    ROLLED for (int line = 0; line < 6; line += 5) line_##name(t, line, 0, taps, steps, ahead, pace);               \
    ROLLED for (int line = 1; line < 5; line++) line_##name(t, line, 1, taps, steps, ahead, pace);                  \
  }
DEFINE_IN_REGISTERS(f32, weights_f32, 4 * LANES)
DEFINE_IN_REGISTERS(f32_from_float16, weights_of_float16, 2 * LANES)
DEFINE_IN_REGISTERS(f32_from_int8, weights_of_int8, LANES)

#undef AT
#undef SCALED

#endif
