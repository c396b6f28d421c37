/* AMX's tiles. A kernel asks for them as it runs, and multiplies in registers if the system refuses. */
#ifndef INTARSIA_CPU_AMX_H
#define INTARSIA_CPU_AMX_H

#include "bfloats.h"

#if defined __clang__ && defined __x86_64__ && LANES == 16
#define AMX(...) __asm__ volatile(__VA_ARGS__ : "memory")
INLINE int has_amx(const inta_frame *frame) { return frame->may_use_amx && frame->may_use_amx(); }
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#define AMX(...) (void)0
INLINE int has_amx(const inta_frame *frame) { return 0; }
#endif

/* Every tile is 16 rows of 64 bytes. A tile of weights is 16 steps of one vector, laid out as for VNNI. */
enum { TILE_ROWS = 16, TILE_STEPS = 16, TILE_BYTES = 1024 };

typedef struct {
  uint8_t palette, reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tile_shapes;

/* Some libraries configure a thread's tiles only once, so their configuration is saved here and restored later. */
INLINE void begin_amx(tile_shapes *before) {
  static const tile_shapes ours = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  AMX("sttilecfg %0; ldtilecfg %1" : "=m"(*before) : "m"(ours));
}

INLINE void end_amx(const tile_shapes *before) { AMX("ldtilecfg %0" : : "m"(*before)); }

/* One product of up to 32 rows with up to two vectors of columns. Its operands are those of `multiply_NAME`, for
   `outer` × `inner` runs. Rows are read in sixteens, so the memory after the last one must be spare. */
typedef struct {
  int is_float, vectors;
  inta_index rows;
  const char *const *runs;
  int outer, inner;
  inta_index start, inner_stride, stride;
  const char *weights, *bias;
  inta_index steps;
  uintptr_t ahead;
  int pace;
} amx_product;

/* Gives the same sums as the tiles would, and reads the same memory. */
static __attribute__((noinline, unused)) void multiply_without_amx(vi *sums, const amx_product *p) {
  ROLLED for (inta_index row = 0; row < (p->rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS; row += 8) {
    const int second = p->vectors - 1; /* A lone vector is summed twice. */
    const char *weights = p->weights;
    vi held[8][2] = {{{0}}};
    if (p->bias) UNROLL for (int i = 0; i < 16; i++) held[i / 2][i % 2] = weights_whole(p->bias + i % 2 * second * 64);
    ROLLED for (int run = 0; run < p->outer * p->inner; run++) {
      const char *x = p->runs[run / p->inner] + p->start + run % p->inner * p->inner_stride + row * p->stride;
#define SUM_RUN(type, dot)                                                                        \
  ROLLED for (inta_index step = 0; step < p->steps; step++, x += 4, weights += p->vectors * 64)   \
    UNROLL for (int i = 0; i < 16; i++)                                                           \
      held[i / 2][i % 2] = (vi)dot((type)held[i / 2][i % 2], row_word(x + i / 2 * p->stride),     \
                                   weights_whole(weights + i % 2 * second * 64));
      if (p->is_float) SUM_RUN(vf, vf_dot_bf16)
      else SUM_RUN(vi, vi_dot_u8_dot)
#undef SUM_RUN
    }
    UNROLL for (int i = 0; i < 16; i++) sums[(row + i / 2) * p->vectors + i % 2 * second] = held[i / 2][i % 2];
  }
}

#define TILE_LOAD(tile, from, stride) AMX("tileloadd (%0,%1), %%tmm" #tile : : "r"(from), "r"((int64_t)(stride)))
#define TILE_STORE(tile, to, stride) AMX("tilestored %%tmm" #tile ", (%0,%1)" : : "r"(to), "r"((int64_t)(stride)))
#define TILE_BEGIN(tile, offset)                            \
  do {                                                      \
    if (p.bias) TILE_LOAD(tile, p.bias + (offset), 0);      \
    else AMX("tilezero %%tmm" #tile : :);                   \
  } while (0)
#define TILE_DOT(sums, x, weights)                                                              \
  do {                                                                                          \
    if (p.is_float) AMX("tdpbf16ps %%tmm" #weights ", %%tmm" #x ", %%tmm" #sums : :);           \
    else AMX("tdpbusd %%tmm" #weights ", %%tmm" #x ", %%tmm" #sums : :);                        \
  } while (0)

/* Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights. */
INLINE void multiply_on_amx(void *sums, int is_granted, amx_product p) {
  if (!is_granted) {
    const amx_product copy = p; /* The fields of `p` itself then stay constants. */
    multiply_without_amx(sums, &copy);
    return;
  }
  const int is_wide = p.vectors > 1, is_tall = p.rows > TILE_ROWS, line = 64 * p.vectors;
  TILE_BEGIN(0, 0);
  if (is_wide) TILE_BEGIN(1, 64);
  if (is_tall) TILE_BEGIN(2, 0);
  if (is_tall && is_wide) TILE_BEGIN(3, 64);
  ROLLED for (int outer = 0; outer < p.outer; outer++) ROLLED for (int inner = 0; inner < p.inner; inner++) {
    const char *x = p.runs[outer] + p.start + inner * p.inner_stride;
    ROLLED for (inta_index left = p.steps; left > 0; left -= TILE_STEPS, x += 64, p.weights += TILE_STEPS * line) {
      TILE_LOAD(4, x, p.stride);
      TILE_LOAD(6, p.weights, line);
      TILE_DOT(0, 4, 6);
      if (is_wide) TILE_LOAD(7, p.weights + 64, line);
      if (is_wide) TILE_DOT(1, 4, 7);
      if (is_tall) TILE_LOAD(5, x + TILE_ROWS * p.stride, p.stride);
      if (is_tall) TILE_DOT(2, 5, 6);
      if (is_tall && is_wide) TILE_DOT(3, 5, 7);
      UNROLL for (int i = 0; i < TILE_STEPS * p.pace; i += 64) __builtin_prefetch((const void *)(p.ahead + i), 0, 2);
      p.ahead += (uintptr_t)(TILE_STEPS * p.pace);
    }
  }
  char *const upper = sums, *const lower = upper + TILE_ROWS * line;
  TILE_STORE(0, upper, line);
  if (is_wide) TILE_STORE(1, upper + 64, line);
  if (is_tall) TILE_STORE(2, lower, line);
  if (is_tall && is_wide) TILE_STORE(3, lower + 64, line);
}

#endif
