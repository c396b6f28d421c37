/* Loads and stores of the first `count` lanes, which touch no other element. Part of vector.h. */

/* A part of a vector moves in pieces of 8, 4, 2 and 1 elements. With a constant count, no branch is left. */
#define COPY_PIECE(to, from, count, piece)                                                              \
  if ((piece) < LANES && (count) & (piece)) {                                                           \
    const inta_index start = (count) & (LANES - 2 * (piece));                                           \
    __builtin_memcpy((to) + start, (from) + start, ((piece) < LANES ? (piece) : 1) * sizeof *(to));     \
  }
#define COPY_LANES(to, from, count)                   \
  if ((count) >= LANES) {                             \
    __builtin_memcpy(to, from, LANES * sizeof *(to)); \
  } else if ((count) > 0) {                           \
    COPY_PIECE(to, from, count, 8)                    \
    COPY_PIECE(to, from, count, 4)                    \
    COPY_PIECE(to, from, count, 2)                    \
    COPY_PIECE(to, from, count, 1)                    \
  }

/* Each moves the first `count` lanes between memory and a variable that is a vector of such elements. */
#ifndef LOAD_LANES
#define LOAD_LANES(vector, from, count) COPY_LANES((__typeof__(vector[0]) *)&vector, from, count)
#define STORE_LANES(to, vector, count) COPY_LANES(to, (__typeof__(vector[0]) *)&vector, count)
#endif

#define DEFINE_LOAD(name, element, type)                                     \
  INLINE type load_##name(const element *from, inta_index count) {           \
    VECTOR(element, LANES) stored = {0};                                     \
    LOAD_LANES(stored, from, count)                                          \
    return __builtin_convertvector(stored, type);                            \
  }
#define DEFINE_STORE(name, element, type)                                                 \
  INLINE void store_##name(element *to, type value, inta_index count) {                   \
    const VECTOR(element, LANES) stored = __builtin_convertvector(value, VECTOR(element, LANES)); \
    STORE_LANES(to, stored, count)                                                        \
  }

#ifndef load_float32
DEFINE_LOAD(float32, float, vf)
#endif
DEFINE_LOAD(int64, int64_t, vi) /* It keeps the lower halves. */
DEFINE_LOAD(int32, int32_t, vi)
DEFINE_LOAD(int16, int16_t, vi)
DEFINE_LOAD(uint16, uint16_t, vi)
DEFINE_LOAD(int8, int8_t, vi)
DEFINE_LOAD(uint8, uint8_t, vi)

/* The values must fit the element type. */
DEFINE_STORE(float32, float, vf)
DEFINE_STORE(int64, int64_t, vi)
DEFINE_STORE(int32, int32_t, vi)
DEFINE_STORE(uint16, uint16_t, vi)
#ifndef store_int16
DEFINE_STORE(int16, int16_t, vi)
DEFINE_STORE(int8, int8_t, vi)
DEFINE_STORE(uint8, uint8_t, vi)
#endif

/* Sets `count` 32-bit words, in whole vectors: the memory after them must be spare. */
INLINE void fill_words(void *to, int32_t word, inta_index count) {
  vi words = vi_splat(word);
  KEEP(words); /* Otherwise the loop becomes a call to memset. */
  for (inta_index i = 0; i < count; i += LANES) __builtin_memcpy((int32_t *)to + i, &words, sizeof words);
}

/* Copies `count` bytes, and adds `addend` to each. */
INLINE void copy_bytes(void *to, const void *from, inta_index count, int addend) {
  inta_index done = 0;
#define COPY_BLOCK(size)                                                    \
  {                                                                         \
    VECTOR(uint8_t, size) block;                                            \
    __builtin_memcpy(&block, (const char *)from + done, size);              \
    block += (uint8_t)addend;                                               \
    __builtin_memcpy((char *)to + done, &block, size);                      \
    done += size;                                                           \
  }
  while (done + 32 <= count) {
    COPY_BLOCK(32)
    __asm__("" : "+r"(to)); /* Otherwise this becomes a call to memcpy. */
  }
  if (count & 16) COPY_BLOCK(16)
  if (count & 8) COPY_BLOCK(8)
  if (count & 4) COPY_BLOCK(4)
  if (count & 2) COPY_BLOCK(2)
  if (count & 1) COPY_BLOCK(1)
}

INLINE vi vi_lookup(const int32_t *table, vi index) {
  vi found = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) found[lane] = table[index[lane] & 255];
  return found;
}

#ifndef vi_lookup_bytes
INLINE vi vi_lookup_bytes(const uint8_t *table, vi index) {
  vi found = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) found[lane] = table[index[lane] & 255];
  return found;
}
#endif
