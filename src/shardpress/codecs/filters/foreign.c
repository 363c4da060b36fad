// Undoing other formats' filters on the CPU.
#include "../numeric/on_cpu/words.h"

INLINE void join_planes_of(i64 width, u8* restrict items, const u8* restrict planes, i64 count) {
  for (i64 item = 0; item < count; item++)
    for (i64 byte = 0; byte < width; byte++) items[item * width + byte] = planes[byte * count + item];
}

// There is a loop for each usual width, since only a constant one is vectorised.
static void join_byte_planes(i64 width, u8* items, const u8* planes, i64 count) {
  if (width == 1)
    memcpy(items, planes, count);
  else if (width == 2)
    join_planes_of(2, items, planes, count);
  else if (width == 4)
    join_planes_of(4, items, planes, count);
  else if (width == 8)
    join_planes_of(8, items, planes, count);
  else
    join_planes_of(width, items, planes, count);
}

typedef struct {
  Buffers targets;
  Numbers sizes;
  i64 item_nbytes;
  union {
    Buffers sources;
    u8* room;
  };
} UnshuffleCall;

i64 unshuffle_bytes(const UnshuffleCall* call, i64 row) {
  const i64 count = call->sizes[row] / call->item_nbytes, whole = count * call->item_nbytes;
  join_byte_planes(call->item_nbytes, call->targets[row], call->sources[row], count);
  memcpy(call->targets[row] + whole, call->sources[row] + whole, call->sizes[row] - whole);
  return 0;
}

// Bit i of byte j changes places with bit j of byte i, by swapping the corners of blocks of 2, 4 and 8 bits square.
INLINE u64 transpose_bit_square(u64 word) {
  u64 moved = (word ^ word >> 7) & 0x00AA00AA00AA00AA;
  word ^= moved | moved << 7;
  moved = (word ^ word >> 14) & 0x0000CCCC0000CCCC;
  word ^= moved | moved << 14;
  moved = (word ^ word >> 28) & 0x00000000F0F0F0F0;
  return word ^ (moved | moved << 28);
}

// A row is a block of whole groups of 8 items. It is undone in place, by way of `room`.
i64 unshuffle_bits(const UnshuffleCall* call, i64 row) {
  u8 *block = call->targets[row], *planes = call->room;
  const i64 nbytes = call->sizes[row], count = nbytes / call->item_nbytes;
  for (i64 at = 0; at < nbytes; at += count) join_byte_planes(8, planes + at, block + at, count / 8);
  for (i64 at = 0; at < nbytes; at += 8) store(planes + at, 8, transpose_bit_square(load(planes + at, 8)));
  join_byte_planes(call->item_nbytes, block, planes, count);
  return 0;
}
