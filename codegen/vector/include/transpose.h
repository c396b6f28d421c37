/* Transposes a square of LANES vectors in registers. */
#ifndef INTARSIA_CPU_TRANSPOSE_H
#define INTARSIA_CPU_TRANSPOSE_H

#include "vector.h"

/* Interleaves the first or the second halves of `x` and `y`, within each run of `run` lanes. `unit` lanes move
 * together. */
INLINE vi vi_interleave(vi x, vi y, int half, int run, int unit) {
  vi both = x;
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const int turn = lane % run / unit, from = lane - lane % run + half * run / 2 + turn / 2 * unit + lane % unit;
    both[lane] = turn % 2 ? y[from] : x[from];
  }
  KEEP(both); /* The compiler would merge the rounds into slower shuffles. */
  return both;
}

/* Transposes `count` vectors that lie `step` apart, as a square of `count` units in each run of lanes. */
INLINE void vi_transpose_units(vi *rows, int count, int step, int unit) {
  UNROLL for (int round = 1; round < count; round *= 2) {
    vi mixed[4];
    UNROLL for (int i = 0; i < count; i++)
      mixed[i] = vi_interleave(rows[i / 2 * step], rows[(i + count) / 2 * step], i % 2, count * unit, unit);
    UNROLL for (int i = 0; i < count; i++) rows[i * step] = mixed[i];
  }
}

/* Transposes 4x4 blocks first and then exchanges them, since shuffles within 128 bits are cheapest. */
INLINE void vi_transpose(vi *rows) {
  UNROLL for (int i = 0; i < LANES; i += 4) vi_transpose_units(rows + i, 4, 1, 1);
  UNROLL for (int i = 0; i < 4; i++) vi_transpose_units(rows + i, LANES / 4, 4, 4);
}

#endif
