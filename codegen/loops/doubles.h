/* The elementary functions of doubles, from their series. docs/kernels.md gives their errors. */
#ifndef INTARSIA_DOUBLES_H
#define INTARSIA_DOUBLES_H

#include "scalars.h"

/* Loops of series stay loops: they are seldom hot, and unrolling them costs code and compile time. */
#ifdef __clang__
#define INTA_ROLLED _Pragma("clang loop unroll(disable)")
#else
#define INTA_ROLLED
#endif

#define INTA_HALF_PI 0x1.921fb54442d18p+0
#define INTA_LN2_HIGH 0x1.62e42feep-1 /* Its product with any exponent is exact. */
#define INTA_LN2_LOW 0x1.a39ef35793c76p-33
#define INTA_MANTISSA ((UINT64_C(1) << 52) - 1)

/* A double-double: the unevaluated sum of two doubles. */
typedef struct {
  double high, low;
} inta_pair;

static inline inta_pair inta_exact_sum(double a, double b) {
  const double sum = a + b, from_b = sum - a;
  return (inta_pair){sum, (a - (sum - from_b)) + (b - from_b)};
}

static inline inta_pair inta_exact_product(double a, double b) {
  const uint64_t top = ~((UINT64_C(1) << 27) - 1);
  const double a1 = inta_from_bits_f64(inta_bits_f64(a) & top), b1 = inta_from_bits_f64(inta_bits_f64(b) & top);
  const double a2 = a - a1, b2 = b - b1, product = a * b;
  return (inta_pair){product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2};
}

/* Computes x * 2^n, for n up to twice the range of exponents. */
static inline double inta_scale(double x, int n) {
  const int half = n / 2;
  return x * inta_from_bits_f64((uint64_t)(1023 + half) << 52) * inta_from_bits_f64((uint64_t)(1023 + n - half) << 52);
}

/* Returns the 53-bit mantissa of a finite nonzero x, and sets the exponent of its last bit. */
static inline uint64_t inta_mantissa(double x, int *exponent) {
  const int boost = inta_abs_f64(x) < 0x1p-1022 ? 54 : 0;
  const uint64_t bits = inta_bits_f64(boost ? x * 0x1p54 : x);
  *exponent = (int)(bits >> 52 & 0x7ff) - 1075 - boost;
  return (bits & INTA_MANTISSA) | UINT64_C(1) << 52;
}

/* Computes e^x - 1, for |x| < 0.35. */
static inline double inta_small_expm1(double x) {
  double tail = 0;
  INTA_ROLLED for (int n = 14; n > 1; n--) tail = (1 + tail) * (x / n);
  return x + x * tail;
}

static inline double inta_exp_pair(double x, double extra) {
  if (!(inta_abs_f64(x) < 750)) return x < 0 ? 0 : x * (double)INTA_INF;
  const double n = inta_round_f64(x * 0x1.71547652b82fep+0);
  return inta_scale(1 + inta_small_expm1((x - n * INTA_LN2_HIGH) - (n * INTA_LN2_LOW - extra)), (int)n);
}

static inline double inta_exp_f64(double x) { return inta_exp_pair(x, 0); }

/* Computes the logarithm of a finite positive x = m 2^n, as n log 2 + 2 atanh((m - 1) / (m + 1)). */
static inline inta_pair inta_log_pair(double x) {
  int n;
  double m = (double)(int64_t)inta_mantissa(x, &n) * 0x1p-52, tail = 0;
  n += 52;
  if (m > 1.4142135623730951) m /= 2, n++;
  const inta_pair below = inta_exact_sum(m, 1);
  const double s = (m - 1) / below.high;
  const inta_pair back = inta_exact_product(s, below.high);
  const double s_low = ((m - 1 - back.high) - back.low - s * below.low) / below.high;
  INTA_ROLLED for (int k = 25; k > 1; k -= 2) tail = (tail + 1.0 / k) * (s * s);
  const inta_pair head = inta_exact_sum(n * INTA_LN2_HIGH, 2 * s);
  return inta_exact_sum(head.high, head.low + n * INTA_LN2_LOW + 2 * (s * tail + s_low * (1 + s * s)));
}

static inline double inta_log_f64(double x) {
  if (x > 0 && x < (double)INTA_INF) return inta_log_pair(x).high;
  return x == 0 ? -(double)INTA_INF : x < 0 ? (double)INTA_NAN : x;
}

static inline double inta_pow_f64(double x, double y) {
  const double size = inta_abs_f64(x), infinity = (double)INTA_INF;
  const int is_whole = inta_round_f64(y) == y, is_odd = is_whole && inta_round_f64(y / 2) != y / 2;
  double result = 1;
  if (y == 0 || x == 1) return 1;
  if (x != x || y != y) return x + y;
  if (x < 0 && x > -infinity && !is_whole) return (double)INTA_NAN;
  if (size == 0 || size == infinity || inta_abs_f64(y) > 0x1p64) {
    result = size == 1 ? 1 : (size > 1) == (y > 0) ? infinity : 0;
  } else if (y == 0.5) {
    result = inta_sqrt_f64(size);
  } else if (is_whole && y > 0 && y <= 64 && (y <= 4 || size == inta_round_f64(size))) { /* exact, if it can be */
    double square = size;
    for (int n = (int)y; n; n >>= 1, square *= square) result *= n & 1 ? square : 1;
  } else {
    const inta_pair logarithm = inta_log_pair(size), power = inta_exact_product(y, logarithm.high);
    result = inta_exp_pair(power.high, power.low + y * logarithm.low);
  }
  return is_odd ? inta_copysign_f64(result, x) : result;
}

/* Computes the exact remainder by long division. */
static inline double inta_rem_f64(double x, double y) {
  if (!(inta_abs_f64(x) < (double)INTA_INF) || y != y || y == 0) return (double)INTA_NAN;
  if (inta_abs_f64(x) < inta_abs_f64(y)) return x;
  int above, exponent;
  uint64_t rest = inta_mantissa(x, &above);
  const uint64_t divisor = inta_mantissa(y, &exponent);
  for (;; rest <<= 1) {
    if (rest >= divisor) rest -= divisor;
    if (above-- == exponent) return inta_copysign_f64(inta_scale((double)(int64_t)rest, exponent), x);
  }
}

/* Reduces a finite x >= 0 by its nearest multiple of pi/2. `turns` gets that multiple, modulo 4. */
static inline double inta_less_quarter_turns(double x, uint32_t *turns) {
  if (x < 0x1p17) {
    const double n = inta_round_f64(x / INTA_HALF_PI);
    *turns = (uint32_t)n;
    return ((x - n * 0x1.921fb544p+0) - n * 0x1.0b4611a6p-34) - n * 0x1.3198a2e037073p-69;
  }
  /* This is Payne-Hanek reduction: only a window of 192 bits of 2/pi affects the product modulo 4. */
  static const uint32_t BITS[] = {
      0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
      0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
      0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
      0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
      0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab};
  int exponent;
  const uint64_t mantissa = inta_mantissa(x, &exponent);
  const int word = (exponent + 62) / 32, bit = (exponent + 62) % 32;
  uint64_t carry = 0, high = 0, low = 0;
  INTA_ROLLED for (int i = word + 5; i >= word; i--) {
    const uint64_t limb = (uint32_t)(((uint64_t)BITS[i] << 32 | BITS[i + 1]) >> (32 - bit));
    const uint64_t sum = (uint32_t)mantissa * limb + (uint32_t)carry;
    carry = (carry >> 32) + (sum >> 32) + (mantissa >> 32) * limb;
    low = low >> 32 | high << 32, high = high >> 32 | sum << 32;
  }
  *turns = (uint32_t)((high + (UINT64_C(1) << 61)) >> 62);
  return ((double)(int64_t)(high << 2 | low >> 62) + (double)(int64_t)(low << 2 >> 1) * 0x1p-63) * 0x1p-64 * INTA_HALF_PI;
}

/* Computes sin(x + extra * pi/2), for x >= 0. */
static inline double inta_turned_sin(double x, uint32_t extra) {
  if (!(x < (double)INTA_INF)) return (double)INTA_NAN;
  uint32_t turns;
  const double angle = inta_less_quarter_turns(x, &turns);
  const int is_cosine = (turns += extra) & 1;
  double tail = 0;
  INTA_ROLLED for (int n = 19 - is_cosine; n > 1; n -= 2) tail = -(1 + tail) * (angle * angle / (n * (n - 1)));
  const double size = is_cosine ? 1 + tail : angle + angle * tail;
  return turns & 2 ? -size : size;
}

static inline double inta_sin_f64(double x) { return inta_copysign_f64(1, x) * inta_turned_sin(inta_abs_f64(x), 0); }

static inline double inta_cos_f64(double x) { return inta_turned_sin(inta_abs_f64(x), 1); }

static inline double inta_atan_f64(double x) {
  const double size = inta_abs_f64(x), eighths = size > 2.4142 ? 2 : size > 0.4142 ? 1 : 0;
  const double t = eighths == 2 ? -1 / size : eighths == 1 ? (size - 1) / (size + 1) : size;
  double tail = 0;
  INTA_ROLLED for (int n = 43; n > 1; n -= 2) tail = -(tail + 1.0 / n) * (t * t);
  return inta_copysign_f64(eighths * (INTA_HALF_PI / 2) + (t + t * tail), x);
}

static inline double inta_tanh_f64(double x) {
  const double size = inta_abs_f64(x) > 20 ? 20 : inta_abs_f64(x);
  const double growth = size < 0.17 ? inta_small_expm1(2 * size) : inta_exp_f64(2 * size) - 1;
  return inta_copysign_f64(growth / (growth + 2), x);
}

/* Sums the series whose terms all have one sign, so that nothing cancels. */
static inline double inta_erf_f64(double x) {
  if (!(inta_abs_f64(x) < 6)) return x != x ? x : inta_copysign_f64(1, x);
  const double square = x * x;
  double sum = 1;
  INTA_ROLLED for (int n = 31 + 2 * (int)(16 * inta_abs_f64(x)); n > 1; n -= 2) sum = 1 + sum * (2 * square / n);
  return inta_copysign_f64(inta_min_f64(1.1283791670955126 * inta_exp_f64(-square) * inta_abs_f64(x) * sum, 1), x);
}

#endif
