/* Multiplies many rows by a packed matrix, on AMX.
 * AMX is fast only if its accumulators stay in their tiles for the whole depth, which per-block scales rule out for
 * integers. So two panels at a time are dequantized to bfloat16, and every row is then multiplied by them. That
 * loses less than quantizing the rows to 8 bits would. A step is 32 rows by 32 columns, 32 deep, in four tiles. */
#ifndef INTARSIA_CPU_PACKED_AMX_H
#define INTARSIA_CPU_PACKED_AMX_H

#include "packed.h"
#include "vector/include/amx.h"

enum { AMX_STEP = 32 };

/* Rounds a row to bfloat16 and stores it in the block's tiles, where each 16 rows are contiguous in memory. */
INLINE void narrow_row(packed_format f, char *tiles, inta_index slot, const float *floats) {
  const inta_index depth = f.blocks * f.block;
  char *to = tiles + slot / TILE_ROWS * TILE_ROWS * 2 * depth + slot % TILE_ROWS * 2 * AMX_STEP;
  ROLLED for (inta_index k = 0; k < depth; k += AMX_STEP, to += TILE_BYTES)
    UNROLL for (int i = 0; i < AMX_STEP; i += LANES)
      store_uint16((uint16_t *)to + i, vi_to_bfloat(load_float32(floats + k + i, LANES)), LANES);
}

/* Unpacks two panels into a pair of tiles for each step. A lane holds two neighbouring weights of one column. */
INLINE void unpack_panels(packed_format f, char *tiles, const char *weights) {
  ROLLED for (int panel = 0; panel < 2; panel++) ROLLED for (inta_index k = 0; k < f.blocks * f.block; k += 8) {
    const char *const record = weights + (panel * f.blocks + k / f.block) * record_bytes(f);
    const char *const codes = record + PANEL * (f.scale_bytes + f.zero_bytes + k % f.block * f.bits / 8);
    UNROLL for (int line = 0; line < 2 * PANEL * f.bits; line += 64) /* The next two panels arrive meanwhile. */
      __builtin_prefetch((const void *)((uintptr_t)codes + 2 * f.blocks * record_bytes(f) + line), 0, 2);
    const vf scale = scales_at(f, record, 0), offset = -zeros_at(f, record, 0) * scale;
    char *const to = tiles + (k / AMX_STEP * 2 + panel) * TILE_BYTES + k % AMX_STEP * 2 * PANEL;
    UNROLL for (int i = 0; i < 8; i += 2) {
      const vu first = (vu)vf_fma(code_at(f, codes, 0, i), scale, offset) + 0x8000;
      const vu second = (vu)vf_fma(code_at(f, codes, 0, i + 1), scale, offset) + 0x8000;
      store_int32((int32_t *)to + i / 2 * PANEL, (vi)(first >> 16 | (second & 0xffff0000)), LANES);
    }
  }
}

/* Stores the product of up to 32 `rows` with the unpacked panels in `out`, as rows of 32 floats. */
INLINE void multiply_tiles(packed_format f, float *out, inta_index rows, const char *x, const char *weights) {
  const inta_index depth = f.blocks * f.block;
  const int64_t line = 64, out_line = 4 * AMX_STEP;
  AMX("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" : :);
  ROLLED for (inta_index k = 0; k < depth; k += AMX_STEP, x += TILE_BYTES, weights += 2 * TILE_BYTES) {
    /* The rows are read once, so a streaming load keeps them from evicting the weights from L1. */
    AMX("tileloadd (%1,%2), %%tmm6; tileloaddt1 (%0,%2), %%tmm4; tdpbf16ps %%tmm6, %%tmm4, %%tmm0\n"
        "tileloadd 1024(%1,%2), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1" : : "r"(x), "r"(weights), "r"(line));
    if (rows <= TILE_ROWS) continue;
    AMX("tileloaddt1 (%0,%1), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3"
        : : "r"(x + TILE_ROWS * 2 * depth), "r"(line));
  }
  AMX("tilestored %%tmm0, (%0,%2); tilestored %%tmm1, 64(%0,%2); tilestored %%tmm2, (%1,%2); tilestored %%tmm3, 64(%1,%2)"
      : : "r"(out), "r"(out + TILE_ROWS * AMX_STEP), "r"(out_line));
}

#endif
