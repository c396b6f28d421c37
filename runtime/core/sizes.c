/* Evaluates size formulas on intervals, which gives a size once the symbols are known, and a bound before that. */
#include "model.h"

static const struct {
  char name[8];
  uint8_t size;
} TYPES[] = {
    {"bool", 1},   {"int8", 1},  {"uint8", 1},  {"int16", 2},   {"uint16", 2},  {"int32", 4},
    {"uint32", 4}, {"int64", 8}, {"uint64", 8}, {"float16", 2}, {"float32", 4}, {"float64", 8},
};

const char *inta_type_name(inta_type type) { return (unsigned)type <= INTA_FLOAT64 ? TYPES[type].name : "unknown"; }
size_t inta_type_size(inta_type type) { return (unsigned)type <= INTA_FLOAT64 ? TYPES[type].size : 0; }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t clamp(int64_t x, int64_t low) { return most(low, least(x, TOO_LARGE)); }

/* Operands are within TOO_LARGE of zero, and so is the result. */
static int64_t apply(uint32_t operation, int64_t a, int64_t b) {
  int64_t product;
  switch (operation) {
    case FMT_ADD: return clamp(a + b, -TOO_LARGE);
    case FMT_MULTIPLY:
      if (__builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? TOO_LARGE : -TOO_LARGE;
      return clamp(product, -TOO_LARGE);
    case FMT_FLOOR_DIVIDE: b = most(b, 1); return a / b - (a % b < 0);
    case FMT_MIN: return least(a, b);
    default: return most(a, b);
  }
}

/* Every operator is monotonic in each operand, so its extremes lie at the corners. */
static interval combine(uint32_t operation, interval a, interval b) {
  interval result = {TOO_LARGE, -TOO_LARGE};
  for (int corner = 0; corner < 4; corner++) {
    int64_t value = apply(operation, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low);
    result = (interval){least(result.low, value), most(result.high, value)};
  }
  return result;
}

static interval clamped(int64_t low, int64_t high, int64_t floor) {
  return (interval){clamp(low, floor), clamp(high, floor)};
}

interval size_range(const scope *in, fmt_size size) {
  const interval malformed = {0, TOO_LARGE};
  interval stack[FMT_MAX_FORMULA_DEPTH];
  int depth = 0;
  EACH(i, size) {
    fmt_term term = in->model->terms[i];
    if (term.operation > FMT_SYMBOL) {
      if (term.operation > FMT_MAX || depth-- < 2) return malformed;
      stack[depth - 1] = combine(term.operation, stack[depth - 1], stack[depth]);
    } else if (depth == FMT_MAX_FORMULA_DEPTH) {
      return malformed;
    } else if (term.operation == FMT_CONSTANT) {
      stack[depth++] = clamped(term.value, term.value, -TOO_LARGE);
    } else if (!in->plan || (uint64_t)term.value >= in->plan->symbols.count) {
      return malformed;
    } else {
      const fmt_symbol *symbol = &in->model->symbols[in->plan->symbols.first + term.value];
      stack[depth++] = in->low ? clamped(in->low[term.value], in->high[term.value], -TOO_LARGE)
                               : clamped(symbol->low, symbol->high, -TOO_LARGE);
    }
  }
  return depth == 1 ? clamped(stack[0].low, stack[0].high, 0) : malformed;
}

int64_t largest_shape(const scope *in, const fmt_tensor *tensor, int64_t *shape) {
  int64_t bytes = inta_type_size(tensor->type);
  EACH(i, tensor->shape) bytes = apply(FMT_MULTIPLY, bytes, *shape++ = size_range(in, in->model->sizes[i]).high);
  return bytes;
}
