// Tells whether a block holds records of one size, and which size that is. The counter parser needs to know.
#pragma once
#include "../../lz/parsed_block.cuh"
#include "../format.cuh"

namespace shardpress {
namespace zstd {

// Sets the highest bit of each byte that is 0, and no other.
SP_DEVICE u32 zero_bytes(u32 word) {
  constexpr u32 LOW_BITS = 0x7f7f7f7f;
  return ~(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
}

// How many bytes of SAMPLES words differ from those `distance` earlier. The golden ratio spreads them over all fields.
template <u32 SAMPLES>
SP_DEVICE u32 count_misses(const lz::Tile& tile, u32 start, u32 end, u32 distance) {
  constexpr u32 GOLDEN_RATIO = 0x9E3779B9;
  u32 misses = SAMPLES * WORD_NBYTES;
#pragma unroll 8
  for (u32 i = 0; i < SAMPLES; i++)
    if (const u32 at = start + __umulhi(i * GOLDEN_RATIO, end - start); at >= distance + lz::FIRST_POSITION)
      misses -= __popc(zero_bytes(tile.in.load<1>(at).at[0] ^ tile.in.load<1>(at - distance).at[0]));
  return misses;
}

// It is lenient, since some multiple of the records' size mostly has the fewest misses by chance.
SP_DEVICE bool is_period(u32 misses, u32 fewest, u32 most) { return misses <= fewest + (most - fewest) / 4; }

struct Records {
  u32 nbytes;  // 0 if the block has none, and then the rest is unset
  // Where an inner counter is not padded, the sizes vary in a cycle. These may be lengths of one, and the others are 0.
  u32 cycles[WARP_SIZE];
};

// In shared memory.
template <class Team>
class RecordFinder {
  static constexpr u32 FEWEST_SEQUENCES = 64, SHORTEST_BLOCK_NBYTES = lz::TILE_NBYTES<Team>, SAMPLES = 64;

 public:
  // The whole team calls it once, with a tile that spans the block, while the sequences still hold distances.
  SP_DEVICE void find(const lz::Tile& block, const lz::ParsedBlock& parsed, Records& records) {
    const u32 nbytes = repeats_distances(block, parsed) ? shortest_period(block) : 0;
    if (Team::thread() == 0) records.nbytes = nbytes;
    if (nbytes && Team::agreed_warp() == 0) records.cycles[lane_id()] = own_cycle(nbytes);
  }

 private:
  // Takes the samples. In records most matches repeat a recent distance. In other blocks a third often do.
  SP_DEVICE bool repeats_distances(const lz::Tile& block, const lz::ParsedBlock& parsed) {
    const u32 count = parsed.counts().sequences;
    if (count < FEWEST_SEQUENCES || block.limit < block.start + SHORTEST_BLOCK_NBYTES) return false;
    const u32 index = RECENT_DISTANCES + Team::thread() * (count - RECENT_DISTANCES) / Team::THREADS;
    const u32 distance = distances_[Team::thread()] = parsed.sequence(index).offset;
    bool repeats = false;
#pragma unroll
    for (u32 back = 1; back <= RECENT_DISTANCES; back++) repeats |= distance == parsed.sequence(index - back).offset;
    return team_scan<Sum, Team>(repeats, totals_[0]).total > Team::THREADS / 2;
  }

  // Each thread tries a short size, and its sampled distance, which finds longer records.
  SP_DEVICE u32 shortest_period(const lz::Tile& block) {
    const u32 size = Team::thread() + 1, distance = distances_[Team::thread()];
    const u32 size_misses = count_misses<SAMPLES>(block, block.start, block.limit, size);
    const u32 distance_misses = count_misses<SAMPLES>(block, block.start, block.limit, distance);
    const u32 fewest = team_min(min(size_misses, distance_misses), totals_[1]);
    const u32 most = team_scan<Max, Team>(size_misses, totals_[2]).total;
    const auto if_period = [&](u32 period, u32 misses) { return is_period(misses, fewest, most) ? period : ~0u; };
    return team_min(min(if_period(size, size_misses), if_period(distance, distance_misses)), totals_[3]);
  }

  // One warp calls it. Each lane draws a distance of many records, and those that several have drawn are kept once.
  SP_DEVICE u32 own_cycle(u32 record_nbytes) const {
    constexpr u32 FEWEST_RECORDS = 8;
    u32 cycle = 0;
    for (u32 i = 0; i < Team::WARPS; i++)
      if (const u32 distance = distances_[lane_id() * Team::WARPS + i]; distance > FEWEST_RECORDS * record_nbytes)
        cycle = distance;
    const u32 alike = __match_any_sync(ALL_LANES, cycle);
    return __popc(alike) > 1 && lowest_bit(alike) == lane_id() ? cycle : 0;
  }

  SP_DEVICE static u32 team_min(u32 value, u32 (&totals)[Team::WARPS]) {
    return ~team_scan<Max, Team>(~value, totals).total;
  }

  u32 distances_[Team::THREADS];
  u32 totals_[4][Team::WARPS];  // a row for each scan, which saves barriers
};

}  // namespace zstd
}  // namespace shardpress
