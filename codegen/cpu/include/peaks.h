/* Loops that only multiply, or only read. They measure the peaks that `bench --profile` compares kernels with. */
#include "vector/include/bfloats.h"

#define SUMS 10

/* Defines a loop of `count` times SUMS multiply-adds, on values that stay in registers. */
#define DEFINE_PEAK(name, type, dot)                                  \
  void peak_##name(char *memory, inta_index count) {                  \
    type x = {0}, sums[SUMS] = {{0}};                                 \
    for (inta_index i = 0; i < count; i++) {                          \
      UNROLL for (int j = 0; j < SUMS; j++) {                         \
        __asm__ volatile("" : "+" REGISTER(x), "+" REGISTER(sums[j])); \
        sums[j] = dot(sums[j], x, x);                                 \
      }                                                               \
    }                                                                 \
    __builtin_memcpy(memory, sums, sizeof sums);                      \
  }

#ifdef __x86_64__
#define REGISTER "v"
#else
#define REGISTER "w"
#endif

/* These issue the instructions of Arm's other products. Only their timing matters, so the lanes are in any order. */
INLINE vi vi_dot_i8_pairs(vi sum, vi x, vi y) {
#ifdef __aarch64__
  __asm__("smull %1.8h, %2.8b, %2.8b; smlal2 %1.8h, %2.16b, %2.16b; sadalp %0.4s, %1.8h" : "+w"(sum), "=&w"(y) : "w"(x));
  return sum;
#else
  return vi_dot_i8_dot(sum, x, y);
#endif
}
INLINE vi vi_dot_i8_matrix(vi sum, vi x, vi y) {
#ifdef __ARM_FEATURE_MATMUL_INT8
  __asm__("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(y));
  return sum;
#else
  return vi_dot_i8_dot(vi_dot_i8_dot(sum, x, y), x, y);
#endif
}

/* Returns a vector and a copy that the compiler cannot tell is equal, so that both words of a step are multiplied. */
INLINE two_words twice(vi x) {
  two_words both = {x, x};
  __asm__ volatile("" : "+" REGISTER(both.second));
  return both;
}
INLINE vi crossed_step(vi sum, vi x, vi y) { return vi_dot_i16_crossed(sum, twice(x), (two_words){y, y}); }
INLINE vi quads_step(vi sum, vi x, vi y) { return vi_dot_u8_quads(sum, twice(x), (two_words){y, y}); }

DEFINE_PEAK(f32, vf, vf_dot)
#if defined __ARM_FEATURE_FP16_VECTOR_ARITHMETIC || defined __AVX512FP16__
#include "vector/include/half_sums.h"
DEFINE_PEAK(f16, vh, vh_dot)
#else /* No kernel that runs here uses it. */
DEFINE_PEAK(f16, vf, vf_dot)
#endif
INLINE vf vf_dot_bfloats(vf sum, vf x, vf y) { return vf_dot_bf16(sum, (vi)x, (vi)y); }
DEFINE_PEAK(bf16, vf, vf_dot_bfloats)
DEFINE_PEAK(i16, vi, vi_dot_i16)
DEFINE_PEAK(i16_crossed, vi, crossed_step)
DEFINE_PEAK(u8_pairs, vi, vi_dot_u8_pairs)
DEFINE_PEAK(u8_quads, vi, quads_step)
DEFINE_PEAK(u8_dot, vi, vi_dot_u8_dot)
DEFINE_PEAK(i8_dot, vi, vi_dot_i8_dot)
DEFINE_PEAK(i8_pairs, vi, vi_dot_i8_pairs)
DEFINE_PEAK(i8_matrix, vi, vi_dot_i8_matrix)

void peak_read(char *memory, inta_index bytes) {
  vi seen[4] = {{0}};
  for (inta_index i = 0; i + 16 * LANES <= bytes; i += 16 * LANES)
    UNROLL for (int j = 0; j < 4; j++) seen[j] |= load_int32((const int32_t *)(memory + i) + j * LANES, LANES);
  __builtin_memcpy(memory, seen, sizeof seen);
}
