/* The 8-bit product of WebAssembly's relaxed SIMD. Part of multiply.h.
 * An engine may read the second operand of its dot product as signed or as unsigned, and may saturate in 16 bits,
 * but it is consistent. So the kernel probes the engine, and uses plain SIMD if the result would not be exact. */

INLINE vi relaxed_dot(vi sum, vi x, vi weights) {
  return __builtin_wasm_relaxed_dot_i8x16_i7x16_add_s_i32x4((v_bytes)weights, (v_bytes)x, sum);
}

INLINE vi row_less_128(const char *from) { return row_word(from) ^ (int32_t)0x80808080; }
INLINE vi row_of_ones(const char *from) { return (void)from, vi_splat(0x01010101); }

DEFINE_MULTIPLY(unsigned_dot, vi, relaxed_dot, row_word, 4, weights_whole, 4 * LANES)
DEFINE_MULTIPLY(signed_dot, vi, relaxed_dot, row_less_128, 4, weights_whole, 4 * LANES)
DEFINE_MULTIPLY(column_sums, vi, relaxed_dot, row_of_ones, 4, weights_whole, 4 * LANES)

INLINE void multiply_relaxed(vi *sums, int rows, int vectors, const char *x, inta_index stride, const char *weights,
                             inta_index steps, uintptr_t ahead, int pace) {
  const vi lowest = OPAQUE(vi_splat((int32_t)0x80808080));
  const int32_t probe = relaxed_dot((vi){0}, lowest | (int32_t)0x7f7f0000, lowest)[0];
  if (probe == -128 * (128 + 128 + 255 + 255)) {
    multiply_unsigned_dot(sums, rows, vectors, x, stride, weights, steps, ahead, pace);
  } else if (probe == -128 * (-128 - 128 - 1 - 1)) {
    vi columns[8] = {{0}};
    multiply_column_sums(columns, 1, vectors, x, stride, weights, steps, ahead, pace);
    UNROLL for (int i = 0; i < rows * vectors; i++) sums[i] = vi_add(sums[i], vi_shift_left(columns[i % vectors], 7));
    multiply_signed_dot(sums, rows, vectors, x, stride, weights, steps, ahead, pace);
  } else {
    multiply_u8_dot(sums, rows, vectors, x, stride, weights, steps, ahead, pace);
  }
}
#define multiply_u8_dot multiply_relaxed
