// The mappings from latents to items, and their parameters.
#pragma once
#include "floats.h"
#include "layout.h"

typedef struct {
  int kind, dropped_bits, exponent, entry_count;
  double step;
  u64 base, factor;
  u64 entries[MAX_ENTRIES];  // 0 past the count
} Mapping;

static const double POWERS_OF_TEN[MAX_EXPONENT + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static int parameters_nbytes(const Mapping* mapping, Item item) {
  if (mapping->kind == MAGNITUDES) return 1;
  if (mapping->kind == QUANTISED) return larger(item.nbytes, 4);
  if (mapping->kind == DICTIONARY) return 1 + mapping->entry_count * item.nbytes;
  return mapping->kind == IDENTITY ? 0 : 2 * item.nbytes + (mapping->kind == DECIMAL);
}

// Returns whether the parameters are valid, and the mapping suits the item type.
static bool read_parameters(Mapping* mapping, Item item, Bytes* input) {
  if (!input->size) return false;  // a tile must follow in any case
  mapping->entry_count = input->data[0] + 1;
  const u8* at = take(input, parameters_nbytes(mapping, item));
  if (!at) return false;
  const bool is_float = item.kind != INTEGER;
  switch (mapping->kind) {
    case MAGNITUDES:
      mapping->dropped_bits = at[0];
      return is_float && mapping->dropped_bits < item.bits - 1;
    case QUANTISED:
      mapping->step = item.nbytes == 8 ? float64_of(load(at, 8)) : float32_of(load(at, 4));
      const double smallest_normal = item.nbytes == 8 ? 0x1p-1022 : 0x1p-126;
      return is_float && item.nbytes >= 2 && mapping->step >= smallest_normal && mapping->step < INFINITY;
    case DICTIONARY:
      for (int i = 0; i < mapping->entry_count; i++) mapping->entries[i] = load(at + 1 + i * item.nbytes, item.nbytes);
      return true;
    case SCALED:
    case DECIMAL:
      mapping->base = load(at, item.nbytes);
      mapping->factor = load(at + item.nbytes, item.nbytes);
      if (mapping->kind == SCALED) return true;
      mapping->exponent = at[2 * item.nbytes];
      return is_float && item.nbytes >= 4 && mapping->exponent <= MAX_EXPONENT;
  }
  return true;
}

static void write_parameters(const Mapping* mapping, Item item, u8* at) {
  if (mapping->kind == MAGNITUDES) {
    *at = mapping->dropped_bits;
  } else if (mapping->kind == QUANTISED) {
    store(at, larger(item.nbytes, 4),
          item.nbytes == 8 ? bits_of_float64(mapping->step) : bits_of_float32(mapping->step));
  } else if (mapping->kind == DICTIONARY) {
    *at = mapping->entry_count - 1;
    store_numbers(at + 1, mapping->entry_count, item.nbytes, mapping->entries);
  } else if (mapping->kind != IDENTITY) {
    at = append(at, item.nbytes, mapping->base);
    at = append(at, item.nbytes, mapping->factor);
    if (mapping->kind == DECIMAL) *at = mapping->exponent;
  }
}

static void multiply_by_step(double step, Item item, u64* values, int count) {
  if (item.nbytes == 8)
    for (int i = 0; i < count; i++) values[i] = bits_of_float64((i64)values[i] * step);
  else if (item.nbytes == 4)
    for (int i = 0; i < count; i++) values[i] = bits_of_float32((i32)values[i] * (float)step);
  else if (item.kind == BFLOAT)
    for (int i = 0; i < count; i++) values[i] = bits_of_bfloat16((int16_t)values[i] * (float)step);
  else
    for (int i = 0; i < count; i++) values[i] = bits_of_float16((int16_t)values[i] * (float)step);
}

// Turns latents into items, in place. The bits above a latent's own may be anything.
static void apply_mapping(const Mapping* mapping, Item item, u64* restrict values, int count) {
  const u64 base = mapping->base, factor = mapping->factor;
  const double power = POWERS_OF_TEN[mapping->exponent];
  if (mapping->kind == MAGNITUDES)
    for (int i = 0; i < count; i++)
      values[i] = (values[i] & 1) << (item.bits - 1) | (values[i] >> 1 << mapping->dropped_bits & item.mask >> 1);
  else if (mapping->kind == QUANTISED)
    multiply_by_step(mapping->step, item, values, count);
  else if (mapping->kind == SCALED)
    for (int i = 0; i < count; i++) values[i] = (base + values[i] * factor) & item.mask;
  else if (mapping->kind == DECIMAL && item.nbytes == 8)
    for (int i = 0; i < count; i++) values[i] = bits_of_float64((i64)(base + values[i] * factor) / power);
  else if (mapping->kind == DECIMAL)
    for (int i = 0; i < count; i++) values[i] = bits_of_float32((i32)(base + values[i] * factor) / power);
  else if (mapping->kind == DICTIONARY)
    _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) values[i] = mapping->entries[values[i] % MAX_ENTRIES];
}
