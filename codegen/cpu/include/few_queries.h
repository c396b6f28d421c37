/* Attention for few queries. A task takes one token's queries of one group, over one part of the cached rows. This
 * is part of cache_attention.h. */

/* Locates a head's partial result: its unnormalized row, then a vector each for its largest score and its sum of
 * softmax weights. */
INLINE float *partial_of(const attention_form *f, const attention_call *c, inta_index task, inta_index member) {
  return c->partials + (task * f->group_size + member) * (whole_vectors(f->width) + 2 * LANES);
}

/* Prefetches the bytes that follow a row, since the hardware prefetcher stops at each page. They go to L2, which can
 * have more requests in flight than L1. */
INLINE void prefetch_row(const char *row, inta_index bytes) {
  UNROLL for (int line = 0; line < bytes; line += 64)
    __builtin_prefetch((const void *)((uintptr_t)row + PREFETCH_BYTES + line), 0, 2);
}

/* Scores each head's query against LANES keys, one key to a lane. Lanes past key `last` repeat it. */
INLINE void score_keys(const attention_form *f, const vf *queries, const char *keys, inta_index last,
                       vf scores[MOST_TILE_HEADS]) {
  const int vectors = whole_vectors(f->depth) / LANES;
  vf quarters[MOST_TILE_HEADS][LANES / 4];
  UNROLL for (int quad = 0; quad < LANES / 4; quad++) {
    vf sums[MOST_TILE_HEADS][4];
    UNROLL for (int k = 0; k < 4; k++) {
      const char *key = keys + inta_min(4 * quad + k, last) * row_bytes(f, f->depth);
      prefetch_row(key, row_bytes(f, f->depth));
      UNROLL for (int v = 0; v < vectors; v++) {
        const vf part = load_cached(f, key, v * LANES, f->depth);
        UNROLL for (int h = 0; h < f->tile_heads; h++)
          sums[h][k] = v ? vf_fma(part, queries[h * vectors + v], sums[h][k]) : part * queries[h * vectors];
      }
    }
    UNROLL for (int h = 0; h < f->tile_heads; h++)
      quarters[h][quad] = vf_pair_sums(vf_pair_sums(sums[h][0], sums[h][1]), vf_pair_sums(sums[h][2], sums[h][3]));
  }
  UNROLL for (int h = 0; h < f->tile_heads; h++) {
    UNROLL for (int left = LANES / 8; left; left /= 2)
      UNROLL for (int i = 0; i < left; i++) quarters[h][i] = vf_pair_sums(quarters[h][2 * i], quarters[h][2 * i + 1]);
    scores[h] = quarters[h][0];
  }
}

/* Sums `count` rows of values, weighted by each head's softmax weights, for the columns of one tile. */
INLINE void mix_values(const attention_form *f, const float *weights, inta_index pitch, const char *values,
                       inta_index count, int column, vf mixed[MOST_TILE_HEADS][MOST_TILE_VECTORS]) {
  UNROLL for (int h = 0; h < f->tile_heads; h++)
    UNROLL for (int v = 0; v < f->tile_vectors; v++) mixed[h][v] = (vf){0};
  IN_PAIRS for (inta_index t = 0; t < count; t++) {
    const char *row = values + t * row_bytes(f, f->width);
    if (!column) prefetch_row(row, row_bytes(f, f->width));
    UNROLL for (int v = 0; v < f->tile_vectors; v++) {
      if (column + v * LANES >= f->width) continue;
      const vf part = load_cached(f, row, column + v * LANES, f->width);
      UNROLL for (int h = 0; h < f->tile_heads; h++)
        mixed[h][v] = vf_fma(part, vf_splat(weights[h * pitch + t]), mixed[h][v]);
    }
  }
}

INLINE void attend_few(const attention_form *f, const attention_call *c, inta_index task, void *scratch) {
  const inta_index part = task % c->parts, unit = task / c->parts, token = unit % c->count;
  const inta_index group = unit / c->count % f->groups, batch = unit / c->count / f->groups;
  const inta_index end = stop_seen(f, c, batch, token), begin = first_seen(f, end);
  const inta_index pitch = whole_vectors((end - begin + c->parts - 1) / c->parts);
  const inta_index start = inta_min(begin + part * pitch, end), count = inta_min(end - start, pitch);
  const char *keys = rows_of(f, c, c->keys, f->depth, batch, group) + start * row_bytes(f, f->depth);
  const char *values = rows_of(f, c, c->values, f->width, batch, group) + start * row_bytes(f, f->width);
  const int vectors = whole_vectors(f->depth) / LANES;
  vf *restrict queries = scratch;
  float *restrict weights = (float *)(queries + f->tile_heads * vectors);

  ROLLED for (int first = 0; first < f->group_size; first += f->tile_heads) {
    inta_index members[MOST_TILE_HEADS]; /* A last tile that is not full repeats its last head. */
    vf largest[MOST_TILE_HEADS], totals[MOST_TILE_HEADS];
    UNROLL for (int h = 0; h < f->tile_heads; h++) {
      members[h] = inta_min(first + h, f->group_size - 1);
      const float *query = c->query + query_number(f, c, batch, token, group * f->group_size + members[h]) * f->depth;
      UNROLL for (int v = 0; v < vectors; v++)
        queries[h * vectors + v] = f->scale * load_float32(query + v * LANES, inta_min(f->depth - v * LANES, LANES));
      largest[h] = vf_splat(LEAST_FLOAT), totals[h] = (vf){0};
    }
    for (inta_index t = 0; t < count; t += LANES) {
      vf scores[MOST_TILE_HEADS];
      score_keys(f, queries, keys + t * row_bytes(f, f->depth), count - t - 1, scores);
      UNROLL for (int h = 0; h < f->tile_heads; h++) {
        vf score = capped(f, scores[h]);
        if (f->masked) score += load_mask(c, batch, group * f->group_size + members[h], token, start + t, start + count);
        score = vf_select(vi_lanes() < (int32_t)(count - t), score, vf_splat(-INTA_INF));
        largest[h] = vf_at_least(score, largest[h]);
        *(vf *)(weights + h * pitch + t) = score;
      }
    }
    for (int line = 0; line < 2048; line += 64) __builtin_prefetch((const void *)((uintptr_t)values + line));
    UNROLL for (int h = 0; h < f->tile_heads; h++) {
      largest[h] = vf_max_across(largest[h]);
      for (inta_index t = 0; t < count; t += LANES) {
        vf *weight = (vf *)(weights + h * pitch + t);
        totals[h] += *weight = vf_exp_of_negative(*weight - largest[h]);
      }
      totals[h] = vf_add_across(totals[h]);
    }
    UNROLL for (int column = 0; column < f->width; column += f->tile_vectors * LANES) {
      vf mixed[MOST_TILE_HEADS][MOST_TILE_VECTORS];
      mix_values(f, weights, pitch, values, count, column, mixed);
      UNROLL for (int h = 0; h < f->tile_heads; h++) {
        float *result = c->result + query_number(f, c, batch, token, group * f->group_size + members[h]) * f->width;
        UNROLL for (int v = 0; v < f->tile_vectors; v++) {
          const int at = column + v * LANES;
          if (at >= f->width) continue;
          if (c->parts == 1)
            store_float32(result + at, normalized(mixed[h][v], totals[h]), f->width - at);
          else
            *(vf *)(partial_of(f, c, task, members[h]) + at) = mixed[h][v];
        }
      }
    }
    UNROLL for (int h = 0; h < f->tile_heads; h++) {
      if (c->parts == 1) continue;
      vf *ending = (vf *)(partial_of(f, c, task, members[h]) + whole_vectors(f->width));
      ending[0] = largest[h], ending[1] = totals[h];
    }
  }
}

/* Merges the partial results of one token's group, after rescaling them to a common largest score. */
INLINE void merge_parts(const attention_form *f, const attention_call *c, inta_index unit) {
  const inta_index token = unit % c->count, group = unit / c->count % f->groups, batch = unit / c->count / f->groups;
  const int vectors = whole_vectors(f->width) / LANES;
  ROLLED for (int member = 0; member < f->group_size; member++) {
    vf largest = vf_splat(LEAST_FLOAT), total = {0};
    for (inta_index part = 0; part < c->parts; part++)
      largest = vf_at_least(((vf *)partial_of(f, c, unit * c->parts + part, member))[vectors], largest);
    vf *merged = (vf *)partial_of(f, c, unit * c->parts, member);
    for (inta_index part = 0; part < c->parts; part++) {
      const vf *partial = (vf *)partial_of(f, c, unit * c->parts + part, member);
      const vf share = vf_exp_of_negative(partial[vectors] - largest);
      total = vf_fma(share, partial[vectors + 1], total);
      for (int v = 0; v < vectors; v++) merged[v] = vf_fma(share, partial[v], part ? merged[v] : (vf){0});
    }
    float *result = c->result + query_number(f, c, batch, token, group * f->group_size + member) * f->width;
    UNROLL for (int v = 0; v < vectors; v++)
      store_float32(result + v * LANES, normalized(merged[v], total), f->width - v * LANES);
  }
}
