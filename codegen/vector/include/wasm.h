/* WebAssembly's 128-bit SIMD. Part of vector.h. */

/* An engine hoists all of a loop body's loads, so a body unrolled twice would spill its accumulators. */
#undef IN_PAIRS
#define IN_PAIRS ROLLED

#define OPAQUE(value)             \
  ({                              \
    __auto_type opaque = (value); \
    __asm__("" : "+r"(opaque));   \
    opaque;                       \
  })

#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor
#define vf_max __builtin_elementwise_maximum
#define vf_min __builtin_elementwise_minimum

/* Each gives its first operand if either is NaN. */
#define vf_at_least __builtin_wasm_pmax_f32x4
#define vf_at_most __builtin_wasm_pmin_f32x4

#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_wasm_dot_s_i32x4_i16x8((v_shorts)(x), (v_shorts)(y)))

#ifdef __wasm_relaxed_simd__
#define vf_fma __builtin_wasm_relaxed_madd_f32x4 /* The engine may round once or twice. */
#endif

#define narrowed_words __builtin_wasm_narrow_s_i16x8_i32x4
#define narrowed_shorts __builtin_wasm_narrow_s_i8x16_i16x8
