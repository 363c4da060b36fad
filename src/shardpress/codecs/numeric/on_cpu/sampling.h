// A few items from all over a chunk.
#pragma once
#include "items.h"

enum { SAMPLE_LENGTH = 256 };

// Picks one item from each of equal parts, but not at an even stride, which might beat with a period in the data.
INLINE u64 sample_index(u32 number, u64 count) {
  const u64 jitter = number * number * 0x9E3779B1u * count >> 32;
  return (number * count + jitter) / SAMPLE_LENGTH;
}

static void take_sample(Item item, Bytes content, u64* sample) {
  const i64 count = content.size / item.nbytes;
  for (int i = 0; i < SAMPLE_LENGTH; i++)
    sample[i] = load(content.data + sample_index(i, count) * item.nbytes, item.nbytes);
  put_in_byte_order(sample, SAMPLE_LENGTH, item);
}

// Floats that were once narrower, or are whole numbers, have many low bits that are always 0.
static int unused_low_bits(Item item, const u64* sample) {
  u64 merged = 0;
  for (int i = 0; i < SAMPLE_LENGTH; i++) merged |= sample[i];
  return smaller(trailing_zeros(merged), item.bits - 2);
}
