// Between floats and their bits. The 16-bit floats are converted by hand, since C lacks them.
#pragma once
#include "items.h"

typedef union {
  float value;
  u32 bits;
} Float32;

typedef union {
  double value;
  u64 bits;
} Float64;

INLINE u32 bits_of_float32(float value) { return (Float32){.value = value}.bits; }
INLINE u64 bits_of_float64(double value) { return (Float64){.value = value}.bits; }
INLINE float float32_of(u32 bits) { return (Float32){.bits = bits}.value; }
INLINE double float64_of(u64 bits) { return (Float64){.bits = bits}.value; }

enum { HALF_INFINITY = 0x7C00, HALF_SMALLEST_NORMAL = 0x400, HALF_DROPPED_BITS = 13, HALF_BIAS_GAP = (127 - 15) << 23 };

// Rounds to the nearest, ties to even.
INLINE u32 round_off(u32 bits, int dropped) {
  return (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

// These two are not for NaN.
INLINE u32 bits_of_bfloat16(float value) { return round_off(bits_of_float32(value), 16); }

INLINE u32 bits_of_float16(float value) {
  const float size = fabsf(value);
  const u32 rounded = round_off(bits_of_float32(size) - HALF_BIAS_GAP, HALF_DROPPED_BITS);
  const u32 normal = rounded < HALF_INFINITY ? rounded : HALF_INFINITY;
  // The last place of 0.5 is worth the smallest float16, so the addition does the rounding.
  const u32 denormal = bits_of_float32(size + 0.5f) & 0xFFFF;
  return bits_of_float32(value) >> 31 << 15 | (size < 0x1p-14f ? denormal : normal);
}

// NaN gives an infinity.
INLINE float float16_of(u32 bits) {
  const i32 magnitude = bits & 0x7FFF;
  const float normal = float32_of((magnitude << HALF_DROPPED_BITS) + HALF_BIAS_GAP);
  const float finite = magnitude < HALF_SMALLEST_NORMAL ? magnitude * 0x1p-24f : normal;
  return float32_of(bits >> 15 << 31 | bits_of_float32(magnitude < HALF_INFINITY ? finite : INFINITY));
}

// These two are for floats of 16 bits and more.
INLINE int mantissa_bits(Item item) {
  return item.nbytes == 8 ? 52 : item.nbytes == 4 ? 23 : item.kind == BFLOAT ? 7 : 10;
}

static void floats_of(Item item, const u64* restrict items, int count, double* restrict floats) {
  if (item.nbytes == 8)
    memcpy(floats, items, count * sizeof(double));
  else if (item.nbytes == 4 || item.kind == BFLOAT)
    for (int i = 0; i < count; i++) floats[i] = float32_of((u32)items[i] << (32 - item.bits));
  else
    for (int i = 0; i < count; i++) floats[i] = float16_of(items[i]);
}
