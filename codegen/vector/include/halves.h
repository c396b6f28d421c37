/* Conversions between floats and 16-bit floats, whose bits lie in the low half of each lane. Narrowing rounds to even. */
#ifndef INTARSIA_CPU_HALVES_H
#define INTARSIA_CPU_HALVES_H

#include "vector.h"

#if defined __clang__ && (defined __F16C__ || defined __aarch64__)

typedef VECTOR(uint16_t, LANES) v_half_bits;
typedef VECTOR(_Float16, LANES) v_half_floats;

INLINE vf vf_from_half(vi bits) {
  return __builtin_convertvector((v_half_floats)__builtin_convertvector(bits, v_half_bits), vf);
}

INLINE vi vi_to_half(vf x) { return __builtin_convertvector((v_half_bits)__builtin_convertvector(x, v_half_floats), vi); }

#else

INLINE vf vf_from_half(vi bits) {
  const vi size = bits & 0x7fff, normal = (size << 13) + 0x38000000 + ((size >= 0x7c00) & 0x38000000);
  return (vf)(vi_shift_left(bits & 0x8000, 16) | vi_select(size < 0x400, (vi)(vf_of(size) * 0x1p-24f), normal));
}

INLINE vi vi_to_half(vf x) {
  const vi size = (vi)x & INT32_MAX, normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  const vi subnormal = (vi)(vf_abs(x) + 0.5f) - 0x3f000000; /* The last place of that sum is 2^-24. */
  const vi large = 0x7c00 | ((size > 0x7f800000) & 0x200);
  return ((vi)x >> 16 & 0x8000) | vi_select(size >= 0x47800000, large, vi_select(size < 0x38800000, subnormal, normal));
}

#endif

INLINE vf vf_from_bfloat(vi bits) { return (vf)vi_shift_left(bits, 16); }

INLINE vi vi_to_bfloat(vf x) {
#if defined __clang__ && defined __AVX512BF16__ && LANES == 16
  v_half_bits narrow;
  __asm__("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(x));
  return __builtin_convertvector(narrow, vi);
#else
  return vi_select(x == x, (vi)(((vu)x + 0x7fff + ((vu)x >> 16 & 1)) >> 16), vi_splat(0x7fc0));
#endif
}

#endif
