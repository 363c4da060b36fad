// From items to latents. That is only a guess: whatever a decoder would not give back becomes an exception.
#pragma once
#include "dictionary.h"
#include "loss.h"
#include "tile_plan.h"

typedef struct {
  Mapping mapping;
  const Tally* tally;  // for a dictionary
  const Loss* loss;    // NULL to keep every bit
  bool is_signed;
} Mapper;

// Returns 0 for what is past the limit, which is at most 2^53, or NaN. From 2^52 on, a float's last place is worth 1.
// So an addition rounds and the bits count up, which any CPU can do in vectors.
INLINE i64 nearest_integer(double value, double limit) {
  const double size = fabs(value) <= limit ? fabs(value) : 0;
  const i64 bits = size < 0x1p52 ? bits_of_float64(size + 0x1p52) : bits_of_float64(size) + (1ull << 52);
  const i64 integer = bits - bits_of_float64(0x1p52);
  return value < 0 ? -integer : integer;
}

INLINE i64 decimal_digits(double value, double power, Item item) {
  return nearest_integer(value * power, item.nbytes == 8 ? 0x1p53 : INT32_MAX);
}

INLINE u64 widen(u64 value, Item item, bool is_signed) {
  const u64 sign = (u64)is_signed << (item.bits - 1);
  return ((value & item.mask) ^ sign) - sign;
}

// Finds what `base + x * factor` should come to, in 64 bits.
static void find_integers(const Mapper* mapper, Item item, const u64* items, int count, u64* restrict integers) {
  if (mapper->mapping.kind == DECIMAL) {
    _Alignas(64) double floats[ROW_LENGTH];
    floats_of(item, items, count, floats);
    const double power = POWERS_OF_TEN[mapper->mapping.exponent];
    for (int i = 0; i < count; i++) integers[i] = decimal_digits(floats[i], power, item);
  } else {
    const bool is_signed = mapper->is_signed;
    for (int i = 0; i < count; i++) integers[i] = widen(items[i], item, is_signed);
  }
}

// Multiplies by the inverse modulo 2^64, which is exact for multiples. For the rest it is huge, and they get 0.
static void divide(u64* integers, int count, u64 base, u64 factor) {
  const int twos = trailing_zeros(factor);
  const u64 odd = factor >> twos;
  u64 inverse = odd;
  for (int i = 0; i < 5; i++) inverse *= 2 - odd * inverse;  // each step doubles the 3 bits that are right at first
  const i64 limit = INT64_MAX / factor;
  for (int i = 0; i < count; i++) {
    const i64 quotient = ((i64)(integers[i] - base) >> twos) * inverse;
    integers[i] = quotient >= -limit && quotient <= limit ? quotient : 0;
  }
}

static void guess_latents(const Mapper* mapper, Item item, const u64* items, int count, u64* restrict latents) {
  const Mapping* mapping = &mapper->mapping;
  if (mapping->kind == IDENTITY) {
    memcpy(latents, items, count * sizeof(u64));
  } else if (mapping->kind == MAGNITUDES) {
    const u64 half = 1ull << mapping->dropped_bits >> 1;
    for (int i = 0; i < count; i++)
      latents[i] = ((items[i] & item.mask >> 1) + half) >> mapping->dropped_bits << 1 | items[i] >> (item.bits - 1);
  } else if (mapping->kind == QUANTISED) {
    _Alignas(64) double floats[ROW_LENGTH];
    floats_of(item, items, count, floats);
    const double limit = 2ll << mantissa_bits(item);
    for (int i = 0; i < count; i++) latents[i] = nearest_integer(floats[i] / mapping->step, limit);
  } else if (mapping->kind == DICTIONARY) {
    for (int i = 0; i < count; i++) latents[i] = mapper->tally->indexes[slot_of(mapper->tally, items[i])];
  } else {
    find_integers(mapper, item, items, count, latents);
    divide(latents, count, widen(mapping->base, item, mapper->is_signed), mapping->factor);
  }
}

// Fills in the tile's latents, and marks its exceptions.
static void find_latents(const Mapper* mapper, Item item, const u64* items, Tile* restrict tile) {
  const int count = tile->count;
  guess_latents(mapper, item, items, count, tile->latents);
  if (mapper->mapping.kind == IDENTITY) {
    memset(tile->is_exception, false, count);
    return;
  }
  _Alignas(64) u64 restored[ROW_LENGTH], is_exception[ROW_LENGTH];  // flags as wide as items suit vectors best
  memcpy(restored, tile->latents, count * sizeof(u64));
  apply_mapping(&mapper->mapping, item, restored, count);
  if (mapper->loss)
    find_forbidden_losses(mapper->loss, item, items, restored, count, is_exception);
  else
    for (int i = 0; i < count; i++) is_exception[i] = restored[i] != items[i];
  store_numbers(tile->is_exception, count, 1, is_exception);
}
