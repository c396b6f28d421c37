/* The products whose steps take two words of each row, and so need fewer multiplications. Part of multiply.h. */

typedef struct {
  vi first, second;
} two_words;

INLINE two_words row_two_words(const char *from) { return (two_words){row_word(from), row_word(from + 4)}; }
INLINE two_words weights_two_words(const char *from) {
  return (two_words){weights_whole(from), weights_whole(from + 4 * LANES)};
}
INLINE two_words weights_two_widened(const char *from) {
  return (two_words){weights_widened(from), weights_widened(from + 2 * LANES)};
}

INLINE vi add_shorts(vi x, vi y) {
  typedef VECTOR(uint16_t, 2 * LANES) v_pairs;
  return (vi)((v_pairs)x + (v_pairs)y);
}

/* Adds four products in 16 bits, which the weights must allow, and widens them only then. */
INLINE vi vi_dot_u8_quads(vi sum, two_words x, two_words y) {
#ifdef pair_products
  const vi quads = add_shorts((vi)pair_products(x.first, y.first), (vi)pair_products(x.second, y.second));
  return vi_dot_i16(sum, quads, 1 + (v_shorts){0});
#else
  return vi_dot_u8_pairs(vi_dot_u8_pairs(sum, x.first, y.first), x.second, y.second);
#endif
}

DEFINE_MULTIPLY(u8_quads, vi, vi_dot_u8_quads, row_two_words, 8, weights_two_words, 8 * LANES)
DEFINE_EXCESS(u8_quads, row_two_words, weights_two_words)

/* This is Winograd's inner product: (x₁ + y₂)(x₂ + y₁) holds x₁y₁ + x₂y₂ for one multiplication. Of its other terms,
   y₁y₂ is taken out of the bias, and x₁x₂ is the same for every column. Integers make the subtraction exact. */
INLINE vi vi_dot_i16_crossed(vi sum, two_words x, two_words y) {
  return vi_dot_i16(sum, add_shorts(x.first, y.second), add_shorts(x.second, y.first));
}

DEFINE_MULTIPLY(i16_crossed, vi, vi_dot_i16_crossed, row_two_words, 8, weights_two_words, 8 * LANES)
DEFINE_MULTIPLY(i16_crossed_from_int8, vi, vi_dot_i16_crossed, row_two_words, 8, weights_two_widened, 4 * LANES)

/* Adds the terms x₁x₂ of `steps` steps of a row to the lanes of `total`. */
INLINE vi add_crossed_terms(vi total, const char *x, inta_index steps) {
  typedef VECTOR(uint64_t, LANES / 2) v_steps;
  inta_index word = 0;
  for (; word + LANES <= 2 * steps; word += LANES) {
    const vi words = weights_whole(x + 4 * word);
    total = vi_dot_i16(total, words, (vi)((v_steps)words >> 32));
  }
  const vi rest = load_int32((const int32_t *)x + word, 2 * steps % LANES);
  return 2 * steps % LANES ? vi_dot_i16(total, rest, (vi)((v_steps)rest >> 32)) : total;
}

INLINE void subtract_row_terms(vi *sums, int rows, int vectors, const int32_t *terms) {
  UNROLL for (int i = 0; i < rows * vectors; i++) sums[i] = vi_sub(sums[i], vi_splat(terms[i / vectors]));
}
