// A parser for records of one size that differ in a counter: ids, timestamps, numbered lines.
//
// The other parsers take each match from where it is cheapest, which is mostly the record before. The literals are then
// the counter's last digit, and every carry changes the lengths. A record that lies a round number of records back
// differs in a higher digit, which seldom changes. Matches from there share their distance and length, and the literals
// have few values. That gain shows only in the codes of a whole block, and never in the price of one match.
//
// So each warp takes all the matches of its stripe from one distance, which is a round multiple of the records' size,
// or of the cycle in which their sizes vary.
#pragma once
#include "../format.cuh"
#include "records.cuh"

namespace shardpress {
namespace zstd {

// After so many records, the lower digits of a decimal, binary or clock counter recur, for the usual steps.
__device__ constexpr u32 ROUND_COUNTS[] = {10,    16,    20,    40,    50,    60,    100,   200,   256,  400,
                                           500,   600,   1000,  1440,  2000,  3600,  4000,  4096,  5000, 8192,
                                           10000, 20000, 36000, 40000, 50000, 65536, 86400, 100000};

// A parser for lz::MatchFinder.
template <class ParsingTeam>
class CounterParser {
  using Tile = lz::Tile;
  static constexpr u32 STRIPE_NBYTES = lz::TILE_NBYTES<Warp>;

 public:
  using Team = ParsingTeam;
  using Match = lz::FarMatch;
  static constexpr u32 SHORTEST_NBYTES = lz::MIN_MATCH_NBYTES;
  static constexpr u32 MATCHES_PER_THREAD = lz::SEGMENT_NBYTES / SHORTEST_NBYTES;
  static constexpr bool MERGES_MATCHES = false;

  struct Table {
    SP_DEVICE void clear() {}
  };
  struct Shared {};
  using OwnMatches = lz::ListedMatches<Match, MATCHES_PER_THREAD>;

  SP_DEVICE explicit CounterParser(const Records& records)
      : record_nbytes_(records.nbytes), own_cycle_(records.cycles[lane_id()]) {}

  // The whole team calls it, with a tile that spans the block. It tells from a stripe for each warp whether this parser
  // may beat `nbytes`. A round distance must gain on the record before, or else the records have no counter.
  SP_DEVICE bool may_beat(const Tile& block, u32 nbytes, u32 (&totals)[2][Team::WARPS]) const {
    const u32 stripes = (block.limit - block.start) / STRIPE_NBYTES;
    const u32 sampled = (2 * Team::agreed_warp() + 1) * stripes / (2 * Team::WARPS);
    const Choice choice = choose(block, block.start + sampled * STRIPE_NBYTES);
    const auto in_block = [&](u32 bits, u32 turn) {
      return team_scan<Sum, Team>(lane_id() ? 0 : bits, totals[turn]).total * stripes / Team::WARPS / 8;
    };
    const u32 chosen_nbytes = in_block(choice.bits, 0), adjacent_nbytes = in_block(choice.adjacent_bits, 1);
    return chosen_nbytes < nbytes * 3 / 4 && chosen_nbytes + max(nbytes, 3 * chosen_nbytes) / 8 < adjacent_nbytes;
  }

  SP_DEVICE OwnMatches parse(const Tile& tile, Table&, Shared&) const {
    const u32 stripe = tile.start + Team::agreed_warp() * STRIPE_NBYTES, stripe_end = stripe + STRIPE_NBYTES;
    if (max(stripe, tile.parsed_end) >= min(stripe_end, tile.limit)) return {};
    const u32 distance = choose(tile, stripe).distance, segment = stripe + lane_id() * lz::SEGMENT_NBYTES;
    const u32 parsed = low_bits(max(tile.parsed_end, segment) - segment);
    const u32 words = in_segment(equal_words(equal_bytes(tile, segment, distance))) & ~parsed;

    // A match that leaves its segment ends at the first gap of a later lane, or else past the stripe.
    const auto end_at = [&](u32 gaps) { return segment + trailing_zeros(gaps) + WORD_NBYTES - 1; };
    const u32 leaving = ballot(words >> 31), later_gaps = ballot(~words) & ~low_bits(lane_id() + 1);
    const u32 end_within = from_lane(end_at(~words), trailing_zeros(later_gaps));
    const u32 end_beyond = leaving >> 31 ? tile.warp_match_end(stripe_end, distance) : 0;

    OwnMatches own{};
    u32 starts = words & ~(words << 1 | (leaving << 1 >> lane_id() & 1));
#pragma unroll
    for (Match& match : own.matches) {
      if (!starts) continue;
      const u32 first = lowest_bit(starts), gaps = ~words & ~low_bits(first);
      // A stored sequence cannot hold the length of a whole block.
      own.end = min(gaps ? end_at(gaps) : later_gaps ? end_within : end_beyond, segment + first + MAX_BLOCK_NBYTES - 1);
      match = Match::of(segment + first, own.end, distance);
      starts &= starts - 1;
    }
    return own;
  }

 private:
  struct Choice {
    u32 distance, bits;
    u32 adjacent_bits;  // with matches from the record before
  };

  // All lanes call it. Of the distances that are about as cheap as any, the furthest differs in the slowest digit.
  SP_DEVICE Choice choose(const Tile& tile, u32 stripe) const {
    constexpr u32 LITERAL_BITS = 2, CHANGE_BITS = 3;  // a literal costs more if the record before has another
    const u32 size = record_size_in(tile, stripe), segment = stripe + lane_id() * lz::SEGMENT_NBYTES;
    const u64 unchanged = equal_bytes(tile, segment, size);
    const auto bits_of = [&](u64 equal) {
      const u64 words = equal_words(equal), pairs = words | words << 1;
      const u32 literals = ~in_segment(pairs | pairs << 2);
      return warp_sum(LITERAL_BITS * __popc(literals) + CHANGE_BITS * __popc(literals & ~in_segment(unchanged)));
    };
    u32 least = bits_of(unchanged);
    Choice choice{size, least, least};
    const auto consider = [&](u32 distance) {
      const u32 bits = bits_of(equal_bytes(tile, segment, distance));
      least = min(least, bits);
      const u32 enough = least + least / 8;
      if (bits <= enough && (distance > choice.distance || choice.bits > enough))
        choice.distance = distance, choice.bits = bits;
    };

#pragma unroll 1
    for (u32 owners = ballot(own_cycle_); owners; owners &= owners - 1)
      consider(from_lane(own_cycle_, lowest_bit(owners)));
    // First come the multiples of the best cycle, if there is one, and then those of the size.
#pragma unroll 1
    for (u32 unit = choice.distance; unit; unit = unit == size ? 0 : size) {
#pragma unroll 1
      for (const u32 count : ROUND_COUNTS) {
        if (u64(count) * unit >= stripe + STRIPE_NBYTES) break;
        consider(count * unit);
      }
    }
    return choice;
  }

  // All lanes call it. Records grow with their counters, so each lane tries a size near that of the block's.
  SP_DEVICE u32 record_size_in(const Tile& tile, u32 stripe) const {
    constexpr u32 SAMPLES = 32;
    const u32 size = max(record_nbytes_, WARP_SIZE / 2) - WARP_SIZE / 2 + 1 + lane_id();
    const u32 misses = count_misses<SAMPLES>(tile, stripe, min(stripe + STRIPE_NBYTES, tile.limit), size);
    const u32 fewest = warp_min(misses), most = warp_max(misses);
    return warp_min(is_period(misses, fewest, most) ? size : ~0u);
  }

  // A bit for each byte that a match from `distance` may cover, in the segment and in a word on either side of it.
  SP_DEVICE static u64 equal_bytes(const Tile& tile, u32 segment, u32 distance) {
    constexpr u32 WORDS = lz::SEGMENT_NBYTES / WORD_NBYTES + 2, NBYTES = WORDS * WORD_NBYTES;
    constexpr u32 GATHER = 0x00204081;  // brings the highest bits of four bytes together at the top
    if (segment < distance + lz::FIRST_POSITION || segment >= tile.limit || segment + NBYTES > tile.nbytes) return 0;
    const u32 first = segment - WORD_NBYTES;
    const Words<WORDS> here = tile.in.load<WORDS>(first), there = tile.in.load<WORDS>(first - distance);
    u64 equal = 0;
#pragma unroll
    for (u32 i = 0; i < WORDS; i++)
      equal |= u64(zero_bytes(here.at[i] ^ there.at[i]) * GATHER >> 28) << WORD_NBYTES * i;
    return equal & ((u64(1) << min(tile.limit - first, NBYTES)) - 1);
  }

  // Keeps the bits of the bytes at which a whole equal word starts.
  SP_DEVICE static u64 equal_words(u64 bytes) {
    static_assert(SHORTEST_NBYTES == WORD_NBYTES, "");
    const u64 pairs = bytes & bytes >> 1;
    return pairs & pairs >> 2;
  }

  SP_DEVICE static u32 in_segment(u64 bits) { return u32(bits >> WORD_NBYTES); }

  const u32 record_nbytes_, own_cycle_;
};

}  // namespace zstd
}  // namespace shardpress
