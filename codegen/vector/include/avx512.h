/* AVX-512 with BW, and VNNI where there is that. Part of vector.h. */

#define KEEP(vector) __asm__("" : "+v"(vector))
#define vf_round __builtin_elementwise_roundeven
#define vf_floor __builtin_elementwise_floor

#define vi_mul_high vi_mul_high
INLINE vi vi_mul_high(vi x, vi y) {
  const vi odd_x = __builtin_shufflevector(x, x, 1, 1, 3, 3, 5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15);
  const vi odd_y = __builtin_shufflevector(y, y, 1, 1, 3, 3, 5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15);
  const vi even = (vi)__builtin_ia32_pmuldq512(x, y), odd = (vi)__builtin_ia32_pmuldq512(odd_x, odd_y);
  return __builtin_shufflevector(even, odd, 1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31);
}

typedef VECTOR(char, 64) v_chars;
#define vi_dot_u8_pairs(sum, x, y) vi_dot_i16(sum, __builtin_ia32_pmaddubsw512((v_chars)(x), (v_chars)(y)), 1 + (v_shorts){0})

#ifdef __AVX512VNNI__
#define vi_dot_u8_dot vi_dot_u8_dot
INLINE vi vi_dot_u8_dot(vi sum, vi x, vi y) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
}
#define vi_dot_i16 vi_dot_i16
INLINE vi vi_dot_i16(vi sum, vi x, vi y) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
  return sum;
}
#else
#define vi_dot_i16(sum, x, y) vi_add(sum, __builtin_ia32_pmaddwd512((v_shorts)(x), (v_shorts)(y)))
#endif
