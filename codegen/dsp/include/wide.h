/* Computes nn.rescale in 64 bits, held as pairs of vectors. This is part of hvx.h. */

typedef struct {
  vi high;
  vu low;
} wide;

INLINE wide wide_of(vi x) { return (wide){x >> 31, (vu)x}; }

INLINE wide wide_product(vi x, vi y) {
  const HVX_VectorPair product = WIDE_PRODUCT(x, y);
  return (wide){Q6_V_hi_W(product), Q6_V_lo_W(product)};
}

INLINE wide wide_add(wide x, wide y) {
  const vu low = x.low + y.low;
  return (wide){vi_sub(vi_add(x.high, y.high), low < x.low), low};
}

/* Computes x / 2**shift for a shift from 0 to 62. Halves round upward, or downward in lanes where `down` is -1. */
INLINE wide wide_round(wide x, vi shift, vi down) {
  const vu bit = (vu)vi_splat(1) << (vu)((shift - 1) & 31);
  const wide half = {(vi)bit & (shift > 32), bit & (vu)(shift > 0) & (vu)(shift <= 32)};
  const wide sum = wide_add(wide_add(x, half), wide_of(down & (shift > 0)));
  const vi far = shift > 31, part = shift & 31;
  const vu near = sum.low >> (vu)part | (vu)sum.high << 1 << (vu)(31 - part);
  return (wide){sum.high >> (part | (far & 31)), (vu)vi_select(far, sum.high >> part, (vi)near)};
}

#define vi_rescale hvx_rescale
INLINE vi vi_rescale(vi x, vi zero, vi multiplier, vi shift, vi new_zero, int twice) {
  const vi first = twice ? vi_min(shift, vi_splat(31)) : shift;
  wide scaled = wide_add(wide_product(x, multiplier), wide_product(zero, -multiplier));
  scaled = wide_round(scaled, first, vi_splat(0));
  if (twice) scaled = wide_round(scaled, shift - first, scaled.high >> 31);
  scaled = wide_add(scaled, wide_of(new_zero));
  return vi_select(scaled.high == (vi)scaled.low >> 31, (vi)scaled.low, (scaled.high >> 31) ^ INT32_MAX);
}
