// Undoing the shuffles for items of any width.
#pragma once
#include "bitshuffle.cuh"

namespace shardpress::filters {

// Byte `byte` of item `item`, when there are `count` items.
struct BytePlanes {
  SP_DEVICE static u8 read(const u8* in, u32 count, u32 item, u32 byte) { return in[byte * count + item]; }
};

struct BitPlanes {
  SP_DEVICE static u8 read(const u8* in, u32 count, u32 item, u32 byte) {
    const u8* column = in + byte * count + item / BYTE_BITS;
    u32 value = 0;
#pragma unroll
    for (u32 bit = 0; bit < BYTE_BITS; bit++)
      value |= (column[bit * (count / BYTE_BITS)] >> item % BYTE_BITS & 1) << bit;
    return u8(value);
  }
};

template <template <u32 ITEM_NBYTES> class Step, class Planes>
SP_DEVICE void unshuffle(Shared& shared, const u8* in, u8* out, u32 nbytes, u32 item_nbytes) {
  switch (item_nbytes) {
    case 1:
      return filter_bytes<Step<1>>(shared, in, out, nbytes, 0);
    case 2:
      return filter_bytes<Step<2>>(shared, in, out, nbytes, 0);
    case 4:
      return filter_bytes<Step<4>>(shared, in, out, nbytes, 0);
    case 8:
      return filter_bytes<Step<8>>(shared, in, out, nbytes, 0);
  }
  const u32 count = nbytes / item_nbytes;
  for (u32 at = threadIdx.x; at < nbytes; at += THREADS)
    out[at] = at < count * item_nbytes ? Planes::read(in, count, at / item_nbytes, at % item_nbytes) : in[at];
}

}  // namespace shardpress::filters
