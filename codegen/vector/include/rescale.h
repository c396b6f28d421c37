/* nn.rescale in 64-bit lanes, for the factors and ranges that 32 bits cannot hold. */
#ifndef INTARSIA_CPU_RESCALE_H
#define INTARSIA_CPU_RESCALE_H

#include "vector.h"

INLINE vi vi_rescale(vi x, vi zero, vi multiplier, vi shift, vi new_zero, int twice) {
  vi result = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const int all = shift[lane] > 0 ? shift[lane] & 63 : 1, first = twice && all > 31 ? 31 : all, rest = all - first;
    const int64_t once = (((int64_t)x[lane] - zero[lane]) * multiplier[lane] + (INT64_C(1) << (first - 1))) >> first;
    const int64_t whole = (rest ? (once + (INT64_C(1) << (rest - 1)) - (once < 0)) >> rest : once) + new_zero[lane];
    result[lane] = whole < INT32_MIN ? INT32_MIN : whole > INT32_MAX ? INT32_MAX : (int32_t)whole;
  }
  return result;
}

#endif
