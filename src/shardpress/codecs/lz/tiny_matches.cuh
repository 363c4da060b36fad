// Whether a match of three bytes is cheaper than its literals, going by what the chunk's earlier tiles held.
//
// No fixed price tells: such matches gain 8% on counts in 32 bits, and lose 2% on weights in 16 bits, where they
// happen by chance and among the cheapest literals.
#pragma once
#include "tile.cuh"

namespace shardpress {
namespace lz {

constexpr u32 TINY_MATCH_NBYTES = MIN_MATCH_NBYTES - 1;

// In shared memory. It assumes one code for literals and lengths, and one for distances, as in Deflate.
// Prices change only between tiles, so they do not depend on the order in which threads count.
template <class Team>
class TinyMatchJudge {
  static constexpr u32 BYTE_VALUES = 256, DISTANCE_CLASSES = WARP_SIZE / 2;
  static constexpr u32 FRACTION_BITS = 3, ONE_BIT = 1 << FRACTION_BITS;  // the unit of prices
  // Or else each refused match makes the commonest literal cheaper, which refuses more of them.
  static constexpr u32 LEAST_LITERAL_PRICE = 3 * ONE_BIT;
  static constexpr u32 SAMPLE_STRIDE = 5;  // shares no factor with the usual item sizes
  static constexpr u32 FIRST_TINY_MATCHES = TILE_NBYTES<Team> / SAMPLE_STRIDE / 32;  // a guess of 5 bits

 public:
  static constexpr u32 FURTHEST = (1u << DISTANCE_CLASSES) - 1;

  // The whole team calls it. A barrier must pass between the last count and this, and before the next use.
  SP_DEVICE void begin_tile(const Tile& tile) {
    if (tile.start == 0) start_from_sample(tile);
    if (Team::agreed_warp() == Team::WARPS - 1) set_prices();
  }

  SP_DEVICE void count_literal(u8 byte) { atomicAdd(&literals_[byte], 1u); }

  SP_DEVICE void count_match(const Tile& tile, TileMatch match) {
    atomicAdd(&distances_[highest_bit(match.distance())], 1u);
    if (match.end() - start_of<Team>(tile, match) == TINY_MATCH_NBYTES) atomicAdd(&tiny_matches_, 1u);
  }

  SP_DEVICE bool pays(const Tile& tile, u32 match_end, u32 distance) const {
    const u32 word = tile.in.load<1>(match_end - TINY_MATCH_NBYTES).at[0];
    u32 literals_price = 0;
#pragma unroll
    for (u32 i = 0; i < TINY_MATCH_NBYTES; i++) literals_price += literal_prices_[u8(word >> 8 * i)];
    return literals_price > match_prices_[highest_bit(distance)];
  }

 private:
  // A straight line stands in for the fraction.
  SP_DEVICE static u32 log2_of(u32 count) {
    const u32 whole = highest_bit(count);
    return whole * ONE_BIT + (count << FRACTION_BITS >> whole) - ONE_BIT;
  }

  SP_DEVICE static u32 price_of(u32 count, u32 total) { return log2_of(total + 1) - log2_of(count + 1); }

  // Before there is a parse, the tile's own bytes stand in for literals.
  SP_DEVICE void start_from_sample(const Tile& tile) {
    for (u32 byte = Team::thread(); byte < BYTE_VALUES; byte += Team::THREADS) literals_[byte] = 0;
    if (Team::thread() < DISTANCE_CLASSES) distances_[Team::thread()] = 1;
    if (Team::thread() == 0) tiny_matches_ = FIRST_TINY_MATCHES;
    Team::sync();
    const u32 end = min(tile.nbytes, TILE_NBYTES<Team>);
#pragma unroll 1
    for (u32 at = Team::thread() * SAMPLE_STRIDE; at < end; at += Team::THREADS * SAMPLE_STRIDE)
      count_literal(*tile.address(at));
    Team::sync();
  }

  // One warp calls it.
  SP_DEVICE void set_prices() {
    const u32 lane = lane_id(), own_matches = lane < DISTANCE_CLASSES ? distances_[lane] : 0;
    u32 own_literals = 0;
    for (u32 byte = lane; byte < BYTE_VALUES; byte += WARP_SIZE) own_literals += literals_[byte];
    const u32 matches = warp_sum(own_matches), symbols = warp_sum(own_literals) + matches;

#pragma unroll 1
    for (u32 byte = lane; byte < BYTE_VALUES; byte += WARP_SIZE)
      literal_prices_[byte] = max(price_of(literals_[byte], symbols), LEAST_LITERAL_PRICE);
    if (lane < DISTANCE_CLASSES)
      match_prices_[lane] =
          price_of(min(tiny_matches_, symbols), symbols) + price_of(own_matches, matches) + lane * ONE_BIT;
  }

  u32 literals_[BYTE_VALUES];
  u32 distances_[DISTANCE_CLASSES];  // of all matches, by the highest bit
  u32 tiny_matches_;
  u16 match_prices_[DISTANCE_CLASSES];
  u8 literal_prices_[BYTE_VALUES];
};

}  // namespace lz
}  // namespace shardpress
