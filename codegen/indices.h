/* The functions of dialects/dims.py. A divisor of 0 is the size of an empty tensor, and any answer will do. */
#ifndef INTARSIA_INDICES_H
#define INTARSIA_INDICES_H

static inline inta_index inta_min(inta_index a, inta_index b) { return a < b ? a : b; }

static inline inta_index inta_max(inta_index a, inta_index b) { return a > b ? a : b; }

static inline inta_index inta_floordiv(inta_index a, inta_index b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static inline inta_index inta_mod(inta_index a, inta_index b) { return b == 0 ? 0 : a - inta_floordiv(a, b) * b; }

#endif
