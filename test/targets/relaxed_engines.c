/* Runs the relaxed SIMD product on models of the engines that the standard allows, and prints the path of each. */
#include <stdio.h>

#define LANES 4
#include "prelude.h"
#include "vector/include/multiply.h"

enum { ROWS = 3, VECTORS = 2, STEPS = 9 };
static enum { SIGNED, UNSIGNED, SATURATING, ENGINES } engine;
static int calls;

static vi modelled_dot(v_bytes x, v_bytes y, vi sum) {
  calls++;
  for (int i = 0; i < 16; i += 2) {
    int pair = 0;
    for (int j = i; j < i + 2; j++) pair += x[j] * (engine == SIGNED ? y[j] : (uint8_t)y[j]);
    sum[i / 4] += engine != SATURATING ? pair : pair < INT16_MIN ? INT16_MIN : pair > INT16_MAX ? INT16_MAX : pair;
  }
  return sum;
}

#define __builtin_wasm_relaxed_dot_i8x16_i7x16_add_s_i32x4 modelled_dot
#include "vector/include/multiply_relaxed.h"

int main(void) {
  uint8_t x[ROWS][STEPS][4];
  int8_t weights[STEPS][VECTORS * LANES][4];
  for (size_t i = 0; i < sizeof x; i++) ((uint8_t *)x)[i] = (uint8_t)(i < 8 ? 255 : i * 89);
  for (size_t i = 0; i < sizeof weights; i++) ((int8_t *)weights)[i] = (int8_t)(i < 40 ? -128 : (int)(i * 53 % 256) - 128);
  for (engine = SIGNED; engine < ENGINES; engine++) {
    vi sums[ROWS * VECTORS] = {{0}};
    calls = 0;
    multiply_u8_dot(sums, ROWS, VECTORS, (const char *)x, sizeof *x, (const char *)weights, STEPS, 0, 0);
    for (int i = 0; i < ROWS * VECTORS * LANES; i++) {
      int wanted = 0;
      for (int k = 0; k < 4 * STEPS; k++)
        wanted += x[i / (VECTORS * LANES)][k / 4][k % 4] * weights[k / 4][i % (VECTORS * LANES)][k % 4];
      if (sums[i / LANES][i % LANES] != wanted) return 1;
    }
    puts(calls > 1 ? "fast" : "plain");
  }
  return 0;
}
