/* SSE2, which every x86-64 has. Part of vector.h. */

#define KEEP(vector) __asm__("" : "+x"(vector))
#define vf_at_least(x, low) __builtin_ia32_maxps(low, x)
#define vf_at_most(x, high) __builtin_ia32_minps(high, x)
#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_ia32_pmaddwd128((v_shorts)(x), (v_shorts)(y)))
#define narrowed_words __builtin_ia32_packssdw128
#define narrowed_shorts(x, y) (v_bytes)__builtin_ia32_packsswb128(x, y)
