/* Replaces the functions that elementary.h works out in doubles. WGSL has no doubles, and promises little of its own
   functions: its sine may be off by 2^-11, and is undefined past pi. */

/* Gives 32 bits of 2/pi. Bit 32 is the first after the point. */
static inline uint32_t inta_bits_of_two_over_pi(uint32_t first) {
  const uint32_t words[] = {0,           0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
                            0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu};
  const uint32_t word = first / 32, skipped = first % 32;
  return words[word] << skipped | words[word + 1] >> 1 >> (31 - skipped);
}

/* Gives the sine of |x| plus some quarter turns. The whole turns are taken out in integers, after Payne and Hanek. */
static inline float inta_turned_sine(float x, uint32_t quarters) {
  const uint32_t bits = inta_bits_f32(x), exponent = bits >> 23 & 255;
  if (exponent == 255) return INTA_NAN;
  float r = inta_abs_f32(x);
  if (r > 0.785f) {
    const uint64_t digits = (bits & 0x7fffffu) | 0x800000u;
    const uint64_t turns = (digits * inta_bits_of_two_over_pi(exponent - 120) << 32) +
                           digits * inta_bits_of_two_over_pi(exponent - 88) +
                           (digits * inta_bits_of_two_over_pi(exponent - 56) >> 32);
    quarters += (uint32_t)((turns + (1UL << 61)) >> 62);
    r = (float)(int64_t)(turns << 2) * 0x1.921fb6p-64f;
  }
  const float z = r * r;
  const float sine = r + r * z * (-1.f / 6 + z * (1.f / 120 + z * (-1.f / 5040 + z * (1.f / 362880))));
  const float cosine = 1 + z * (-0.5f + z * (1.f / 24 + z * (-1.f / 720 + z * (1.f / 40320 - z * (1.f / 3628800)))));
  const float result = quarters & 1 ? cosine : sine;
  return quarters & 2 ? -result : result;
}

static inline float inta_sin_f32(float x) { return inta_turned_sine(x, inta_bits_f32(x) >> 31 << 1); }

static inline float inta_cos_f32(float x) { return inta_turned_sine(x, 1); }

/* The argument is brought under tan(pi/8), where the series converges quickly. */
static inline float inta_atan_f32(float x) {
  const float size = inta_abs_f32(x);
  const float base = size > 2.4142137f ? 1.5707964f : size > 0.41421357f ? 0.7853982f : 0;
  const float r = size > 2.4142137f ? -1 / size : size > 0.41421357f ? (size - 1) / (size + 1) : size, z = r * r;
  const float tail = 1.f / 9 - z * (1.f / 11 - z * (1.f / 13 - z * (1.f / 15 - z * (1.f / 17))));
  return inta_copysign_f32(base + (r - r * z * (1.f / 3 - z * (1.f / 5 - z * (1.f / 7 - z * tail)))), x);
}

static inline float inta_pow_f32(float x, float y) {
  if (y == 2) return x * x;
  const float size = inta_abs_f32(x);
  const int is_whole = inta_trunc_f32(y) == y, is_odd = is_whole && inta_trunc_f32(y / 2) != y / 2;
  if (y == 0 || x == 1 || (x == -1 && inta_abs_f32(y) == INTA_INF)) return 1;
  if (x != x || y != y || (x < 0 && size < INTA_INF && !is_whole)) return INTA_NAN;
  const float power = inta_exp_f32(y * inta_log_f32(size));
  return is_odd ? inta_copysign_f32(power, x) : power;
}

/* Long division of the significands makes the remainder exact. */
static inline float inta_rem_f32(float x, float y) {
  const uint32_t a = inta_bits_f32(x) & 0x7fffffffu, b = inta_bits_f32(y) & 0x7fffffffu;
  if (a >= 0x7f800000u || b > 0x7f800000u || b == 0) return INTA_NAN;
  if (a < b) return x;
  const uint32_t top = inta_max_u32(a >> 23, 1), divisor = b - ((inta_max_u32(b >> 23, 1) - 1) << 23);
  uint32_t exponent = top, rest = (a - ((top - 1) << 23)) % divisor;
  for (; exponent > inta_max_u32(b >> 23, 1); exponent--) rest = (rest << 1) % divisor;
  for (; rest < 0x800000u && exponent > 1; exponent--) rest <<= 1;
  return inta_copysign_f32(inta_from_bits_f32(((exponent - 1) << 23) + rest), x);
}
