/* Attention for many queries. A task takes a block of one group's queries, one to a lane, and goes through the
 * cached rows a block at a time. Its softmax is online: it keeps each query's largest score so far, and scales the
 * sums down when that grows. This is part of cache_attention.h. */

typedef vf query_lanes[QUERY_VECTORS];

INLINE inta_index query_blocks(const attention_form *f, const attention_call *c) {
  return (c->count * f->group_size + QUERY_BLOCK - 1) / QUERY_BLOCK;
}

/* Converts `count` rows to floats, each padded to whole vectors, and adds zero rows up to a whole tile. */
INLINE void widen_rows(const attention_form *f, const char *rows, int columns, inta_index count, float *restrict to) {
  const int pitch = whole_vectors(columns);
  for (inta_index t = 0; t < count; t++)
    UNROLL for (int column = 0; column < columns; column += LANES)
      *(vf *)(to + t * pitch + column) = load_cached(f, rows + t * row_bytes(f, columns), column, columns);
  fill_words(to + count * pitch, 0, (-count & (f->tile_rows - 1)) * pitch);
}

/* Adds to each row `r` of a tile the sum over `s` of `scalars[r * row_step + s * step]` times `vectors[s]`. */
INLINE void multiply_lanes(const attention_form *f, query_lanes sums[MOST_TILE_ROWS], const float *scalars,
                           int row_step, int step, const query_lanes *vectors, inta_index steps) {
  IN_PAIRS for (inta_index s = 0; s < steps; s++) {
    UNROLL for (int r = 0; r < f->tile_rows; r++) {
      const vf scalar = vf_splat(scalars[r * row_step + s * step]);
      UNROLL for (int v = 0; v < QUERY_VECTORS; v++) {
        sums[r][v] = vf_fma(scalar, vectors[s][v], sums[r][v]);
        KEEP(sums[r][v]);
      }
    }
  }
}

INLINE void attend_many(const attention_form *f, const attention_call *c, inta_index task, void *scratch) {
  /* Later queries see more rows, so blocks are taken from both ends in turn, to balance the threads. */
  const inta_index blocks = query_blocks(f, c), turn = task % blocks;
  const inta_index group = task / blocks % f->groups, batch = task / blocks / f->groups;
  const inta_index first = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * QUERY_BLOCK;
  const inta_index used = inta_min(c->count * f->group_size - first, QUERY_BLOCK);
  const char *keys = rows_of(f, c, c->keys, f->depth, batch, group);
  const char *values = rows_of(f, c, c->values, f->width, batch, group);
  const int depth = whole_vectors(f->depth), width = whole_vectors(f->width);
  query_lanes *restrict queries = scratch, *restrict mixed = queries + depth, *restrict scores = mixed + width + 4;
  float *restrict rows = (float *)(scores + KEY_BLOCK);

  /* Lanes past the last query repeat it. */
  inta_index tokens[QUERY_BLOCK], heads[QUERY_BLOCK];
  int32_t starts[QUERY_BLOCK], stops[QUERY_BLOCK];
  ROLLED for (inta_index lane = 0; lane < QUERY_BLOCK; lane++) {
    const inta_index query = first + inta_min(lane, used - 1);
    tokens[lane] = query / f->group_size, heads[lane] = group * f->group_size + query % f->group_size;
    stops[lane] = (int32_t)stop_seen(f, c, batch, tokens[lane]), starts[lane] = (int32_t)first_seen(f, stops[lane]);
  }
  ROLLED for (int v = 0; v < QUERY_VECTORS; v++) {
    ROLLED for (int column = 0; column < f->depth; column += LANES) {
      const int count = f->depth % LANES ? inta_min(f->depth - column, LANES) : LANES;
      vf square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) {
        const inta_index query = query_number(f, c, batch, tokens[v * LANES + i], heads[v * LANES + i]);
        square[i] = load_float32(c->query + query * f->depth + column, count);
      }
      transpose_square(square);
      UNROLL for (int i = 0; i < LANES; i++) queries[column + i][v] = f->scale * square[i];
    }
  }
  fill_words(mixed, 0, (width + 4) * QUERY_BLOCK);
  query_lanes largest, totals, shrink;
  UNROLL for (int v = 0; v < QUERY_VECTORS; v++) largest[v] = vf_splat(LEAST_FLOAT), totals[v] = (vf){0};

  for (inta_index top = starts[0], stop = stops[QUERY_BLOCK - 1]; top < stop; top += KEY_BLOCK) {
    const inta_index count = inta_min(stop - top, KEY_BLOCK);
    widen_rows(f, keys + top * row_bytes(f, f->depth), f->depth, count, rows);
    ROLLED for (inta_index t = 0; t < count; t += f->tile_rows) {
      query_lanes sums[MOST_TILE_ROWS] = {0};
      UNROLL for (int r = 0; r < f->tile_rows; r++) /* This prefetches the next phase's values. */
        prefetch_row(values + (top + t + r) * row_bytes(f, f->width) - PREFETCH_BYTES, row_bytes(f, f->width));
      multiply_lanes(f, sums, rows + t * depth, depth, 1, queries, f->depth);
      UNROLL for (int r = 0; r < f->tile_rows; r++)
        UNROLL for (int v = 0; v < QUERY_VECTORS; v++) scores[t + r][v] = sums[r][v];
    }
    ROLLED for (inta_index t = 0; f->softcap != 0 && t < count; t++)
      UNROLL for (int v = 0; v < QUERY_VECTORS; v++) scores[t][v] = capped(f, scores[t][v]);
    ROLLED for (int v = 0; f->masked && v < QUERY_VECTORS; v++) {
      ROLLED for (inta_index t = 0; t < count; t += LANES) {
        vf square[LANES];
        ROLLED for (int i = 0; i < LANES; i++)
          square[i] = load_mask(c, batch, heads[v * LANES + i], tokens[v * LANES + i], top + t, stop);
        transpose_square(square);
        UNROLL for (int i = 0; i < LANES; i++) scores[t + i][v] += square[i];
      }
    }
    if (top < starts[QUERY_BLOCK - 1] || top + count > stops[0]) {
      ROLLED for (int v = 0; v < QUERY_VECTORS; v++) {
        const vi from = load_int32(starts + v * LANES, LANES), to = load_int32(stops + v * LANES, LANES);
        ROLLED for (inta_index t = 0; t < count; t++) {
          const int32_t row = (int32_t)(top + t);
          scores[t][v] = vf_select((from <= row) & (to > row), scores[t][v], vf_splat(-INTA_INF));
        }
      }
    }
    UNROLL for (int v = 0; v < QUERY_VECTORS; v++) shrink[v] = largest[v];
    ROLLED for (inta_index t = 0; t < count; t++)
      UNROLL for (int v = 0; v < QUERY_VECTORS; v++) largest[v] = vf_at_least(scores[t][v], largest[v]);
    UNROLL for (int v = 0; v < QUERY_VECTORS; v++) totals[v] *= shrink[v] = vf_exp_of_negative(shrink[v] - largest[v]);
    ROLLED for (inta_index t = 0; t < count; t++)
      UNROLL for (int v = 0; v < QUERY_VECTORS; v++)
        totals[v] += scores[t][v] = vf_exp_of_negative(scores[t][v] - largest[v]);

    widen_rows(f, values + top * row_bytes(f, f->width), f->width, count, rows);
    ROLLED for (int column = 0; column < f->width; column += f->tile_rows) {
      query_lanes sums[MOST_TILE_ROWS];
      UNROLL for (int r = 0; r < f->tile_rows; r++)
        UNROLL for (int v = 0; v < QUERY_VECTORS; v++) sums[r][v] = mixed[column + r][v] * shrink[v];
      multiply_lanes(f, sums, rows + column, 1, width, scores, count);
      UNROLL for (int r = 0; r < f->tile_rows; r++)
        UNROLL for (int v = 0; v < QUERY_VECTORS; v++) mixed[column + r][v] = sums[r][v];
    }
  }

  ROLLED for (int v = 0; v * LANES < used; v++) {
    const vf factor = normalized(vf_splat(1), totals[v]);
    ROLLED for (int column = 0; column < f->width; column += LANES) {
      const int count = f->width % LANES ? inta_min(f->width - column, LANES) : LANES;
      vf square[LANES];
      UNROLL for (int i = 0; i < LANES; i++) square[i] = mixed[column + i][v] * factor;
      transpose_square(square);
      UNROLL for (int i = 0; i < LANES; i++) {
        const inta_index query = query_number(f, c, batch, tokens[v * LANES + i], heads[v * LANES + i]);
        store_float32(c->result + query * f->width + column, square[i], count);
      }
    }
  }
}
