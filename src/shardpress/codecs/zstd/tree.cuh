// A Huffman tree as Zstandard gives it: a weight for each byte value.
//
// A symbol of weight w > 0 has 2^(w - 1) of the 2^bits patterns of the longest code's length. The patterns go
// to the symbols in order of weight, then of value.
#pragma once
#include "../primitives/warp.cuh"
#include "format.cuh"

namespace shardpress {
namespace zstd {

constexpr u32 WEIGHT_VALUES = MAX_CODE_BITS + 1;

struct Tree {
  u8 weights[BYTE_VALUES];
};

SP_DEVICE u32 count_patterns(u32 weight) { return 1u << weight >> 1; }

// All lanes call it, and one of them calls visit(symbol, weight, first_pattern) for each symbol, 32 in step.
template <class Visit>
SP_DEVICE void deal_patterns(const u8 (&weights)[BYTE_VALUES], u16 (&counters)[WEIGHT_VALUES], Visit visit) {
  constexpr u32 ROUNDS = BYTE_VALUES / WARP_SIZE;
  if (lane_id() < WEIGHT_VALUES) counters[lane_id()] = 0;
  __syncwarp();
  u64 ranks = 0;  // among the symbols of the same weight, a byte for each round
#pragma unroll 1
  for (u32 round = 0; round < ROUNDS; round++)
    ranks |= u64(take_ticket(counters, weights[round * WARP_SIZE + lane_id()])) << 8 * round;

  const u32 patterns = lane_id() < WEIGHT_VALUES ? counters[lane_id()] * count_patterns(lane_id()) : 0;
  const u32 first_patterns = warp_scan<Sum>(patterns) - patterns;
#pragma unroll 1
  for (u32 symbol = lane_id(); symbol < BYTE_VALUES; symbol += WARP_SIZE, ranks >>= 8) {
    const u32 weight = weights[symbol];
    visit(symbol, weight, from_lane(first_patterns, weight) + u8(ranks) * count_patterns(weight));
  }
  __syncwarp();
}

}  // namespace zstd
}  // namespace shardpress
