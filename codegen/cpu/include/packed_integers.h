/* Accumulates one chunk of quantized activations times codes into an integer tile. This is part of packed.h. */

/* Multiplies four codes by four activations, on any instruction set. On x86, the codes are the unsigned operand. */
INLINE vi dot_quad(packed_format f, vi sum, vi quad, const char *x, int is_used_once) {
#if defined __clang__ && defined __AVX512VNNI__ && LANES == 16
  /* The fewer instructions a byte of weights takes, the more of their loads are in flight. */
  if (f.multiply == PACKED_U8_DOT && is_used_once) {
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(quad), "m"(*(const int32_t *)x));
    return sum;
  }
#elif defined __wasm_relaxed_simd__
  /* Codes of 4 bits are within the range on which all engines agree. */
  if (f.multiply == PACKED_U8_PAIRS) return relaxed_dot(sum, quad, row_word(x));
#endif
  (void)is_used_once;
  if (f.multiply == PACKED_U8_DOT) return vi_dot_u8_dot(sum, quad, row_word(x));
  if (f.multiply == PACKED_U8_PAIRS) return vi_dot_u8_pairs(sum, quad, row_word(x));
  if (f.multiply != PACKED_I16) return vi_dot_i8_dot(sum, row_word(x), quad);
  sum = vi_dot_i16(sum, row_word(x), quad & 0x00ff00ff);
  return vi_dot_i16(sum, row_word(x + 4), (vi)((vu)quad >> 8 & 0x00ff00ff));
}

INLINE void sum_quads(packed_format f, vi *sums, int rows, int vectors, const char *x, const char *codes) {
  UNROLL for (int k = 0; k < chunk_of(f); k += 4) {
    vi quads[MOST_VECTORS];
    UNROLL for (int i = 0; i < vectors; i++) quads[i] = quad_at(f, codes, i, k);
    UNROLL for (int row = 0; row < rows; row++) UNROLL for (int i = 0; i < vectors; i++) {
      vi *sum = &sums[row * vectors + i];
      *sum = dot_quad(f, *sum, quads[i], x + row * f.row_bytes + k * activation_bytes(f), vectors == 1);
      KEEP(*sum);
    }
  }
}

#if defined __clang__ && defined __AVX2__ && LANES == 8

/* 16 products of a 4-bit code and a byte fit 16 bits, so the sums are widened only once for a chunk. */
INLINE void sum_integers(packed_format f, vi *sums, int rows, int vectors, const char *x, const char *codes) {
  if (f.multiply != PACKED_U8_PAIRS) {
    sum_quads(f, sums, rows, vectors, x, codes);
    return;
  }
  v_shorts pairs[MOST_SUMS];
  UNROLL for (int k = 0; k < chunk_of(f); k += 4) UNROLL for (int i = 0; i < rows * vectors; i++) {
    const vi quad = quad_at(f, codes, i % vectors, k), word = row_word(x + i / vectors * f.row_bytes + k);
    const v_shorts products = __builtin_ia32_pmaddubsw256((v_chars)quad, (v_chars)word);
    pairs[i] = k ? pairs[i] + products : products;
    KEEP(pairs[i]);
  }
  UNROLL for (int i = 0; i < rows * vectors; i++) sums[i] = vi_dot_i16(sums[i], pairs[i], 1 + (v_shorts){0});
}

#elif defined __clang__ && defined __ARM_FEATURE_DOTPROD && defined __aarch64__ && LANES == 4

#define SDOT_BY_LANE(sum, quad, x, lane) __asm__("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(quad), "w"(x))

/* One load of a row serves 16 codes of each column. */
INLINE void sum_by_lane(packed_format f, vi *sums, int rows, int vectors, const char *x, const char *codes) {
  UNROLL for (int k = 0; k < chunk_of(f); k += 16) {
    vi words[8];
    UNROLL for (int row = 0; row < rows; row++) words[row] = weights_whole(x + row * f.row_bytes + k);
    UNROLL for (int half = 0; half < 16; half += 8) UNROLL for (int i = 0; i < vectors; i++) {
      const vi first = quad_at(f, codes, i, k + half), second = quad_at(f, codes, i, k + half + 4);
      UNROLL for (int row = 0; row < rows; row++) {
        vi *sum = &sums[row * vectors + i];
        if (half) SDOT_BY_LANE(*sum, first, words[row], 2);
        else SDOT_BY_LANE(*sum, first, words[row], 0);
        if (half) SDOT_BY_LANE(*sum, second, words[row], 3);
        else SDOT_BY_LANE(*sum, second, words[row], 1);
      }
    }
  }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
#define LOW_HALVES(a, b) __builtin_shufflevector(a, b, 0, 1, 4, 5)
#define HIGH_HALVES(a, b) __builtin_shufflevector(a, b, 2, 3, 6, 7)

/* `smmla` accumulates two rows by two columns in a vector. This puts a tile in that order, or back again. */
INLINE void regroup(vi *sums, int rows, int vectors) {
  UNROLL for (int row = 0; row < rows; row += 2) UNROLL for (int i = row * vectors; i < (row + 1) * vectors; i++) {
    const vi upper = sums[i], lower = sums[i + vectors];
    sums[i] = LOW_HALVES(upper, lower), sums[i + vectors] = HIGH_HALVES(upper, lower);
  }
}

INLINE void sum_squares(packed_format f, vi *sums, int rows, int vectors, const char *x, const char *codes) {
  regroup(sums, rows, vectors);
  UNROLL for (int k = 0; k < chunk_of(f); k += 8) {
    vi pairs[4];
    UNROLL for (int row = 0; row < rows; row += 2) {
      const char *const from = x + row * f.row_bytes + (k & ~15);
      const vi upper = weights_whole(from), lower = weights_whole(from + f.row_bytes);
      pairs[row / 2] = k & 8 ? HIGH_HALVES(upper, lower) : LOW_HALVES(upper, lower);
    }
    UNROLL for (int i = 0; i < vectors; i++) {
      const vi first = quad_at(f, codes, i, k), second = quad_at(f, codes, i, k + 4);
      const vi columns[] = {__builtin_shufflevector(first, second, 0, 4, 1, 5), __builtin_shufflevector(first, second, 2, 6, 3, 7)};
      UNROLL for (int row = 0; row < rows; row++)
        __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums[row * vectors + i]) : "w"(pairs[row / 2]), "w"(columns[row % 2]));
    }
  }
  regroup(sums, rows, vectors);
}
#else
#define sum_squares sum_by_lane
#endif

INLINE void sum_integers(packed_format f, vi *sums, int rows, int vectors, const char *x, const char *codes) {
  if (f.multiply == PACKED_I8_MATRIX && rows % 2 == 0) sum_squares(f, sums, rows, vectors, x, codes);
  else if (f.multiply >= PACKED_I8_DOT) sum_by_lane(f, sums, rows, vectors, x, codes);
  else sum_quads(f, sums, rows, vectors, x, codes);
}

#else
#define sum_integers sum_quads
#endif
