// The headers of this folder are both C and CUDA C++, so that the CPU and the kernels compute the same bits.
#pragma once

#ifdef __cplusplus
#include "../primitives/bytes.cuh"

using namespace shardpress;

#define GRID_FUNCTION SP_DEVICE
// For a function that also runs in the compiler.
#define GRID_CONSTEXPR __host__ __device__ constexpr
#define GRID_TABLE static constexpr
#define GRID_UNROLL _Pragma("unroll")

GRID_FUNCTION u32 grid_bit_length(u32 value) { return 32 - __clz(value); }
// It is never fused with a sum.
GRID_FUNCTION double grid_product(double a, double b) { return __dmul_rn(a, b); }
#else
#include "../numeric/on_cpu/words.h"

#define GRID_FUNCTION INLINE
#define GRID_CONSTEXPR static
#define GRID_UNROLL
#define GRID_TABLE static const

GRID_FUNCTION u32 grid_bit_length(u32 value) { return 31 - __builtin_clz(2 * value + 1); }
GRID_FUNCTION double grid_product(double a, double b) { return a * b; }
#endif

GRID_FUNCTION i32 grid_min(i32 a, i32 b) { return a < b ? a : b; }
GRID_FUNCTION i32 grid_max(i32 a, i32 b) { return a > b ? a : b; }
GRID_FUNCTION i32 grid_clamp(i32 value, i32 least, i32 most) { return grid_min(grid_max(value, least), most); }
GRID_FUNCTION u32 grid_magnitude(i32 value) { return value < 0 ? -(u32)value : value; }
// For a count under 32.
GRID_FUNCTION u32 grid_low_bits(u32 count) { return (1u << count) - 1; }

// The value of a float's bits. It is `float64` if it is wide, and otherwise `float32`.
GRID_FUNCTION double grid_value_of(u64 bits, bool is_wide) {
  const u32 narrow_bits = (u32)bits;
  float narrow;
  double wide;
  memcpy(&narrow, &narrow_bits, sizeof narrow);
  memcpy(&wide, &bits, sizeof wide);
  return is_wide ? wide : narrow;
}

// The bits of the nearest float.
GRID_FUNCTION u64 grid_bits_of(double value, bool is_wide) {
  const float narrow = (float)value;
  u32 narrow_bits;
  u64 bits;
  memcpy(&narrow_bits, &narrow, sizeof narrow);
  memcpy(&bits, &value, sizeof bits);
  return is_wide ? bits : narrow_bits;
}
