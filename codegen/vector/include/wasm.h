/* WebAssembly's 128-bit SIMD. Part of vector.h. */

#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor
#define vf_max __builtin_elementwise_maximum
#define vf_min __builtin_elementwise_minimum

/* Each gives its first operand if either is NaN. */
#define vf_at_least __builtin_wasm_pmax_f32x4
#define vf_at_most __builtin_wasm_pmin_f32x4

#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_wasm_dot_s_i32x4_i16x8((v_shorts)(x), (v_shorts)(y)))
