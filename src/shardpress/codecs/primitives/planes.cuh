// Between items and planes of their bytes, in registers.
#pragma once
#include "bytes.cuh"

namespace shardpress {

// From items of PLANES bytes to their first bytes, then their second bytes, and so on.
// Each round puts the even bytes before the odd ones.
template <u32 PLANES, u32 COUNT>
SP_DEVICE Words<COUNT> split_planes(Words<COUNT> words) {
#pragma unroll
  for (u32 planes = 1; planes < PLANES; planes *= 2) {
    const Words<COUNT> before = words;
#pragma unroll
    for (u32 i = 0; i < COUNT / 2; i++) {
      words.at[i] = __byte_perm(before.at[2 * i], before.at[2 * i + 1], 0x6420);
      words.at[COUNT / 2 + i] = __byte_perm(before.at[2 * i], before.at[2 * i + 1], 0x7531);
    }
  }
  return words;
}

template <u32 PLANES, u32 COUNT>
SP_DEVICE Words<COUNT> join_planes(Words<COUNT> words) {
#pragma unroll
  for (u32 planes = 1; planes < PLANES; planes *= 2) {
    const Words<COUNT> before = words;
#pragma unroll
    for (u32 i = 0; i < COUNT / 2; i++) {
      words.at[2 * i] = __byte_perm(before.at[i], before.at[COUNT / 2 + i], 0x5140);
      words.at[2 * i + 1] = __byte_perm(before.at[i], before.at[COUNT / 2 + i], 0x7362);
    }
  }
  return words;
}

}  // namespace shardpress
