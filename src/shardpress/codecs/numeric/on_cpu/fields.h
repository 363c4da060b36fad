// Packs and unpacks a group of 16 fields of one width.
#pragma once
#include "layout.h"
#include "words.h"

// Packing may write, and unpacking may read, this far past the group's end.
enum { SPILL_NBYTES = 16 };

typedef u64 Quad __attribute__((vector_size(32), aligned(8)));

// Neighbours are first joined into pieces of `joined` fields, since each piece must wait for the one before.
INLINE void pack_pieces(const u64* restrict fields, int width, int joined, u8* restrict out) {
  u64 pending = 0;
  for (int first = 0, filled = 0; first < GROUP_LENGTH; first += joined) {
    u64 piece = 0;
    for (int j = 0; j < joined; j++) piece |= fields[first + j] << j * width;
    pending |= piece << filled;
    store(out, 8, pending);
    const int end = filled + joined * width;
    if (joined * width > NARROW_WIDTH && end >= 64)
      out[8] = pending = piece >> 1 >> (63 - filled);
    else
      pending >>= end & ~7;
    out += end >> 3;
    filled = end & 7;
  }
}

INLINE void pack_group(const u64* fields, int width, u8* out) {
  if (4 * width <= NARROW_WIDTH)
    pack_pieces(fields, width, 4, out);
  else if (2 * width <= NARROW_WIDTH)
    pack_pieces(fields, width, 2, out);
  else
    pack_pieces(fields, width, 1, out);
}

INLINE void unpack_group(const u8* restrict packed, u64 width, u64* restrict fields) {
  const u64 mask = low_bits(width);
  if (width <= 16) {  // one load has four fields
    const Quad shifts = {0, width, 2 * width, 3 * width};
    for (u64 j = 0, bit = 0; j < GROUP_LENGTH; j += 4, bit += 4 * width)
      *(Quad*)(fields + j) = load(packed + bit / 8, 8) >> bit % 8 >> shifts & mask;
  } else if (width <= NARROW_WIDTH) {
    for (u64 j = 0, bit = 0; j < GROUP_LENGTH / 2; j++, bit += width) {  // eight fields take `width` whole bytes
      fields[j] = load(packed + bit / 8, 8) >> bit % 8 & mask;
      fields[j + 8] = load(packed + width + bit / 8, 8) >> bit % 8 & mask;
    }
  } else {
    for (u64 j = 0, bit = 0; j < GROUP_LENGTH; j++, bit += width)
      fields[j] = (load(packed + bit / 8, 8) >> bit % 8 | load(packed + bit / 8 + 1, 8) << (8 - bit % 8)) & mask;
  }
}
