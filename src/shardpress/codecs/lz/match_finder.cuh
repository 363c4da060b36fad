// Turns a chunk into sequences, a tile at a time, with one thread block.
//
// 1. find_candidates gives every position of the tile a likely source.
// 2. Each thread parses its own 32 positions greedily, as if no earlier match reached into them.
// 3. Warps finish the long matches together.
// 4. A scan tells each thread how far earlier matches did reach; it trims its own and lists the rest.
#pragma once
#include "../primitives/block.cuh"
#include "candidates.cuh"
#include "sequence.cuh"

namespace shardpress {
namespace lz {

constexpr u32 MIN_MATCH_NBYTES = 4;
constexpr u32 COMPARE_WORDS = 3;
constexpr u32 COMPARE_NBYTES = COMPARE_WORDS * WORD_NBYTES;
constexpr u32 LONG_MATCH_NBYTES = 36;  // from here on the warp takes over
constexpr u32 MATCHES_PER_SEGMENT = (SEGMENT_NBYTES + HASHED_NBYTES - 1) / HASHED_NBYTES;

// The chunk's last bytes are always literals, which leaves room for the word loads.
constexpr u32 END_MARGIN_NBYTES = COMPARE_NBYTES + WORD_NBYTES - 1;

static_assert(LONG_MATCH_NBYTES >= SEGMENT_NBYTES, "only a segment's last match may be long");
static_assert(LONG_MATCH_NBYTES % COMPARE_NBYTES == 0, "a thread stops exactly at this length");

// How many of the COMPARE_NBYTES at `position` equal those `distance` earlier, stopping at `limit`.
SP_DEVICE u32 count_equal(const u8* in, u32 position, u32 distance, u32 limit) {
  if (position >= limit) return 0;
  const Words<COMPARE_WORDS> here = load_words<COMPARE_WORDS>(in + position);
  const Words<COMPARE_WORDS> there = load_words<COMPARE_WORDS>(in + (position - distance));
  u32 difference = 0, equal_words = 0;
#pragma unroll
  for (u32 i = 0; i < COMPARE_WORDS; i++) {
    if (difference) continue;
    difference = here.at[i] ^ there.at[i];
    equal_words = i;
  }
  const u32 equal_bits = __clz(__brev(difference));
  return min(equal_words * WORD_NBYTES + equal_bits / 8, limit - position);
}

// All lanes call it with the same arguments and get the position of the first difference.
SP_DEVICE u32 warp_match_end(const u8* in, u32 position, u32 distance, u32 limit) {
  for (;; position += WARP_SIZE * COMPARE_NBYTES) {
    const u32 own = position + lane_id() * COMPARE_NBYTES;
    const u32 equal = count_equal(in, own, distance, limit);
    const u32 stopped = ballot(equal < COMPARE_NBYTES);
    if (stopped) return from_lane(own + equal, lowest_bit(stopped));
  }
}

// A match as its thread holds it, in one register. No match has 0 bytes.
struct SegmentMatch {
  u32 bits;

  SP_DEVICE static SegmentMatch of(u32 at, u32 nbytes, u32 distance) { return {distance << 16 | nbytes << 8 | at}; }
  SP_DEVICE u32 at() const { return bits & 0xff; }
  SP_DEVICE u32 nbytes() const { return bits >> 8 & 0xff; }
  SP_DEVICE u32 distance() const { return bits >> 16; }
};

struct ParsedSegment {
  SegmentMatch matches[MATCHES_PER_SEGMENT];
  SegmentMatch last;
  u32 start;
  u32 end;  // of the last match, or 0

  SP_DEVICE u32 end_of(SegmentMatch match) const {
    return match.nbytes() == LONG_MATCH_NBYTES ? end : start + match.at() + match.nbytes();
  }
};

// Every thread of a block of WARPS warps makes one, with the same arguments, and calls it in step.
// The sequences depend on the bytes alone: not on their address, nor on the order in which threads run.
template <u32 WARPS, u32 SLOTS>
class MatchFinder {
 public:
  static constexpr u32 THREADS = WARPS * WARP_SIZE;
  static constexpr u32 TILE_NBYTES = THREADS * SEGMENT_NBYTES;

  struct alignas(8) ListedMatch {
    u32 end;
    u16 start_in_tile;
    u16 distance;
  };

  struct Shared {
    HashTable<WARPS, SLOTS> table;
    union {
      Candidates<WARPS> candidates;
      ListedMatch list[THREADS * MATCHES_PER_SEGMENT];
    };
    u32 warp_ends[WARPS];
    u32 warp_counts[WARPS];
  };

  // `nbytes` is at most MAX_CHUNK_NBYTES. Nothing outside the chunk is read.
  SP_DEVICE MatchFinder(Shared& shared, const u8* in, u32 nbytes)
      : shared_(shared), in_(in), nbytes_(nbytes), limit_(max(nbytes, END_MARGIN_NBYTES) - END_MARGIN_NBYTES) {
    shared_.table.clear();
    __syncthreads();
  }

  SP_DEVICE bool done() const { return next_tile_start() >= limit_; }

  // Where the literals after the last sequence so far begin.
  SP_DEVICE u32 parsed_end() const { return parsed_end_; }

  // Parses the next tile and returns its number of sequences.
  SP_DEVICE u32 next_tile() {
    tile_start_ = next_tile_start();
    tile_end_ = tile_start_ + TILE_NBYTES;
    earlier_tiles_end_ = parsed_end_;
    const u32 ahead = tile_end_ + threadIdx.x * SEGMENT_NBYTES;
    if (ahead < nbytes_) prefetch(in_ + ahead);

    find_candidates(shared_.table, in_, nbytes_, tile_start_, shared_.candidates);
    __syncthreads();
    ParsedSegment segment = parse_segment();
    finish_long_matches(segment);
    const u32 count = list_matches(segment);
    __syncthreads();
    if (count) parsed_end_ = shared_.list[count - 1].end;
    return count;
  }

  // A sequence of the current tile. Any thread may ask for any of them.
  SP_DEVICE Sequence sequence(u32 index) const {
    const ListedMatch match = shared_.list[index];
    const u32 literal_start = index ? shared_.list[index - 1].end : earlier_tiles_end_;
    u32 start = tile_start_ + match.start_in_tile;
    if (start > literal_start) start -= min(start - literal_start, count_equal_before(start, match.distance));
    return {literal_start, start - literal_start, match.end - start, match.distance};
  }

 private:
  // Tiles that lie inside one match are skipped.
  SP_DEVICE u32 next_tile_start() const { return max(tile_end_, parsed_end_ / TILE_NBYTES * TILE_NBYTES); }

  // Looking back one word wins back most matches whose first positions lost their slots.
  SP_DEVICE u32 count_equal_before(u32 position, u32 distance) const {
    const u32 here = load_words<1>(in_ + (position - WORD_NBYTES)).at[0];
    const u32 there = load_words<1>(in_ + (position - WORD_NBYTES - distance)).at[0];
    return __clz(here ^ there) / 8;
  }

  // Up to LONG_MATCH_NBYTES. A candidate is only a guess, so its distance is checked too.
  SP_DEVICE u32 measure_match(u32 position, u32 distance) const {
    if (distance - 1 >= position - FIRST_POSITION) return 0;
    u32 nbytes = 0, equal;
#pragma unroll 1
    do {
      equal = count_equal(in_, position + nbytes, distance, limit_);
      nbytes += equal;
    } while (equal == COMPARE_NBYTES && nbytes < LONG_MATCH_NBYTES);
    return nbytes;
  }

  SP_DEVICE ParsedSegment parse_segment() const {
    ParsedSegment segment{};
    segment.start = tile_start_ + threadIdx.x * SEGMENT_NBYTES;
    const u32 covered_nbytes = max(parsed_end_, segment.start) - segment.start;
    u32 open = shared_.candidates.present_in_own_segment() & shift_left_or_zero(~0u, covered_nbytes);
#pragma unroll
    for (u32 i = 0; i < MATCHES_PER_SEGMENT; i++) {
      if (!open) break;
      const u32 at = lowest_bit(open), position = segment.start + at;
      const u32 distance = u16(position - shared_.table.rank(shared_.candidates.rank_in_own_segment(at)));
      const u32 nbytes = measure_match(position, distance);
      open &= shift_left_or_zero(~0u, at + max(nbytes, 1u));
      if (nbytes < MIN_MATCH_NBYTES) continue;
      segment.last = segment.matches[i] = SegmentMatch::of(at, nbytes, distance);
      segment.end = position + nbytes;
    }
    return segment;
  }

  // In order, so that the lanes whose matches lie inside a finished one cost nothing.
  SP_DEVICE void finish_long_matches(ParsedSegment& segment) const {
    u32 unfinished = ballot(segment.last.nbytes() == LONG_MATCH_NBYTES);
    while (unfinished) {
      const u32 owner = lowest_bit(unfinished);
      const u32 distance = from_lane(segment.last.distance(), owner);
      const u32 end = warp_match_end(in_, from_lane(segment.end, owner), distance, limit_);
      if (lane_id() == owner) segment.end = end;
      unfinished &= ballot(segment.end > end);
    }
  }

  SP_DEVICE u32 list_matches(const ParsedSegment& segment) {
    // This scan's barrier also ends the use of the candidates, whose memory the list takes.
    const u32 covered = block_scan<Max>(segment.end, shared_.warp_ends).before;
    u32 kept = 0;
#pragma unroll
    for (u32 i = 0; i < MATCHES_PER_SEGMENT; i++) {
      const SegmentMatch match = segment.matches[i];
      if (match.nbytes() && segment.end_of(match) >= covered + MIN_MATCH_NBYTES) kept |= 1u << i;
    }
    if (covered >= tile_end_) kept = 0;

    const Scanned places = block_scan<Sum>(__popc(kept), shared_.warp_counts);
    ListedMatch* place = shared_.list + places.before;
#pragma unroll
    for (u32 i = 0; i < MATCHES_PER_SEGMENT; i++) {
      if (!(kept >> i & 1)) continue;
      const SegmentMatch match = segment.matches[i];
      const u32 start = max(segment.start + match.at(), covered);
      *place++ = {segment.end_of(match), u16(start - tile_start_), u16(match.distance())};
    }
    return places.total;
  }

  Shared& shared_;
  const u8* const in_;
  const u32 nbytes_;
  const u32 limit_;  // no match reaches past it
  u32 tile_start_ = 0;
  u32 tile_end_ = 0;
  u32 earlier_tiles_end_ = 0;
  u32 parsed_end_ = 0;
};

}  // namespace lz
}  // namespace shardpress
