/* AVX2 with FMA. Part of vector.h. */

/* This is volatile, or the compiler hoists loads and spills an accumulator. The processor reorders them anyway. */
#define KEEP(vector) __asm__ volatile("" : "+x"(vector))
#define vf_select_by_sign(sign, x, y) __builtin_ia32_blendvps256(y, x, sign)
#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor

/* Each gives its second operand if either is NaN. */
#define vf_at_least(x, low) __builtin_ia32_maxps256(low, x)
#define vf_at_most(x, high) __builtin_ia32_minps256(high, x)

#define vi_bits(mask) __builtin_ia32_movmskps256((vf)(mask))

#define vi_mul_high vi_mul_high
INLINE vi vi_mul_high(vi x, vi y) {
  const vi odd_x = __builtin_shufflevector(x, x, 1, 1, 3, 3, 5, 5, 7, 7);
  const vi odd_y = __builtin_shufflevector(y, y, 1, 1, 3, 3, 5, 5, 7, 7);
  const vi even = (vi)__builtin_ia32_pmuldq256(x, y), odd = (vi)__builtin_ia32_pmuldq256(odd_x, odd_y);
  return __builtin_shufflevector(even, odd, 1, 9, 3, 11, 5, 13, 7, 15);
}

/* Interleaves the low or high bytes or shorts of each 128 bits, as `vpunpckKIND` does. */
#define vi_unpack(kind, x, y)                                                     \
  __extension__({                                                                 \
    vi unpacked;                                                                  \
    __asm__("vpunpck" #kind " %2, %1, %0" : "=x"(unpacked) : "x"(x), "x"(y));     \
    unpacked;                                                                     \
  })

/* Packs and unpacks work within 128 bits. `vi_dealt` permutes lanes before one, and `vi_collected` after. */
INLINE vi vi_dealt(vi x) { return __builtin_shufflevector(x, x, 0, 2, 4, 6, 1, 3, 5, 7); }
INLINE vi vi_collected(vi x) { return __builtin_shufflevector(x, x, 0, 4, 1, 5, 2, 6, 3, 7); }
#define pack_words __builtin_ia32_packssdw256
#define pack_signed __builtin_ia32_packsswb256
#define pack_unsigned __builtin_ia32_packuswb256

#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_ia32_pmaddwd256((v_shorts)(x), (v_shorts)(y)))

typedef VECTOR(char, 32) v_chars;
#define pair_products(x, y) __builtin_ia32_pmaddubsw256((v_chars)(x), (v_chars)(y))

#ifdef __AVXVNNI__
#define vi_dot_u8_dot vi_dot_u8_dot
INLINE vi vi_dot_u8_dot(vi sum, vi x, vi y) {
  __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(y));
  return sum;
}
#endif

#define load_float32 load_float32
INLINE vf load_float32(const float *from, inta_index count) {
  vf whole;
  if (!__builtin_constant_p(count) || count < LANES)
    return __builtin_ia32_maskloadps256((const vf *)from, (vi){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
  __builtin_memcpy(&whole, from, sizeof whole);
  return whole;
}

typedef VECTOR(int16_t, 8) v_half_shorts;
INLINE v_half_shorts narrowed(vi x) {
  return __builtin_ia32_packssdw128(__builtin_shufflevector(x, x, 0, 1, 2, 3), __builtin_shufflevector(x, x, 4, 5, 6, 7));
}
#define STORE_NARROW(element, to, packed, count)      \
  do {                                                \
    const __typeof__(packed) stored = packed;         \
    COPY_LANES(to, (const element *)&stored, count)   \
  } while (0)
#define store_int16(to, x, count) STORE_NARROW(int16_t, to, narrowed(x), count)
#define store_int8(to, x, count) STORE_NARROW(int8_t, to, __builtin_ia32_packsswb128(narrowed(x), narrowed(x)), count)
#define store_uint8(to, x, count) STORE_NARROW(uint8_t, to, __builtin_ia32_packuswb128(narrowed(x), narrowed(x)), count)
