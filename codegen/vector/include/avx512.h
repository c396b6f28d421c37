/* AVX-512 with BW, and VNNI where there is that. Part of vector.h. */

#define KEEP(vector) __asm__("" : "+v"(vector))
#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor

/* Each gives its second operand if either is NaN. The 4 stands for the current rounding mode. */
#define vf_at_least(x, low) __builtin_ia32_maxps512(low, x, 4)
#define vf_at_most(x, high) __builtin_ia32_minps512(high, x, 4)

/* A partial vector is moved under a mask, unless its constant length allows one plain load or store. */
#ifdef __AVX512VL__
typedef VECTOR(char, LANES) v_narrow_bytes;
typedef VECTOR(short, LANES) v_narrow_shorts;

INLINE uint16_t first_lanes(inta_index count) { return count >= LANES ? 0xffff : count > 0 ? (1u << count) - 1 : 0; }

INLINE void load_masked(void *vector, const void *from, uint16_t mask, int size) {
  if (size == 1) *(v_narrow_bytes *)vector = __builtin_ia32_loaddquqi128_mask(from, (v_narrow_bytes){0}, mask);
  if (size == 2) *(v_narrow_shorts *)vector = __builtin_ia32_loaddquhi256_mask(from, (v_narrow_shorts){0}, mask);
  if (size == 4) *(vi *)vector = __builtin_ia32_loaddqusi512_mask(from, (vi){0}, mask);
}

INLINE void store_masked(void *to, const void *vector, uint16_t mask, int size) {
  if (size == 1) __builtin_ia32_storedquqi128_mask(to, *(const v_narrow_bytes *)vector, mask);
  if (size == 2) __builtin_ia32_storedquhi256_mask(to, *(const v_narrow_shorts *)vector, mask);
  if (size == 4) __builtin_ia32_storedqusi512_mask(to, *(const vi *)vector, mask);
}

#define NEEDS_MASK(count) (!__builtin_constant_p(count) || ((count) < LANES && (count) & ((count) - 1)))
#define LOAD_LANES(vector, from, count)                                                                          \
  if (NEEDS_MASK(count) && sizeof *(from) <= 4) load_masked(&vector, from, first_lanes(count), sizeof *(from)); \
  else COPY_LANES((__typeof__(vector[0]) *)&vector, from, count)
#define STORE_LANES(to, vector, count)                                                                     \
  if (NEEDS_MASK(count) && sizeof *(to) <= 4) store_masked(to, &vector, first_lanes(count), sizeof *(to)); \
  else COPY_LANES(to, (__typeof__(vector[0]) *)&vector, count)
#endif

#define vi_gather(words, offsets, count) \
  __builtin_ia32_gathersiv16si((vi){0}, words, offsets, (count) >= LANES ? 0xffff : (1 << (count)) - 1, 4)

#define vi_mul_high vi_mul_high
INLINE vi vi_mul_high(vi x, vi y) {
  const vi odd_x = __builtin_shufflevector(x, x, 1, 1, 3, 3, 5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15);
  const vi odd_y = __builtin_shufflevector(y, y, 1, 1, 3, 3, 5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15);
  const vi even = (vi)__builtin_ia32_pmuldq512(x, y), odd = (vi)__builtin_ia32_pmuldq512(odd_x, odd_y);
  return __builtin_shufflevector(even, odd, 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31);
}

/* Interleaves the low or high bytes or shorts of each 128 bits, as `vpunpckKIND` does. */
#define vi_unpack(kind, x, y)                                                     \
  __extension__({                                                                 \
    vi unpacked;                                                                  \
    __asm__("vpunpck" #kind " %2, %1, %0" : "=v"(unpacked) : "v"(x), "v"(y));     \
    unpacked;                                                                     \
  })

/* Packs and unpacks work within 128 bits. `vi_dealt` permutes lanes before one, and `vi_collected` after. */
INLINE vi vi_dealt(vi x) { return __builtin_shufflevector(x, x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15); }
INLINE vi vi_collected(vi x) { return __builtin_shufflevector(x, x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15); }
#define pack_words __builtin_ia32_packssdw512
#define pack_signed __builtin_ia32_packsswb512
#define pack_unsigned __builtin_ia32_packuswb512

/* A table of 256 bytes fits four registers, and two permutes find the word that holds each byte. */
#define vi_lookup_bytes vi_lookup_bytes
INLINE vi vi_lookup_bytes(const uint8_t *table, vi index) {
  vi words[4];
  __builtin_memcpy(words, table, sizeof words);
  const vi low = __builtin_ia32_vpermi2vard512(words[0], index >> 2, words[1]);
  const vi high = __builtin_ia32_vpermi2vard512(words[2], index >> 2, words[3]), is_high = (index & 128) != 0;
  return (vi)((vu)((is_high & high) | (~is_high & low)) >> ((vu)index << 3 & 24)) & 255;
}

typedef VECTOR(char, 64) v_chars;
#define pair_products(x, y) __builtin_ia32_pmaddubsw512((v_chars)(x), (v_chars)(y))

#ifdef __AVX512VNNI__
#define vi_dot_u8_dot vi_dot_u8_dot
INLINE vi vi_dot_u8_dot(vi sum, vi x, vi y) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
}
#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
}
#else
#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_ia32_pmaddwd512((v_shorts)(x), (v_shorts)(y)))
#endif
