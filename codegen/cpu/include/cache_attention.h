/* Attention that reads keys and values in place from a cache, row by row, as float32 or float16.
 * With few queries, as in decoding, memory is the limit. The lanes then run along each row, and threads split the
 * rows. With many queries, arithmetic is the limit. Each query then takes a lane, and a row's elements are
 * broadcast. */
#ifndef INTARSIA_CPU_CACHE_ATTENTION_H
#define INTARSIA_CPU_CACHE_ATTENTION_H

#include "vector/include/halves.h"
#include "vector/include/math.h"

/* dialects/cpu/cache.py sizes the scratch by the same numbers. */
enum { QUERY_VECTORS = 3, QUERY_BLOCK = QUERY_VECTORS * LANES, KEY_BLOCK = 32, MOST_PARTIALS = 32 };
enum { MOST_TILE_ROWS = 8, MOST_TILE_HEADS = 4, MOST_TILE_VECTORS = 4, LEAST_PART_ROWS = 32, PREFETCH_BYTES = 8192 };
#define LEAST_FLOAT (-0x1.fffffep127f)

/* The parameters that are constants when a kernel is compiled. */
typedef struct {
  int groups, group_size, depth, width;
  int halves, causal, window, masked;
  float scale, softcap;
  int few_queries; /* Up to this many queries in a group use `attend_few`. */
  int tile_rows, tile_heads, tile_vectors;
} attention_form;

/* The run-time arguments, which all tasks of a call share. */
typedef struct {
  const float *query;
  const char *keys, *values;
  const int64_t *filled;
  const float *mask;
  float *result;
  inta_index batch, count, rows, filled_step;
  inta_index mask_steps[4];
  float *partials;
  inta_index parts;
} attention_call;

#if LANES == 16
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30
#elif LANES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#else
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#endif
INLINE vf vf_evens(vf x, vf y) { return __builtin_shufflevector(x, y, EVERY_OTHER(0)); }
INLINE vf vf_odds(vf x, vf y) { return __builtin_shufflevector(x, y, EVERY_OTHER(1)); }
INLINE vf vf_pair_sums(vf x, vf y) { return vf_evens(x, y) + vf_odds(x, y); }

INLINE void transpose_square(vf square[LANES]) {
  UNROLL for (int stage = 1; stage < LANES; stage *= 2) {
    vf next[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      next[i] = vf_evens(square[2 * i], square[2 * i + 1]);
      next[LANES / 2 + i] = vf_odds(square[2 * i], square[2 * i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i++) square[i] = next[i];
  }
}

INLINE inta_index whole_vectors(inta_index floats) { return (floats + LANES - 1) & -LANES; }
INLINE inta_index row_bytes(const attention_form *f, int columns) { return columns * (f->halves ? 2 : 4); }

/* Loads the vector of a row that starts at `column`, with zeros past the row's end. */
INLINE vf load_cached(const attention_form *f, const char *row, int column, int columns) {
  if (f->halves) return vf_from_half(load_uint16((const uint16_t *)row + column, columns - column));
  return load_float32((const float *)row + column, inta_min(columns - column, LANES));
}

INLINE const char *rows_of(const attention_form *f, const attention_call *c, const char *cache, int columns,
                           inta_index batch, inta_index group) {
  return cache + (batch * f->groups + group) * c->rows * row_bytes(f, columns);
}

/* Returns a query's index among all those of a call, which is also the index of its result. */
INLINE inta_index query_number(const attention_form *f, const attention_call *c, inta_index batch, inta_index token,
                               inta_index head) {
  return (batch * c->count + token) * f->groups * f->group_size + head;
}

/* Returns the end of the rows that a token attends to. They begin at `first_seen` of that. */
INLINE inta_index stop_seen(const attention_form *f, const attention_call *c, inta_index batch, inta_index token) {
  const int64_t given = c->filled[batch * c->filled_step];
  const inta_index filled = given < 0 ? 0 : given > c->rows ? c->rows : (inta_index)given;
  return f->causal ? inta_max(filled - c->count + token + 1, 0) : filled;
}
INLINE inta_index first_seen(const attention_form *f, inta_index stop) {
  return f->window ? inta_max(stop - f->window, 0) : 0;
}

INLINE vf load_mask(const attention_call *c, inta_index batch, inta_index head, inta_index token, inta_index row,
                    inta_index stop) {
  const inta_index *steps = c->mask_steps;
  const float *line = c->mask + batch * steps[0] + head * steps[1] + token * steps[2];
  return steps[3] ? load_float32(line + row, inta_min(stop - row, LANES)) : vf_splat(*line);
}

INLINE vf capped(const attention_form *f, vf score) {
  return f->softcap != 0 ? f->softcap * vf_tanh(score * (1 / f->softcap)) : score;
}

INLINE vf normalized(vf mixed, vf total) { return vf_select(total == 0, (vf){0}, mixed / total); }

#include "few_queries.h"
#include "many_queries.h"

INLINE int has_few_queries(const attention_form *f, const attention_call *c) {
  return c->count * f->group_size <= f->few_queries;
}

/* Runs a range of the tasks that `attend` launches. */
INLINE void attention_tasks(const attention_form *f, const attention_call *c, inta_index first, inta_index last,
                            void *scratch, int may_be_many) {
  for (inta_index task = first; task < last; task++)
    if (may_be_many && !has_few_queries(f, c))
      attend_many(f, c, task, scratch);
    else
      attend_few(f, c, task, scratch);
}

/* How the work divides depends on how far the cache is filled, so the kernel launches its own tasks.
   It does not depend on the number of threads, and so neither does the result. */
INLINE void attend(const attention_form *f, attention_call *c, inta_frame *frame, inta_kernel *tasks, void *scratch) {
  void *const operands[] = {c};
  const inta_index heads = c->batch * f->groups;
  if (!has_few_queries(f, c)) {
    frame->launch(frame, tasks, operands, (int32_t)(heads * query_blocks(f, c)), scratch);
    return;
  }
  const inta_index units = heads * c->count, stop = units ? stop_seen(f, c, 0, c->count - 1) : 0;
  const inta_index rows = stop - first_seen(f, stop);
  if (rows < LEAST_PART_ROWS && c->batch == 1) {
    c->parts = 1;
    tasks(frame, operands, 0, (int32_t)units, scratch);
    return;
  }
  c->parts = rows < 8 * LEAST_PART_ROWS ? 2 : 4;
  while (c->parts > 1 && units * c->parts > MOST_PARTIALS) c->parts /= 2;
  frame->launch(frame, tasks, operands, (int32_t)(units * c->parts), scratch);
  for (inta_index unit = 0; c->parts > 1 && unit < units; unit++) merge_parts(f, c, unit);
}

#endif
