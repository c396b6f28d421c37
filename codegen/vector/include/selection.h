/* Checks the indices of a gather, and ranks the elements of a top-k. */
#ifndef INTARSIA_CPU_SELECTION_H
#define INTARSIA_CPU_SELECTION_H

#include "vector.h"

/* An index too large for a lane saturates, so that it stays out of range. */
INLINE int32_t saturated_index(int64_t index) { return index < INT32_MIN ? INT32_MIN : index > INT32_MAX ? INT32_MAX : (int32_t)index; }

/* Counts negative indices from the end. Those that are out of range become negative. */
INLINE vi vi_wrap_indices(vi indices, int32_t size) { return (indices + ((indices < 0) & size)) | (indices >= size); }

/* Reads a 32-bit word for each of the first `count` lanes. */
#ifndef vi_gather
INLINE vi vi_gather(const void *words, vi offsets, inta_index count) {
  vi found = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++)
    if (lane < count) found[lane] = ((const int32_t *)words)[offsets[lane]];
  return found;
}
#endif

/* Gives integers in the order of the floats. The two zeros are equal, and NaN is the largest of all. */
INLINE vi vi_rank(vf x) {
  const vi bits = (vi)(x + 0.0f);
  return vi_select(x != x, vi_splat(INT32_MAX), bits ^ (bits >> 31 & INT32_MAX));
}

/* The best elements so far, in a heap with the worst at its root. A key is an element's rank and then its inverted
   index, so that the earlier of two equal elements wins. `keys` has room for one more than `size`. */
typedef struct {
  int64_t *keys;
  inta_index size;
} ranking;

INLINE void ranking_clear(ranking best) {
  ROLLED for (inta_index i = 0; i < best.size; i++) *(volatile int64_t *)&best.keys[i] = INT64_MIN; /* not a memset */
  best.keys[best.size] = INT64_MAX;
}

static __attribute__((noinline, unused)) void ranking_replace_worst(int64_t *keys, inta_index size, int64_t key) {
  inta_index hole = 0;
  for (inta_index child; (child = 2 * hole + 1) < size; hole = child) {
    child += keys[child + 1] < keys[child];
    if (keys[child] >= key) break;
    keys[hole] = keys[child];
  }
  keys[hole] = key;
}

/* Offers the first `count` lanes, whose indices begin at `start`. Most vectors hold nothing good enough to keep. */
INLINE void ranking_offer(ranking best, vi ranks, inta_index start, inta_index count) {
  if (start >= best.size && !vi_any(ranks > (int32_t)(best.keys[0] >> 32))) return;
  ROLLED for (inta_index lane = 0; lane < count; lane++) {
    const int64_t key = ranks[lane] * (INT64_C(1) << 32) + ~(uint32_t)(start + lane);
    if (key > best.keys[0]) ranking_replace_worst(best.keys, best.size, key);
  }
}

/* Empties the heap into `indices`, best first. */
INLINE void ranking_sort(ranking best, int64_t *indices) {
  ROLLED for (inta_index last = best.size - 1; last >= 0; last--) {
    const int64_t key = best.keys[last];
    indices[last] = ~(uint32_t)best.keys[0];
    best.keys[last] = INT64_MAX;
    ranking_replace_worst(best.keys, last, key);
  }
}

#endif
