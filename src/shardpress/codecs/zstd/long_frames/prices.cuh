// What literals and sequences cost, going by what the block's earlier tiles held.
#pragma once
#include "../../lz/tile.cuh"
#include "../../primitives/log2.cuh"
#include "../format.cuh"

namespace shardpress {
namespace zstd {

// In shared memory. Prices change only between tiles, so they do not depend on the order in which threads count.
template <class Team>
class LearnedPrices {
  static constexpr u32 RECENT = 0, LAST_CLASS = 24;  // a distance's class is its highest bit, and never 0
  static constexpr u32 SAMPLE_STRIDE = 5;            // shares no factor with the usual item sizes

 public:
  static constexpr u32 ONE_BIT = 8;
  static constexpr u32 NEVER = 1 << 29;             // the price of a match that is too short
  static constexpr u32 LONGEST_NBYTES = WARP_SIZE;  // that has a price

  // The whole team calls it, before the first tile. The tile's own bytes stand in for literals.
  SP_DEVICE void guess_counts(const lz::Tile& tile) {
    static_assert(Team::THREADS == BYTE_VALUES, "");
    const u32 thread = Team::thread();
    literals_[thread] = 0;
    if (thread < WARP_SIZE) distances_[thread] = thread == RECENT ? 16 : 4;
    if (thread <= LONGEST_NBYTES) lengths_[thread] = thread < 10 ? 8 : thread < 18 ? 3 : 1;
    if (thread < 2) has_literals_[thread] = 32;
    Team::sync();
    const u32 end = min(tile.start + lz::TILE_NBYTES<Team>, tile.limit);
#pragma unroll 1
    for (u32 at = tile.start + thread * SAMPLE_STRIDE; at < end; at += Team::THREADS * SAMPLE_STRIDE)
      count_literal(*tile.address(at));
    Team::sync();
  }

  // The whole team calls it. A barrier must pass between the last count and this, and before the next use.
  SP_DEVICE void set_prices() {
    const u32 lane = lane_id();
    u32 own_literals = 0;
    for (u32 byte = lane; byte < BYTE_VALUES; byte += WARP_SIZE) own_literals += literals_[byte];
    const u32 literal = price_of(literals_[Team::thread()], warp_sum(own_literals));
    literal_prices_[Team::thread()] = min(max(literal, ONE_BIT), MAX_CODE_BITS * ONE_BIT);
    if (Team::agreed_warp() != 0) return;

    const u32 sequences = has_literals_[0] + has_literals_[1], bare = price_of(has_literals_[0], sequences);
    const u32 length = price_of(lengths_[lane], warp_sum(lengths_[lane]) + lengths_[LONGEST_NBYTES]);
    length_prices_[lane] = lane + 1 < lz::MIN_MATCH_NBYTES ? NEVER : min(length, MAX_TABLE_LOG * ONE_BIT) + bare;
    distance_prices_[lane] =
        min(price_of(distances_[lane], warp_sum(distances_[lane])), 7 * ONE_BIT) + min(lane, LAST_CLASS) * ONE_BIT;
    if (lane == 0) first_literal_price_ = price_of(has_literals_[1], sequences) + 2 * ONE_BIT - bare;
  }

  SP_DEVICE void count_literal(u8 byte) { atomicAdd(&literals_[byte], 1u); }

  SP_DEVICE void count_match(u32 nbytes, u32 distance, bool is_recent, bool has_literals) {
    atomicAdd(&lengths_[min(nbytes - 1, LONGEST_NBYTES)], 1u);
    atomicAdd(&distances_[is_recent ? RECENT : class_of(distance)], 1u);
    atomicAdd(&has_literals_[has_literals], 1u);
  }

  SP_DEVICE u32 literal(u8 byte) const { return literal_prices_[byte]; }
  // What a sequence costs more if it has literals at all. It may be negative.
  SP_DEVICE i32 first_literal() const { return first_literal_price_; }
  SP_DEVICE u32 length(u32 nbytes) const { return length_prices_[nbytes - 1]; }
  SP_DEVICE u32 distance(u32 distance) const { return distance_prices_[class_of(distance)]; }
  SP_DEVICE u32 recent_distance() const { return distance_prices_[RECENT]; }

 private:
  SP_DEVICE static u32 class_of(u32 distance) { return highest_bit(distance + RECENT_DISTANCES); }

  SP_DEVICE static u32 price_of(u32 count, u32 total) {
    return (approximate_log2(total + 1) - approximate_log2(count + 1)) * ONE_BIT / 256;
  }

  u32 literals_[BYTE_VALUES];
  u32 lengths_[LONGEST_NBYTES + 1];  // the last counts all longer ones
  u32 distances_[WARP_SIZE];
  u32 has_literals_[2];
  i32 first_literal_price_;
  u32 length_prices_[LONGEST_NBYTES];
  u8 distance_prices_[WARP_SIZE];
  u8 literal_prices_[BYTE_VALUES];
};

}  // namespace zstd
}  // namespace shardpress
