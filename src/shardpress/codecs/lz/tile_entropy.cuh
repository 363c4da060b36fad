// What a literal costs in a tile, going by a sample of its bytes.
//
// In DNA or hexadecimal digits, short matches happen by chance, and cost more than the literals that they replace.
#pragma once
#include "../primitives/log2.cuh"
#include "tile.cuh"

namespace shardpress {
namespace lz {

// In shared memory. The whole team calls the methods in the order in which they stand, with a barrier between any two.
template <class Team>
class TileEntropy {
  static constexpr u32 SAMPLE_STRIDE = 9;  // shares no factor with the usual item sizes
  static constexpr u32 COUNT_SHIFT = 18;   // of a sum's count, above its bits in 16ths
  static_assert(Team::THREADS == 256, "a thread has each byte's count");

 public:
  // Only before the first tile.
  SP_DEVICE void clear() { counts_[Team::thread()] = 0; }

  SP_DEVICE void count_sample(const Tile& tile) {
    const u32 segment = tile.start + Team::thread() * SEGMENT_NBYTES;
#pragma unroll
    for (u32 at = 0; at < SEGMENT_NBYTES; at += SAMPLE_STRIDE)
      if (segment + at < tile.limit) atomicAdd(&counts_[*tile.address(segment + at)], 1u);
  }

  SP_DEVICE void sum_counts() {
    const u32 count = counts_[Team::thread()];
    const u32 sum = warp_sum(count << COUNT_SHIFT | count * approximate_log2(max(count, 1u)) / 16);
    if (lane_id() == 0) sums_[Team::warp()] = sum;
    clear();
  }

  // In 16ths of a bit.
  SP_DEVICE u32 literal_price() const {
    const u32 sum = warp_sum(lane_id() < Team::WARPS ? sums_[lane_id()] : 0), count = sum >> COUNT_SHIFT;
    return approximate_log2(count) / 16 - (sum & low_bits(COUNT_SHIFT)) / count;
  }

 private:
  u32 counts_[Team::THREADS];
  u32 sums_[Team::WARPS];
};

}  // namespace lz
}  // namespace shardpress
