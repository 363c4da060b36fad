// The steps of the bit shuffle: a byte shuffle, and then each of its rows becomes a row for each bit.
#pragma once
#include "shuffle.cuh"

namespace shardpress::filters {

constexpr u32 BYTE_BITS = 8;
static_assert(SHARE_WORDS == BYTE_BITS, "a share gives each bit's row one word");

// In each of the four bytes, bit i of word j changes places with bit j of word i.
// Each round swaps two corners of every block that is twice `distance` square.
SP_DEVICE Share transpose_bits(Share share) {
#pragma unroll
  for (u32 distance = 1; distance < SHARE_WORDS; distance *= 2) {
    const u32 lower = ~0u / ((1u << distance) + 1);  // 0x55..., 0x33..., 0x0f...
#pragma unroll
    for (u32 i = 0; i < SHARE_WORDS; i++) {
      if (i & distance) continue;
      const u32 first = share.at[i], second = share.at[i + distance];
      share.at[i] = (first & lower) | (second << distance & ~lower);
      share.at[i + distance] = (first >> distance & lower) | (second & ~lower);
    }
  }
  return share;
}

template <u32 ITEM_NBYTES>
struct Bitshuffle {
  static constexpr u32 GROUP_NBYTES = BYTE_BITS * ITEM_NBYTES, IN_ROWS = 1, OUT_ROWS = GROUP_NBYTES;

  SP_DEVICE void convert(Shared& shared) {
    Shuffle<ITEM_NBYTES>().convert(shared);
    __syncthreads();
    const Share bytes = shared.out.share();
    __syncthreads();
    shared.out.set_share<BYTE_BITS, ITEM_NBYTES>(transpose_bits(split_planes<BYTE_BITS>(bytes)));
  }
};

template <u32 ITEM_NBYTES>
struct Unbitshuffle {
  static constexpr u32 GROUP_NBYTES = BYTE_BITS * ITEM_NBYTES, IN_ROWS = GROUP_NBYTES, OUT_ROWS = 1;

  SP_DEVICE void convert(Shared& shared) {
    const Share bits = shared.in.share<BYTE_BITS, ITEM_NBYTES>();
    __syncthreads();
    shared.in.set_share(join_planes<BYTE_BITS>(transpose_bits(bits)));
    __syncthreads();
    Unshuffle<ITEM_NBYTES>().convert(shared);
  }
};

}  // namespace shardpress::filters
