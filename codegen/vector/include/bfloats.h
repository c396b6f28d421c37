/* Products of bfloat16, for `--precision bfloat16`. They are summed in float32. */
#ifndef INTARSIA_CPU_BFLOATS_H
#define INTARSIA_CPU_BFLOATS_H

#include "halves.h"
#include "multiply.h"

/* Adds to each lane the products of the two halves of `x` and `y`. */
INLINE vf vf_dot_bf16(vf sum, vi x, vi y) {
#if defined __clang__ && defined __AVX512BF16__ && LANES == 16
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
#else
  sum = vf_fma((vf)(x & -65536), (vf)(y & -65536), sum);
  return vf_fma(vf_from_bfloat(x), vf_from_bfloat(y), sum);
#endif
}

DEFINE_MULTIPLY(bf16, vf, vf_dot_bf16, row_word, 4, weights_whole, 4 * LANES)

#endif
