// Between bytes in memory and items' values. A value has 64 bits whatever its width, so that one loop serves all.
#pragma once
#include "words.h"

enum { INTEGER, FLOAT, BFLOAT };
enum { UINT32_CODE = 2 };

typedef struct {
  u64 mask;
  u8 nbytes, bits, kind, phase;
  bool is_big_endian;
} Item;

// The inverse of `ItemType.code`.
INLINE Item item_of(int code) {
  const int nbytes = 1 << (code & 3);
  return (Item){low_bits(8 * nbytes), nbytes, 8 * nbytes, code >> 2 & 3, code >> 5, code & 16};
}

// Turns an item's bytes, read as a little-endian number, into its value, or back.
INLINE u64 in_byte_order(u64 value, Item item) {
  return item.is_big_endian ? __builtin_bswap64(value) >> (64 - item.bits) : value;
}

static void put_in_byte_order(u64* values, int count, Item item) {
  if (item.is_big_endian)
    for (int i = 0; i < count; i++) values[i] = in_byte_order(values[i], item);
}

INLINE void load_all(const u8* restrict data, int count, int nbytes, u64* restrict values) {
  for (i64 i = 0; i < count; i++) values[i] = load(data + i * nbytes, nbytes);
}

INLINE void store_all(u8* restrict data, int count, int nbytes, const u64* restrict values) {
  for (i64 i = 0; i < count; i++) store(data + i * nbytes, nbytes, values[i]);
}

// There is a loop for each width, since only a constant stride is vectorised.
static void load_items(const u8* data, int count, Item item, u64* values) {
  if (item.nbytes == 1) load_all(data, count, 1, values);
  if (item.nbytes == 2) load_all(data, count, 2, values);
  if (item.nbytes == 4) load_all(data, count, 4, values);
  if (item.nbytes == 8) load_all(data, count, 8, values);
  put_in_byte_order(values, count, item);
}

static void store_numbers(u8* data, int count, int nbytes, const u64* values) {
  if (nbytes == 1) store_all(data, count, 1, values);
  if (nbytes == 2) store_all(data, count, 2, values);
  if (nbytes == 4) store_all(data, count, 4, values);
  if (nbytes == 8) store_all(data, count, 8, values);
}
