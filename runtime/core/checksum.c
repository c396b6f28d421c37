/* Computes XXH64 with seed 0, for sizes that are a multiple of 32 bytes, as an artifact's contents are. */
#include "model.h"

static const uint64_t P1 = 0x9E3779B185EBCA87, P2 = 0xC2B2AE3D27D4EB4F, P3 = 0x165667B19E3779F9,
                      P4 = 0x85EBCA77C2B2AE63;

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static uint64_t mix(uint64_t lane, uint64_t word) { return rotate(lane + word * P2, 31) * P1; }
static uint64_t merge(uint64_t hash, uint64_t lane) { return (hash ^ mix(0, lane)) * P1 + P4; }

uint64_t xxh64(const uint8_t *data, size_t size) {
  uint64_t a = P1 + P2, b = P2, c = 0, d = -P1;
  for (const uint64_t *word = (const void *)data, *end = word + size / 32 * 4; word < end; word += 4) {
    __builtin_prefetch(word + 256); /* The hardware's prefetcher stops at each page. */
    a = mix(a, word[0]);
    b = mix(b, word[1]);
    c = mix(c, word[2]);
    d = mix(d, word[3]);
  }
  uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
  hash = merge(merge(merge(merge(hash, a), b), c), d) + size;
  hash = (hash ^ hash >> 33) * P2;
  hash = (hash ^ hash >> 29) * P3;
  return hash ^ hash >> 32;
}
