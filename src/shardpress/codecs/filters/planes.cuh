// Regrouping the bytes and bits of a thread's share, in registers.
#pragma once
#include "tile.cuh"

namespace shardpress::filters {

constexpr u32 HALF_WORDS = SHARE_WORDS / 2;

// From items of PLANES bytes to their first bytes, then their second bytes, and so on.
// Each round puts the even bytes before the odd ones.
template <u32 PLANES>
SP_DEVICE Share split_planes(Share share) {
#pragma unroll
  for (u32 planes = 1; planes < PLANES; planes *= 2) {
    const Share before = share;
#pragma unroll
    for (u32 i = 0; i < HALF_WORDS; i++) {
      share.at[i] = __byte_perm(before.at[2 * i], before.at[2 * i + 1], 0x6420);
      share.at[HALF_WORDS + i] = __byte_perm(before.at[2 * i], before.at[2 * i + 1], 0x7531);
    }
  }
  return share;
}

template <u32 PLANES>
SP_DEVICE Share join_planes(Share share) {
#pragma unroll
  for (u32 planes = 1; planes < PLANES; planes *= 2) {
    const Share before = share;
#pragma unroll
    for (u32 i = 0; i < HALF_WORDS; i++) {
      share.at[2 * i] = __byte_perm(before.at[i], before.at[HALF_WORDS + i], 0x5140);
      share.at[2 * i + 1] = __byte_perm(before.at[i], before.at[HALF_WORDS + i], 0x7362);
    }
  }
  return share;
}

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

}  // namespace shardpress::filters
