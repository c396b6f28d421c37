/* Winograd's transforms along one axis, in place, on values `step` apart. Applied to the columns of a patch and then
   to its rows. They go with the weight transforms of winograd.py: points 0, ±1 for 2 outputs, and 0, ±1, ±2 for 4. */
#ifndef INTARSIA_CPU_WINOGRAD_H
#define INTARSIA_CPU_WINOGRAD_H

#include "vector/include/vector.h"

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

#undef AT
#undef SCALED

#endif
