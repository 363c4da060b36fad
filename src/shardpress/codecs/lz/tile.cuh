// What the match finder and its parsers share: tiles, matches, and measuring them.
#pragma once
#include "../primitives/bytes.cuh"
#include "../primitives/team.cuh"

namespace shardpress {
namespace lz {

// A tile has a segment for each thread of the team, which has up to 256.
constexpr u32 SEGMENT_NBYTES = 32;
constexpr u32 MAX_TILE_BITS = 13;
constexpr u32 MAX_DISTANCE = ~0u >> MAX_TILE_BITS;

template <class Team>
constexpr u32 TILE_NBYTES = Team::THREADS * SEGMENT_NBYTES;

constexpr u32 MIN_MATCH_NBYTES = 4;
constexpr u32 COMPARE_WORDS = 3;
constexpr u32 COMPARE_NBYTES = COMPARE_WORDS * WORD_NBYTES;

// Word loads stray past what they return. So no match has its source before FIRST_POSITION, and the last
// END_MARGIN_NBYTES are always literals.
constexpr u32 FIRST_POSITION = 8;
constexpr u32 END_MARGIN_NBYTES = COMPARE_NBYTES + WORD_NBYTES - 1;

// From this level on, a format spends a pass on MatchFinder::merge_matches.
template <class Format>
constexpr u32 FIRST_MERGING_LEVEL = 4;

// What it costs a format to have literals between two matches at all, besides those bytes.
template <class Format>
constexpr u32 LITERAL_RUN_BITS = 0;

// How many bytes are equal from word FIRST on.
template <u32 FIRST, u32 COUNT>
SP_DEVICE u32 count_equal_from(const Words<COUNT>& here, const Words<COUNT>& there) {
  u32 difference = 0, equal_words = 0;
#pragma unroll
  for (u32 i = FIRST; i < COUNT; i++) {
    if (difference) continue;
    difference = here.at[i] ^ there.at[i];
    equal_words = i - FIRST;
  }
  return equal_words * WORD_NBYTES + trailing_zeros(difference) / 8;
}

// How many bytes are equal right before word END.
template <u32 END, u32 COUNT>
SP_DEVICE u32 count_equal_until(const Words<COUNT>& here, const Words<COUNT>& there) {
  u32 difference = 0, equal_words = 0;
#pragma unroll
  for (u32 i = 0; i < END; i++) {
    if (difference) continue;
    difference = here.at[END - 1 - i] ^ there.at[END - 1 - i];
    equal_words = i;
  }
  return equal_words * WORD_NBYTES + __clz(difference) / 8;
}

struct Tile {
  UnalignedWords in;  // the whole chunk
  u32 nbytes;
  u32 limit;  // no match reaches past it
  u32 start;
  u32 parsed_end;  // of the last match of the earlier tiles

  SP_DEVICE const u8* address(u32 position) const {
    return reinterpret_cast<const u8*>(in.aligned) + (in.skew + position);
  }

  // How many of the COMPARE_NBYTES at `position` equal those `distance` earlier, stopping at the limit.
  SP_DEVICE u32 count_equal(u32 position, u32 distance) const {
    if (position >= limit) return 0;
    const Words<COMPARE_WORDS> here = in.load<COMPARE_WORDS>(position);
    const Words<COMPARE_WORDS> there = in.load<COMPARE_WORDS>(position - distance);
    return min(count_equal_from<0>(here, there), limit - position);
  }

  // The same for up to MOST_NBYTES.
  template <u32 MOST_NBYTES>
  SP_DEVICE u32 measure(u32 position, u32 distance) const {
    static_assert(MOST_NBYTES % COMPARE_NBYTES == 0, "a thread stops exactly at this length");
    u32 equal_nbytes = 0, equal;
#pragma unroll 1
    do {
      equal = count_equal(position + equal_nbytes, distance);
      equal_nbytes += equal;
    } while (equal == COMPARE_NBYTES && equal_nbytes < MOST_NBYTES);
    return equal_nbytes;
  }

  // Whether all bytes from `position` to `end`, which is within the limit, equal those `distance` earlier.
  SP_DEVICE bool repeats(u32 position, u32 end, u32 distance) const {
    u32 equal;
#pragma unroll 1
    do {
      equal = count_equal_from<0>(in.load<COMPARE_WORDS>(position), in.load<COMPARE_WORDS>(position - distance));
      position += equal;
    } while (equal == COMPARE_NBYTES && position < end);
    return position >= end;
  }

  // How many bytes of the word before a match continue it.
  SP_DEVICE u32 count_equal_before(u32 position, u32 distance) const {
    return count_equal_until<1>(in.load<1>(position - WORD_NBYTES), in.load<1>(position - WORD_NBYTES - distance));
  }

  // All lanes call it with the same arguments and get the position of the first difference.
  SP_DEVICE u32 warp_match_end(u32 position, u32 distance) const {
    // Most matches end within a word for each lane.
    const u32 word_at = min(position + lane_id() * WORD_NBYTES, limit);
    const u32 difference = word_at < limit ? in.load<1>(word_at).at[0] ^ in.load<1>(word_at - distance).at[0] : 1;
    const u32 end = warp_min(difference ? word_at + trailing_zeros(difference) / 8 : ~0u);
    if (end != ~0u) return min(end, limit);

    for (position = min(position + WARP_SIZE * WORD_NBYTES, limit);; position += WARP_SIZE * COMPARE_NBYTES) {
      const u32 own = position + lane_id() * COMPARE_NBYTES;
      const u32 equal = count_equal(own, distance);
      const u32 stopped = ballot(equal < COMPARE_NBYTES);
      if (stopped) return from_lane(own + equal, lowest_bit(stopped));
    }
  }
};

// A match that starts in the current tile. It may end anywhere after it; an end of 0 stands for no match.
// Distances of more than MAX_DISTANCE borrow the lowest BORROWED_BITS of the end's word.
template <u32 BORROWED_BITS>
struct alignas(8) PackedMatch {
  u32 end_and_more;
  u32 distance_and_start;

  SP_DEVICE static PackedMatch of(u32 start, u32 end, u32 distance) {
    return {end << BORROWED_BITS | (BORROWED_BITS ? distance >> (32 - MAX_TILE_BITS) : 0),
            distance << MAX_TILE_BITS | start % (1u << MAX_TILE_BITS)};
  }

  SP_DEVICE u32 end() const { return end_and_more >> BORROWED_BITS; }
  SP_DEVICE u32 distance() const { return __funnelshift_r(distance_and_start, borrowed(), MAX_TILE_BITS); }
  SP_DEVICE void set_end(u32 end) { end_and_more = end << BORROWED_BITS | borrowed(); }

  // All lanes call it.
  SP_DEVICE PackedMatch of_lane(u32 lane) const {
    return {from_lane(end_and_more, lane), from_lane(distance_and_start, lane)};
  }

  SP_DEVICE u32 borrowed() const { return end_and_more % (1u << BORROWED_BITS); }
};

using TileMatch = PackedMatch<0>;
using FarMatch = PackedMatch<5>;  // for distances of 24 bits

template <class Team, class Match>
SP_DEVICE u32 start_of(const Tile& tile, Match match) {
  return tile.start + match.distance_and_start % TILE_NBYTES<Team>;
}

// A lane's part of its warp's list of matches.
template <class Match, u32 COUNT>
struct ListedMatches {
  Match matches[COUNT];
  u32 end;

  SP_DEVICE static ListedMatches from(const Match* list, u32 count) {
    ListedMatches own{};
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      if (lane_id() * COUNT + i < count) own.matches[i] = list[lane_id() * COUNT + i];
      own.end = max(own.end, own.matches[i].end());
    }
    return own;
  }

  SP_DEVICE Match operator[](u32 i) const { return matches[i]; }
};

}  // namespace lz
}  // namespace shardpress
