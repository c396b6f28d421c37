/* Float32 products whose weights are stored in a narrower type that holds them exactly. */
#ifndef INTARSIA_CPU_NARROW_WEIGHTS_H
#define INTARSIA_CPU_NARROW_WEIGHTS_H

#include "depthwise.h"
#include "halves.h"

INLINE vf weights_of_float16(const char *from) { return vf_from_half(load_uint16((const uint16_t *)from, LANES)); }
INLINE vf weights_of_int8(const char *from) { return vf_of(load_int8((const int8_t *)from, LANES)); }

#define DEFINE_NARROW(stored, size)                                                             \
  DEFINE_MULTIPLY(f32_from_##stored, vf, vf_dot, row_f32, 4, weights_of_##stored, (size) * LANES) \
  DEFINE_NARROW_DEPTHWISE(f32_from_##stored, vf, vf_dot, weights_f32, weights_of_##stored, (size) * LANES)
DEFINE_NARROW(float16, 2)
DEFINE_NARROW(int8, 1)

#endif
