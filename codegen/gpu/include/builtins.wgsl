// What WGSL has built in, under the names that kernels use, and the 64-bit integers that it lacks.
// The printer reads each function's types from its first line. A kernel takes only the definitions that it reaches.

fn inta_barrier() { workgroupBarrier(); }

// A long line of groups is folded into a rectangle, which may have a few too many.
fn inta_is_spare(group: i32, count: i32) -> bool { return group >= count; }

// A loop with a barrier must have bounds that WGSL can prove to be the same for the whole group.
var<workgroup> inta_agreed: i32;
fn inta_uniform(x: i32, item: i32) -> i32 {
  if item == 0 { inta_agreed = x; }
  return workgroupUniformLoad(&inta_agreed);
}

// WGSL lets a compiler fuse and reorder float arithmetic, but not across an xor with a zero that it cannot see.
fn inta_pinned(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ (offsets[0].x >> 31u)); }

fn inta_float4(x: f32, y: f32, z: f32, w: f32) -> vec4f { return vec4f(x, y, z, w); }
fn inta_uint4(x: u32, y: u32, z: u32, w: u32) -> vec4u { return vec4u(x, y, z, w); }
fn inta_to_float4(x: vec4u) -> vec4f { return vec4f(x); }
fn inta_mad(x: f32, y: f32, total: f32) -> f32 { return fma(x, y, total); }
fn inta_mad4(x: f32, y: vec4f, total: vec4f) -> vec4f { return fma(vec4f(x), y, total); }
fn inta_dot(x: u32, y: u32) -> u32 { return u32(inta_dot_bytes(x, y)); }
fn inta_narrow(halves: vec2u) -> inta_narrow4 {
  return inta_narrow4(vec4f(unpack2x16float(halves.x), unpack2x16float(halves.y)));
}
fn inta_widen(x: inta_narrow4) -> vec4f { return vec4f(x); }
fn inta_from_half(bits: u32) -> f32 { return unpack2x16float(bits).x; }

fn inta_bits_f32(x: f32) -> u32 { return bitcast<u32>(x); }
fn inta_from_bits_f32(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn inta_is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn inta_abs_f32(x: f32) -> f32 { return abs(x); }
fn inta_copysign_f32(x: f32, signed: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(signed) & 0x80000000u));
}
fn inta_floor_f32(x: f32) -> f32 { return floor(x); }
fn inta_round_f32(x: f32) -> f32 { return round(x); }
fn inta_trunc_f32(x: f32) -> f32 { return trunc(x); }
fn inta_sqrt_f32(x: f32) -> f32 { return sqrt(x); }

// A 64-bit integer is its low word and its high word.
alias int64 = vec2u;
alias uint64 = vec2u;

fn inta_multiply_words(x: u32, y: u32) -> uint64 {
  let low = (x & 0xffffu) * (y & 0xffffu);
  let first = (x >> 16u) * (y & 0xffffu) + (low >> 16u);
  let second = (x & 0xffffu) * (y >> 16u) + (first & 0xffffu);
  return vec2u(x * y, (x >> 16u) * (y >> 16u) + (first >> 16u) + (second >> 16u));
}
fn inta_multiply_high(x: i32, y: i32) -> i32 {
  return i32(inta_multiply_words(u32(x), u32(y)).y) - ((x >> 31u) & y) - ((y >> 31u) & x);
}
fn long_of(x: i32) -> int64 { return vec2u(u32(x), u32(x >> 31u)); }
fn long_add(x: uint64, y: uint64) -> uint64 { return vec2u(x.x + y.x, x.y + y.y + u32(x.x + y.x < x.x)); }
fn long_sub(x: uint64, y: uint64) -> uint64 { return vec2u(x.x - y.x, x.y - y.y - u32(x.x < y.x)); }
fn long_mul(x: uint64, y: uint64) -> uint64 { return inta_multiply_words(x.x, y.x) + vec2u(0u, x.x * y.y + x.y * y.x); }
fn long_negated(x: int64, sign_word: u32) -> int64 { return select(x, long_sub(vec2u(), x), i32(sign_word) < 0); }
fn long_less_u(x: uint64, y: uint64) -> bool { return select(x.y < y.y, x.x < y.x, x.y == y.y); }
fn long_less_i(x: int64, y: int64) -> bool { return select(i32(x.y) < i32(y.y), x.x < y.x, x.y == y.y); }
fn long_left(x: uint64, n: u32) -> uint64 {
  return select(vec2u(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n))), vec2u(0u, x.x << n), n >= 32u);
}
fn long_right_u(x: uint64, n: u32) -> uint64 {
  return select(vec2u((x.x >> n) | ((x.y << 1u) << (31u - n)), x.y >> n), vec2u(x.y >> n, 0u), n >= 32u);
}
fn long_right_i(x: int64, n: u32) -> int64 {
  let signs = vec2u(u32(i32(x.y) >> 31u));
  return long_right_u(x ^ signs, n) ^ signs;
}
fn long_div_u(x: uint64, y: uint64) -> uint64 {
  if (x.y | y.y) == 0u { return vec2u(x.x / y.x, 0u); }
  var quotient = vec2u();
  var rest = x;
  for (var n = 63u; n < 64u; n--) {
    if !long_less_u(long_right_u(rest, n), y) {
      rest = long_sub(rest, long_left(y, n));
      quotient |= long_left(vec2u(1u, 0u), n);
    }
  }
  return quotient;
}
fn long_div_i(x: int64, y: int64) -> int64 {
  return long_negated(long_div_u(long_negated(x, x.y), long_negated(y, y.y)), x.y ^ y.y);
}
fn long_rem_u(x: uint64, y: uint64) -> uint64 { return long_sub(x, long_mul(long_div_u(x, y), y)); }
fn long_rem_i(x: int64, y: int64) -> int64 { return long_sub(x, long_mul(long_div_i(x, y), y)); }

// A sticky bit records what is shifted out, so that the word rounds as the whole number would.
fn long_to_float_u(x: uint64) -> f32 {
  let excess = 32u - countLeadingZeros(x.y);
  let kept = long_right_u(x, excess);
  return ldexp(f32(kept.x | u32(any(long_left(kept, excess) != x))), i32(excess));
}
fn long_to_float_i(x: int64) -> f32 {
  return bitcast<f32>(bitcast<u32>(long_to_float_u(long_negated(x, x.y))) | (x.y & 0x80000000u));
}
fn long_of_float(x: f32) -> int64 {
  let bits = bitcast<u32>(x);
  let digits = vec2u((bits & 0x7fffffu) | 0x800000u, 0u);
  let exponent = (bits >> 23u) & 255u;
  let small = long_right_u(digits, min(150u - exponent, 63u));
  return long_negated(select(small, long_left(digits, exponent - 150u), exponent > 150u), bits);
}
