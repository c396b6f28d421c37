/* What OpenCL C 1.2 has built in, under the names that kernels use. */
#pragma OPENCL FP_CONTRACT OFF /* only the sums of products ask for `mad` */

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define inta_index int
#define inta_half ushort

#define inta_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define inta_is_spare(group, count) 0 /* PoCL 3.1 miscompiles a kernel that may return before a barrier. */
#define inta_uniform(x, item) (x)
#define inta_float4(x, y, z, w) ((float4)(x, y, z, w))
#define inta_uint4(x, y, z, w) ((uint4)(x, y, z, w))
#define inta_to_float4 convert_float4
#define inta_mad mad
#define inta_mad4(x, y, total) mad((float4)(x), y, total)
#define inta_multiply_high mul_hi

#if defined(cl_khr_integer_dot_product) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define inta_dot(x, y) as_uint(dot_4x8packed_ss_int(x, y))
#elif defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define inta_dot(x, y) as_uint(arm_dot(as_char4(x), as_char4(y)))
#else
static inline uint inta_dot(uint x, uint y) {
  const int4 products = convert_int4(as_char4(x)) * convert_int4(as_char4(y));
  return as_uint(products.x + products.y + products.z + products.w);
}
#endif

static inline float inta_from_half(ushort bits) { return vload_half(0, (private const half *)&bits); }

static inline ushort inta_to_half(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (private half *)&bits);
  return bits;
}

/* This type holds half-precision weights in local memory. Every device can load halves, but not all can hold them. */
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define inta_narrow4 half4
#define inta_narrow as_half4
#else
#define inta_narrow4 float4
static inline float4 inta_narrow(uint2 halves) { return vload_half4(0, (private const half *)&halves); }
#endif
#define inta_widen convert_float4

#define inta_abs_f32 fabs
#define inta_atan_f32 atan
#define inta_bits_f32 as_uint
#define inta_copysign_f32(x, sign) copysign((float)(x), sign)
#define inta_cos_f32 cos
#define inta_erf_f32 erf
#define inta_exp_f32 exp
#define inta_floor_f32 floor
#define inta_from_bits_f32 as_float
#define inta_log_f32 log
#define inta_pow_f32 pow
#define inta_rem_f32 fmod
#define inta_round_f32 rint
#define inta_sin_f32 sin
#define inta_sqrt_f32 sqrt
#define inta_tanh_f32 tanh
#define inta_trunc_f32 trunc
