// Finds the mappings' parameters from a sample, on the CPU.
#pragma once
#include "../numeric/on_cpu/latents.h"
#include "../numeric/on_cpu/sampling.h"

// An exception costs its item, and at worst a mask of its own.
INLINE int exception_bits(Item item) { return item.bits + GROUP_LENGTH; }

static bool find_dictionary(Mapping* mapping, Tally* tally, Item item, Bytes content, const u64* sample) {
  enum { MAX_DIFFERENT = 180 };  // 256 draws from 256 equally common items give about 162 different ones
  if (count_items(tally, sample, SAMPLE_LENGTH) > MAX_DIFFERENT) return false;
  const i64 count = content.size / item.nbytes;
  for (i64 first = 0; first < count; first += ROW_LENGTH) {
    u64 items[ROW_LENGTH];
    const int length = smaller(count - first, ROW_LENGTH);
    load_items(content.data + first * item.nbytes, length, item, items);
    count_items(tally, items, length);
  }
  choose_entries(tally, mapping, item);
  return true;
}

// Each digit costs every item some bits, and each item that has more digits costs an exception.
static bool find_exponent(Mapping* mapping, Item item, const u64* sample) {
  double floats[SAMPLE_LENGTH], best_bits = INFINITY;
  floats_of(item, sample, SAMPLE_LENGTH, floats);
  int best_misses = SAMPLE_LENGTH;
  for (int exponent = 0; exponent <= MAX_EXPONENT; exponent++) {
    const double digit_bits = SAMPLE_LENGTH * exponent * log2(10), power = POWERS_OF_TEN[exponent];
    if (digit_bits >= best_bits) break;
    i64 misses = 0;
    for (int i = 0; i < SAMPLE_LENGTH; i++) {
      const double restored = decimal_digits(floats[i], power, item) / power;
      misses += (item.nbytes == 8 ? restored : (float)restored) != floats[i];
    }
    const double bits = digit_bits + misses * exception_bits(item);
    if (bits < best_bits) mapping->exponent = exponent, best_bits = bits, best_misses = misses;
  }
  return best_misses < SAMPLE_LENGTH / 2;
}

INLINE u64 distance(u64 a, u64 b) { return (i64)(a - b) >= 0 ? a - b : b - a; }

static u64 common_divisor(u64 a, u64 b) { return b ? common_divisor(b, a % b) : a; }

// Each block of the sample proposes its own divisor, so that an outlier spoils only one proposal.
static bool find_factor(Mapper* mapper, Item item, const u64* sample) {
  enum { BLOCK_LENGTH = 16 };
  u64 integers[SAMPLE_LENGTH];
  find_integers(mapper, item, sample, SAMPLE_LENGTH, integers);
  Mapping* mapping = &mapper->mapping;
  mapping->base = 0, mapping->factor = 1;
  int best_bits = 0;
  for (const u64* block = integers; block < integers + SAMPLE_LENGTH; block += BLOCK_LENGTH) {
    u64 base = block[0], factor = 0;
    for (int j = 1; j < BLOCK_LENGTH / 2 && factor != 1; j++) factor = common_divisor(distance(block[j], base), factor);
    if (factor <= 1 || factor > item.mask >> 1) continue;
    if (factor == mapping->factor && distance(base, mapping->base) % factor == 0) continue;  // it was tried
    int misses = 0;
    for (int i = 0; i < SAMPLE_LENGTH; i++) misses += distance(integers[i], base) % factor != 0;
    const int saved_bits = (SAMPLE_LENGTH - misses) * (bit_length(factor) - 1) - misses * exception_bits(item);
    if (saved_bits > best_bits) mapping->base = base, mapping->factor = factor, best_bits = saved_bits;
  }
  return best_bits > 0;
}

// Returns whether the mapper's kind of mapping is worth a trial.
static bool find_parameters(Mapper* mapper, Tally* tally, Item item, Bytes content, const u64* sample) {
  Mapping* mapping = &mapper->mapping;
  switch (mapping->kind) {
    case MAGNITUDES:
      mapping->dropped_bits = unused_low_bits(item, sample);
      return item.kind != INTEGER;
    case DICTIONARY:
      return find_dictionary(mapping, tally, item, content, sample);
    case SCALED:
      return find_factor(mapper, item, sample);
    case DECIMAL:
      if (item.kind == INTEGER || item.nbytes < 4 || !find_exponent(mapping, item, sample)) return false;
      find_factor(mapper, item, sample);
  }
  return true;
}
