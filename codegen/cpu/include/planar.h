/* The inner loops of `cpu.planar`. Every size is a constant where they are inlined. */
#ifndef INTARSIA_CPU_PLANAR_H
#define INTARSIA_CPU_PLANAR_H

#include "vector/include/transpose.h"

/* Adds one row of a window to a tile of `outputs` × `vectors` sums. The weights are [channels, taps, outputs]. */
INLINE void sum_planes(vf *sums, int outputs, int vectors, const float *planes, int channels, int pitch,
                       const float *weights, int taps, int dilation) {
  ROLLED for (inta_index channel = 0; channel < channels; channel++) {
    ROLLED for (inta_index tap = 0; tap < taps; tap++) {
      vf pixels[4];
      UNROLL for (int i = 0; i < vectors; i++)
        pixels[i] = load_float32(planes + channel * pitch + tap * dilation + i * LANES, LANES);
      UNROLL for (int output = 0; output < outputs; output++) {
        const vf weight = vf_splat(weights[(channel * taps + tap) * outputs + output]);
        UNROLL for (int i = 0; i < vectors; i++) {
          vf *sum = &sums[output * vectors + i];
          *sum = vf_fma(pixels[i], weight, *sum);
          KEEP(*sum);
        }
      }
    }
  }
}

/* Transposes `count` pixels into one plane for each channel. The last vector of each plane is padded with zeros. */
INLINE void pixels_to_planes(float *planes, inta_index pitch, const float *pixels, inta_index count, int channels) {
  ROLLED for (inta_index pixel = 0; pixel < count; pixel += LANES) {
    const inta_index left = count - pixel < LANES ? count - pixel : LANES;
    if (channels == 1) store_float32(planes + pixel, load_float32(pixels + pixel, left), LANES);
    ROLLED for (int first = 0; first < channels && channels > 1; first += LANES) {
      const int some = channels < LANES || (channels % LANES && channels - first < LANES) ? channels % LANES : LANES;
      vi square[LANES];
      UNROLL for (int i = 0; i < LANES; i++)
        square[i] = i < left ? (vi)load_float32(pixels + (pixel + i) * channels + first, some) : vi_splat(0);
      vi_transpose(square);
      UNROLL for (int i = 0; i < LANES; i++)
        if (i < some) store_float32(planes + (first + i) * pitch + pixel, (vf)square[i], LANES);
    }
  }
}

/* Transposes a tile's sums into pixel order. It also overwrites one vector after them. */
INLINE void sums_to_pixels(float *pixels, const vf *sums, int vectors, int outputs) {
  ROLLED for (int vector = 0; vector < vectors; vector++) {
    float *const to = pixels + vector * LANES * outputs;
    if (outputs == 1) store_float32(to, sums[vector], LANES);
    UNROLL for (int first = 0; first < outputs && outputs > 1; first += LANES) {
      vi square[LANES];
      UNROLL for (int i = 0; i < LANES; i++)
        square[i] = first + i < outputs ? (vi)sums[(first + i) * vectors + vector] : vi_splat(0);
      vi_transpose(square);
      const int some = first && outputs - first < LANES ? outputs - first : LANES;
      UNROLL for (int i = 0; i < LANES; i++) store_float32(to + i * outputs + first, (vf)square[i], some);
    }
  }
}

#endif
