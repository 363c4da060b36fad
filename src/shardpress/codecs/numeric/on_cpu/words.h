// Numbers in memory, which is little-endian, and their bits.
#pragma once
#include "../../../native/steps.h"

#include <math.h>
#include <stdbool.h>

typedef int32_t i32;
typedef uint16_t u16;
typedef uint64_t u64;

// A function with this mark is compiled anew for each constant that it is given, such as an item's size.
#define INLINE static inline __attribute__((always_inline))

INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 larger(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 parts_in(i64 total, i64 part) { return (total + part - 1) / part; }

INLINE int bit_length(u64 value) { return value ? 64 - __builtin_clzll(value) : 0; }
INLINE int trailing_zeros(u64 value) { return value ? __builtin_ctzll(value) : 64; }
INLINE int count_ones(u32 value) { return __builtin_popcount(value); }
INLINE u64 low_bits(int count) { return count ? UINT64_MAX >> (64 - count) : 0; }
INLINE i64 as_signed(u64 value, int bits) { return (i64)(value << (64 - bits)) >> (64 - bits); }

typedef u16 AnyU16 __attribute__((aligned(1), may_alias));
typedef u32 AnyU32 __attribute__((aligned(1), may_alias));
typedef u64 AnyU64 __attribute__((aligned(1), may_alias));

// Loads a number of 1, 2, 4 or 8 bytes, at any alignment.
INLINE u64 load(const u8* at, int nbytes) {
  return nbytes == 8 ? *(const AnyU64*)at : nbytes == 4 ? *(const AnyU32*)at : nbytes == 2 ? *(const AnyU16*)at : *at;
}

INLINE void store(u8* at, int nbytes, u64 value) {
  if (nbytes == 8) *(AnyU64*)at = value;
  if (nbytes == 4) *(AnyU32*)at = value;
  if (nbytes == 2) *(AnyU16*)at = value;
  if (nbytes == 1) *at = value;
}

// Stores a number, and returns where the next one goes.
INLINE u8* append(u8* at, int nbytes, u64 value) {
  store(at, nbytes, value);
  return at + nbytes;
}

typedef struct {
  const u8* data;
  i64 size;
} Bytes;

// Takes bytes off the front, or returns NULL if there are too few. Decoders get all their input through it.
INLINE const u8* take(Bytes* input, i64 nbytes) {
  if (nbytes > input->size) return NULL;
  input->data += nbytes;
  input->size -= nbytes;
  return input->data - nbytes;
}
