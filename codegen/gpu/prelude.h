/* OpenCL C: gives the loop generator's code the types and functions that it has on a CPU. */
#pragma OPENCL FP_CONTRACT OFF /* only the sums of products ask for `mad` */

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define INT64_MIN LONG_MIN
#define INT64_MAX LONG_MAX
#define UINT8_MAX UCHAR_MAX
#define UINT16_MAX USHRT_MAX
#define UINT32_MAX UINT_MAX
#define UINT64_MAX ULONG_MAX
#define INT64_C(number) number##L
#define UINT64_C(number) number##UL

#define INTA_INF INFINITY
#define INTA_NAN NAN

typedef int inta_index;
typedef ushort inta_half;

/* The type in which half-precision layers multiply. Every device can store halves, and not all compute with them. */
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half inta_narrow;
typedef half4 inta_narrow4;
#define inta_load_narrow4(quad, halves) vload4(quad, (global const half *)(halves))
#else
typedef float inta_narrow;
typedef float4 inta_narrow4;
#define inta_load_narrow4(quad, halves) vloada_half4(quad, (global const half *)(halves))
#endif

static inline float inta_from_half(inta_half bits) { return vload_half(0, (private const half *)&bits); }

static inline inta_half inta_to_half(float x) {
  inta_half bits;
  vstore_half_rte(x, 0, (private half *)&bits);
  return bits;
}

#define inta_abs_f32 fabs
#define inta_atan_f32 atan
#define inta_copysign_f32(x, sign) copysign((float)(x), sign)
#define inta_cos_f32 cos
#define inta_erf_f32 erf
#define inta_exp_f32 exp
#define inta_floor_f32 floor
#define inta_log_f32 log
#define inta_pow_f32 pow
#define inta_rem_f32 fmod
#define inta_round_f32 rint
#define inta_sin_f32 sin
#define inta_sqrt_f32 sqrt
#define inta_tanh_f32 tanh
#define inta_trunc_f32 trunc
