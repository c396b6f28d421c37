/* The functions that GPU kernels call, in C. A kernel takes only those that it reaches, and a language's own file
   (opencl.cl, builtins.wgsl) replaces any that the language has built in. */
#define INT8_MIN (-128)
#define INT8_MAX 127
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define INT64_MIN (-9223372036854775807L - 1)
#define INT64_MAX 9223372036854775807L
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295u
#define UINT64_MAX 18446744073709551615UL
#define INT64_C(number) number##L
#define UINT64_C(number) number##UL
#define INTA_INF inta_from_bits_f32(0x7f800000u)
#define INTA_NAN inta_from_bits_f32(0x7fc00000u)

#include "../../indices.h"
#include "../../loops/scalars.h"
/* This needs the two above. */
#include "../../loops/elementary.h"

static inline float inta_lane_f32(float4 v, inta_index lane) {
  return lane < 2 ? (lane == 0 ? v.x : v.y) : (lane == 2 ? v.z : v.w);
}

static inline uint32_t inta_lane_u32(uint4 v, inta_index lane) {
  return lane < 2 ? (lane == 0 ? v.x : v.y) : (lane == 2 ? v.z : v.w);
}

/* Adds the dot products of four signed bytes with each of four others. */
static inline uint4 inta_add_dots(uint32_t x, uint4 y, uint4 total) {
  return total + inta_uint4(inta_dot(x, y.x), inta_dot(x, y.y), inta_dot(x, y.z), inta_dot(x, y.w));
}

/* These two round as inta_rescale_single and inta_rescale_double do, and saturate. They need no 64-bit type. */
static inline int32_t inta_scale_single(int32_t x, int32_t multiplier, int32_t shift) {
  const int32_t top = inta_multiply_high(x, multiplier);
  if (shift > 32) return (top + (1 << (shift - 33))) >> (shift - 32);
  const uint32_t bottom = (uint32_t)x * (uint32_t)multiplier, low = bottom + (1u << (shift - 1));
  const int32_t high = top + (low < bottom), excess = high >> (shift - 1);
  if (shift == 32) return high;
  if (excess != 0 && excess != -1) return high < 0 ? INT32_MIN : INT32_MAX;
  return (int32_t)((uint32_t)high << (32 - shift) | low >> shift);
}

static inline int32_t inta_scale_double(int32_t x, int32_t multiplier, int32_t shift) {
  const int32_t first = inta_scale_single(x, multiplier, shift < 31 ? shift : 31), rest = shift < 31 ? 0 : shift - 31;
  const uint32_t mask = (1u << rest) - 1;
  return (first >> rest) + (((uint32_t)first & mask) > (mask >> 1) + (first < 0));
}

/* Divides with correct rounding. A GPU's own division may be 2.5 ULP off, which would change quantized values. */
static inline float inta_quotient(float x, float y) {
  const uint32_t a = inta_bits_f32(x), b = inta_bits_f32(y), divisor = (b & 0x7fffffu) | 0x800000u;
  const uint32_t dividend = (a & 0x7fffffu) | 0x800000u, is_less = dividend < divisor;
  const uint32_t above = a >> 23 & 255, below = b >> 23 & 255, exponent = above + 126 - below - is_less;
  if (above - 1 > 253 || below - 1 > 253 || exponent > 252) return x / y;
  uint32_t quotient = 1, rest = (dividend << is_less) - divisor;
  for (int32_t digit = 0; digit < 3; digit++) {
    quotient = quotient << 8 | (rest << 8) / divisor;
    rest = (rest << 8) % divisor;
  }
  return inta_from_bits_f32(((a ^ b) & 0x80000000u) | ((exponent << 23) + ((quotient + 1) >> 1)));
}
