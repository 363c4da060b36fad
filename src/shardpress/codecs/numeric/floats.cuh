// The float types. Each converts between its bits, at the top of a word, and the type that we compute in.
// Products go through intrinsics, which the compiler never fuses: every back end must round at the same places.
#pragma once
#include "item_type.cuh"
#include "words.cuh"

namespace shardpress::numeric {

struct Float64 {
  using Real = double;
  static constexpr u32 MANTISSA_BITS = 52;
  SP_DEVICE static double value_of(u64 bits) { return __longlong_as_double(i64(bits)); }
  SP_DEVICE static u64 bits_of(double value) { return __double_as_longlong(value); }
};

struct Float32 {
  using Real = float;
  static constexpr u32 MANTISSA_BITS = 23;
  SP_DEVICE static float value_of(u32 bits) { return __uint_as_float(bits); }
  SP_DEVICE static u32 bits_of(float value) { return __float_as_uint(value); }
};

struct Bfloat16 : Float32 {
  static constexpr u32 MANTISSA_BITS = 7;
  // `value` is not NaN.
  SP_DEVICE static u32 bits_of(float value) {
    const u32 bits = __float_as_uint(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
  }
};

struct Float16 {
  using Real = float;
  static constexpr u32 MANTISSA_BITS = 10;

  SP_DEVICE static float value_of(u32 bits) {
#ifdef __CUDACC__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits >> 16)));
    return value;
#else
    return __builtin_bit_cast(_Float16, u16(bits >> 16));
#endif
  }

  SP_DEVICE static u32 bits_of(float value) {
#ifdef __CUDACC__
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return u32(bits) << 16;
#else
    return u32(__builtin_bit_cast(u16, _Float16(value))) << 16;
#endif
  }
};

// The float type that fills a word.
SP_DEVICE Float32 full_float(u32) { return {}; }
SP_DEVICE Float64 full_float(u64) { return {}; }
template <class Word>
using FullFloat = decltype(full_float(Word()));

// `converter.convert<Float>(arguments...)` for the float type, which has at least 16 bits.
template <class Word, class Converter, class... Arguments>
SP_DEVICE auto convert_as(ItemType type, const Converter& converter, Arguments&... arguments) {
  if constexpr (sizeof(Word) == sizeof(u32)) {
    if (type.kind() == Kind::bfloat) return converter.template convert<Bfloat16>(arguments...);
    if (type.nbytes() == sizeof(u16)) return converter.template convert<Float16>(arguments...);
  }
  return converter.template convert<FullFloat<Word>>(arguments...);
}

SP_DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
SP_DEVICE double product(double a, double b) { return __dmul_rn(a, b); }

// They saturate, and NaN gives no particular value.
SP_DEVICE i32 nearest_integer(float value) { return __float2int_rn(value); }
SP_DEVICE i64 nearest_integer(double value) { return __double2ll_rn(value); }

}  // namespace shardpress::numeric
