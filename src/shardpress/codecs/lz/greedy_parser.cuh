// The fastest parser. Each thread takes every match that it meets in its own 32 positions, and warps finish
// the long matches together.
#pragma once
#include "candidates.cuh"

namespace shardpress {
namespace lz {

template <class ParsingTeam, class Format>
class GreedyParser {
  static constexpr u32 GROUP_NBYTES = 8;
  static constexpr u32 HASHED_NBYTES = 5;       // 4 finds more matches, but a worse parse
  static constexpr u32 LONG_MATCH_NBYTES = 36;  // from here on the warp takes over
  static_assert(LONG_MATCH_NBYTES >= SEGMENT_NBYTES, "only a segment's last match may be long");

  // In one register. No match has 0 bytes.
  struct SegmentMatch {
    u32 bits;

    SP_DEVICE static SegmentMatch of(u32 at, u32 nbytes, u32 distance) { return {distance << 16 | nbytes << 8 | at}; }
    SP_DEVICE u32 at() const { return bits & 0xff; }
    SP_DEVICE u32 nbytes() const { return bits >> 8 & 0xff; }
    SP_DEVICE u32 distance() const { return bits >> 16; }
  };

 public:
  using Team = ParsingTeam;
  using Match = TileMatch;
  static constexpr u32 SHORTEST_NBYTES = MIN_MATCH_NBYTES;
  static constexpr bool MERGES_MATCHES = FIRST_MERGING_LEVEL<Format> == 1;
  using Table = HashTable<Team, GROUP_NBYTES, HASHED_NBYTES>;
  static constexpr u32 MATCHES_PER_THREAD = (SEGMENT_NBYTES + HASHED_NBYTES - 1) / HASHED_NBYTES;

  // The candidates of one tile, a segment for each thread.
  struct Shared {
    static constexpr u32 GROUPS = SEGMENT_NBYTES / GROUP_NBYTES;
    static constexpr u32 BANK_PADDING = 2;

    // The low 16 bits of each candidate's rank. A candidate further away reads as a wrong, nearer one.
    alignas(VECTOR_NBYTES) u16 ranks[GROUPS][Team::THREADS + BANK_PADDING][GROUP_NBYTES];
    alignas(WORD_NBYTES) u8 present[Team::THREADS * GROUPS];  // a bit for each position

    SP_DEVICE void store(u32 group, const typename Table::Found& found) {
      u32 pairs[GROUP_NBYTES / 2];
#pragma unroll
      for (u32 i = 0; i < GROUP_NBYTES / 2; i++)
        pairs[i] = __byte_perm(found.keys[2 * i] >> TAG_BITS, found.keys[2 * i + 1] >> TAG_BITS, 0x5410);
      *reinterpret_cast<uint4*>(ranks[group % GROUPS][group / GROUPS]) =
          make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
      u32 alike = 0;
#pragma unroll
      for (u32 i = 0; i < GROUP_NBYTES; i++)
        if (found.is_alike[i]) alike |= 1u << i;
      present[group] = found.was_hashed ? alike : 0;
    }

    SP_DEVICE u32 present_in_own_segment() const { return reinterpret_cast<const u32*>(present)[Team::thread()]; }
    SP_DEVICE u32 rank_in_own_segment(u32 at) const {
      return ranks[at / GROUP_NBYTES][Team::thread()][at % GROUP_NBYTES];
    }
  };

  struct OwnMatches {
    SegmentMatch matches[MATCHES_PER_THREAD];
    SegmentMatch last;
    u32 start;
    u32 end;

    SP_DEVICE TileMatch operator[](u32 i) const {
      const u32 match_start = start + matches[i].at(), nbytes = matches[i].nbytes();
      const u32 match_end = nbytes == LONG_MATCH_NBYTES ? end : match_start + nbytes;
      return TileMatch::of(match_start, nbytes ? match_end : 0, matches[i].distance());
    }
  };

  SP_DEVICE OwnMatches parse(const Tile& tile, Table& table, Shared& shared) const {
    table.enter_tile(tile, [&](u32 group, const typename Table::Found& found) { shared.store(group, found); });
    Team::sync();
    OwnMatches own = parse_segment(tile, shared);
    finish_long_matches(tile, own);
    return own;
  }

 private:
  SP_DEVICE static OwnMatches parse_segment(const Tile& tile, const Shared& shared) {
    OwnMatches own{};
    own.start = tile.start + Team::thread() * SEGMENT_NBYTES;
    const u32 covered_nbytes = max(tile.parsed_end, own.start) - own.start;
    u32 open = own.start < tile.limit ? shared.present_in_own_segment() & shift_left_or_zero(~0u, covered_nbytes) : 0;
#pragma unroll
    for (u32 i = 0; i < MATCHES_PER_THREAD; i++) {
      if (!open) break;
      const u32 at = lowest_bit(open), position = own.start + at;
      // A candidate is only a guess, so its distance is checked too.
      const u32 distance = u16(position - Table::rank(shared.rank_in_own_segment(at)));
      const bool has_source = distance - 1 < position - FIRST_POSITION && distance <= Format::MAX_DISTANCE;
      const u32 nbytes = has_source ? tile.measure<LONG_MATCH_NBYTES>(position, distance) : 0;
      open &= shift_left_or_zero(~0u, at + max(nbytes, 1u));
      if (nbytes < MIN_MATCH_NBYTES) continue;
      own.last = own.matches[i] = SegmentMatch::of(at, nbytes, distance);
      own.end = position + nbytes;
    }
    return own;
  }

  // Where many lanes have one, each goes a little further alone. The warp takes the rest in order, so that the lanes
  // whose matches lie inside a finished one cost nothing.
  SP_DEVICE static void finish_long_matches(const Tile& tile, OwnMatches& own) {
    constexpr u32 FEW_LANES = 2, FURTHER_NBYTES = 24;
    bool is_open = own.last.nbytes() == LONG_MATCH_NBYTES;
    if (u32(__popc(ballot(is_open))) > FEW_LANES && is_open) {
      const u32 nbytes = tile.measure<FURTHER_NBYTES>(own.end, own.last.distance());
      own.end += nbytes;
      is_open = nbytes == FURTHER_NBYTES;
    }
    u32 unfinished = ballot(is_open);
    while (unfinished) {
      const u32 owner = lowest_bit(unfinished);
      const u32 end = tile.warp_match_end(from_lane(own.end, owner), from_lane(own.last.distance(), owner));
      if (lane_id() == owner) own.end = end;
      unfinished &= ballot(own.end > end);
    }
  }
};

}  // namespace lz
}  // namespace shardpress
