/* Narrows up to four vectors and stores them together, which takes fewer instructions than one by one. */
#ifndef INTARSIA_CPU_STORES_H
#define INTARSIA_CPU_STORES_H

#include "vector.h"

#if LANES > 4

/* Saturates the lanes of `count` vectors to bytes, and stores them plus `addend`, which wraps around. */
INLINE void store_packed(void *to, const vi *parts, int count, int addend, int is_signed) {
  typedef VECTOR(uint8_t, 4 * LANES) v_octets;
  v_octets stored = {0};
#ifdef pack_words
  const v_shorts left = pack_words(parts[0], parts[count > 1]);
  const v_shorts right = count > 2 ? pack_words(parts[2], parts[count - 1]) : left;
  stored = (v_octets)vi_collected(is_signed ? (vi)pack_signed(left, right) : (vi)pack_unsigned(left, right));
#else
  for (int i = 0, low = is_signed ? INT8_MIN : 0; i < count * LANES; i++)
    stored[i] = (uint8_t)vi_min(vi_max(parts[i / LANES], vi_splat(low)), vi_splat(low + 255))[i % LANES];
#endif
  stored += (uint8_t)addend;
  if (count == 1) __builtin_memcpy(to, &stored, LANES);
  if (count == 2) __builtin_memcpy(to, &stored, 2 * LANES);
  if (count == 3) __builtin_memcpy(to, &stored, 3 * LANES);
  if (count == 4) __builtin_memcpy(to, &stored, 4 * LANES);
}
#define store_saturated_as_bytes(...) store_packed(__VA_ARGS__, 1)
#define store_unsigned_as_bytes(...) store_packed(__VA_ARGS__, 0)

#else

#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14

/* Packs the lanes of `x` and then of `y` into half the bits, with saturation. */
#ifndef narrowed_words
INLINE v_shorts narrowed_words(vi x, vi y) {
  const vi low = vi_splat(INT16_MIN), high = vi_splat(INT16_MAX);
  x = vi_min(vi_max(x, low), high), y = vi_min(vi_max(y, low), high);
  return __builtin_shufflevector((v_shorts)x, (v_shorts)y, EVERY_OTHER(0));
}
#endif

INLINE v_shorts within_int8(v_shorts x) {
  return __builtin_elementwise_min(__builtin_elementwise_max(x, INT8_MIN + (v_shorts){0}), INT8_MAX + (v_shorts){0});
}

#ifndef narrowed_shorts
INLINE v_bytes narrowed_shorts(v_shorts x, v_shorts y) {
  return __builtin_shufflevector((v_bytes)within_int8(x), (v_bytes)within_int8(y), EVERY_OTHER(0), EVERY_OTHER(16));
}
#endif

INLINE void store_bytes_plus(void *to, v_bytes bytes, int count, int addend) {
  typedef VECTOR(uint8_t, 16) v_octets;
  const v_octets stored = (v_octets)bytes + (uint8_t)addend;
  if (count == 1) __builtin_memcpy(to, &stored, 4);
  if (count == 2) __builtin_memcpy(to, &stored, 8);
  if (count == 3) __builtin_memcpy(to, &stored, 12);
  if (count == 4) __builtin_memcpy(to, &stored, 16);
}

/* Each of these takes an int8 from every lane of `count` vectors, and stores it plus `addend`, which wraps around. */

INLINE void store_top_as_bytes(void *to, const vi *parts, int count, int addend) {
  const v_shorts left = __builtin_shufflevector((v_shorts)parts[0], (v_shorts)parts[count > 1], EVERY_OTHER(1));
  const v_shorts right =
      count > 2 ? __builtin_shufflevector((v_shorts)parts[2], (v_shorts)parts[count - 1], EVERY_OTHER(1)) : left;
  v_bytes bytes = __builtin_shufflevector((v_bytes)left, (v_bytes)right, EVERY_OTHER(1), EVERY_OTHER(17));
  if (count == 2) KEEP(bytes); /* Otherwise the shuffle is split in two, which is slower. */
  store_bytes_plus(to, bytes, count, addend);
}

INLINE void store_saturated_as_bytes(void *to, const vi *parts, int count, int addend) {
  const v_shorts left = narrowed_words(parts[0], parts[count > 1]);
  const v_shorts right = count > 2 ? narrowed_words(parts[2], parts[count - 1]) : left;
  store_bytes_plus(to, narrowed_shorts(left, right), count, addend);
}

INLINE void store_saturated_as_shorts(int16_t *to, const vi *parts, int count, int addend) {
  UNROLL for (int i = 0; i < count; i += 2) {
    const v_shorts stored = within_int8(narrowed_words(parts[i], parts[i + (i + 1 < count)])) + (int16_t)addend;
    store_bytes_plus(to + i * LANES, (v_bytes)stored, i + 1 < count ? 4 : 2, 0);
  }
}

#endif
#endif
