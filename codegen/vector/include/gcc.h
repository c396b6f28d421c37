/* Emulates clang's builtins on gcc, for sources from `--emit c`. gcc gets the generic vector code. Part of vector.h. */

#pragma GCC diagnostic ignored "-Wpsabi"
#define UNROLL
#define ROLLED
#define IN_PAIRS

#define LANEWISE(x, y, formula)                   \
  ({                                              \
    __typeof__(x) each = x;                       \
    for (int lane = 0; lane < LANES; lane++) {    \
      const __typeof__(each[0]) a = each[lane];   \
      const __typeof__(each[0]) b = (y)[lane];    \
      each[lane] = ((void)b, formula);            \
    }                                             \
    each;                                         \
  })
#define __builtin_elementwise_abs(x) \
  LANEWISE(x, x, _Generic(a, float: __builtin_fabsf((float)a), default: a < 0 ? (int32_t)(0u - (uint32_t)a) : a))
#define __builtin_elementwise_copysign(x, y) LANEWISE(x, y, __builtin_copysignf(a, b))
#define __builtin_elementwise_sqrt(x) LANEWISE(x, x, __builtin_sqrtf(a))
#define __builtin_elementwise_max(x, y) LANEWISE(x, y, a > b ? a : b)
#define __builtin_elementwise_min(x, y) LANEWISE(x, y, a < b ? a : b)

/* Schedules may rely on this rounding only once. Without the instruction, gcc calls the C library. */
INLINE vf vf_fused(vf x, vf y, vf z) { return LANEWISE(x, y, __builtin_fmaf(a, b, z[lane])); }
#define __builtin_elementwise_fma vf_fused
