// Turns a chunk into sequences, a tile at a time, with one team.
//
// 1. A hash table gives every position of the tile a likely source.
// 2. A parser gives each thread some matches, in order, found as if no earlier match reached into its part.
// 3. A scan tells each thread how far earlier matches did reach; it trims its own and lists the rest.
// 4. If the parser asks for it, a match takes over the one before it where its own source has those bytes too.
#pragma once
#include "../primitives/team.cuh"
#include "candidates.cuh"
#include "sequence.cuh"

namespace shardpress {
namespace lz {

// Every thread of the parser's team makes one, with the same arguments, and calls it in step.
// The sequences depend on the bytes alone: not on their address, nor on the order in which threads run.
template <class Parser>
class MatchFinder {
  using Team = typename Parser::Team;
  using Match = typename Parser::Match;
  static_assert(TILE_NBYTES<Team> <= 1u << MAX_TILE_BITS, "");

 public:
  struct Shared {
    typename Parser::Table table;
    union {
      typename Parser::Shared parser;
      Match list[Team::THREADS * Parser::MATCHES_PER_THREAD];
    };
    u32 warp_ends[Team::WARPS];
    u32 warp_counts[Team::WARPS];
  };

  // All ranges lie within MAX_CHUNK_NBYTES from a multiple of that. Nothing outside the chunk is read.
  SP_DEVICE MatchFinder(Shared& shared, Parser parser, const u8* in, u32 nbytes)
      : shared_(shared), parser_(parser), tile_{UnalignedWords(in), nbytes, 0, 0, 0} {
    if (is_global(in)) tile_.in.aligned = settled(tile_.in.aligned);
    shared_.table.clear();
    Team::sync();
  }

  // For a finder that starts in the middle of a chunk: shows it the last tiles before `start`.
  SP_DEVICE void warm_up(u32 start) {
    const u32 nbytes = min(Parser::WARM_TILES * TILE_NBYTES<Team>, start % MAX_CHUNK_NBYTES);
    for (tile_.start = start - nbytes; tile_.start < start; tile_.start += TILE_NBYTES<Team>)
      parser_.warm_up(tile_, shared_.table);
    Team::sync();
  }

  // Sequences cover one range at a time. It starts where the last one ended, which is at the end of a tile.
  SP_DEVICE void begin_range(u32 start, u32 end) {
    tile_.limit = max(end, start + END_MARGIN_NBYTES) - END_MARGIN_NBYTES;
    tile_end_ = parsed_end_ = start;
  }

  SP_DEVICE bool done() const { return next_tile_start() >= tile_.limit; }

  // Where the literals after the last sequence so far begin.
  SP_DEVICE u32 parsed_end() const { return parsed_end_; }

  // Parses the next tile and returns its number of sequences.
  SP_DEVICE u32 next_tile() {
    tile_.start = next_tile_start();
    tile_.parsed_end = parsed_end_;
    tile_end_ = tile_.start + TILE_NBYTES<Team>;
    const u32 ahead = tile_end_ + Team::thread() * SEGMENT_NBYTES;
    if (ahead < tile_.nbytes) prefetch(tile_.address(ahead));

    u32 count = list_matches(parser_.parse(tile_, shared_.table, shared_.parser));
    Team::sync();
    if constexpr (Parser::MERGES_MATCHES) count = merge_where_it_pays(count);
    if (count) parsed_end_ = shared_.list[count - 1].end();
    return count;
  }

  // A sequence of the current tile. Any thread may ask for any of them.
  SP_DEVICE Sequence sequence(u32 index) const {
    const Match match = shared_.list[index];
    const u32 literal_start = index ? shared_.list[index - 1].end() : tile_.parsed_end;
    u32 start = start_of<Team>(tile_, match);
    // Looking back one word wins back most matches whose first positions lost their slots.
    if (start > literal_start) start -= min(start - literal_start, tile_.count_equal_before(start, match.distance()));
    return {literal_start, start - literal_start, match.end() - start, match.distance()};
  }

 private:
  // Tiles that lie inside one match are skipped.
  SP_DEVICE u32 next_tile_start() const { return max(tile_end_, parsed_end_ / TILE_NBYTES<Team> * TILE_NBYTES<Team>); }

  SP_DEVICE u32 list_matches(const typename Parser::OwnMatches& own) {
    // This scan's barrier also ends the parser's use of its memory, which the list takes.
    const u32 covered = team_scan<Max, Team>(own.end, shared_.warp_ends).before;
    u32 kept = 0;
#pragma unroll
    for (u32 i = 0; i < Parser::MATCHES_PER_THREAD; i++)
      if (own[i].end() >= covered + Parser::SHORTEST_NBYTES) kept |= 1u << i;
    if (covered >= tile_end_) kept = 0;

    const Scanned places = team_scan<Sum, Team>(__popc(kept), shared_.warp_counts);
    Match* place = shared_.list + places.before;
#pragma unroll
    for (u32 i = 0; i < Parser::MATCHES_PER_THREAD; i++) {
      if (!(kept >> i & 1)) continue;
      const Match match = own[i];
      *place++ = Match::of(max(start_of<Team>(tile_, match), covered), match.end(), match.distance());
    }
    return places.total;
  }

  // On numbers almost nothing merges, so a poor tile lets the next ones off. The first has too few sources to tell.
  SP_DEVICE u32 merge_where_it_pays(u32 count) {
    constexpr u32 POOR_SHARE = 128, TILES_LET_OFF = 3;
    if (tiles_let_off_) {
      tiles_let_off_--;
      return count;
    }
    const u32 kept = merge_matches(count);
    if (tile_.start && count - kept < count / POOR_SHARE) tiles_let_off_ = TILES_LET_OFF;
    return kept;
  }

  // A parser often takes a short match of a common phrase, and only then finds the source that had it all.
  // Returns the new count.
  SP_DEVICE u32 merge_matches(u32 count) {
    u32 kept = 0;
#pragma unroll 1
    for (u32 first = 0; first < count; first += Team::THREADS) {
      const u32 index = first + Team::thread();
      const bool has_previous = index < count && lane_id() > 0;
      Match match = index < count ? shared_.list[index] : Match{};
      const Match previous = has_previous ? shared_.list[index - 1] : Match{};
      const u32 able = ballot(has_previous && can_take_over(match, previous));
      const u32 takers = able & ~(able >> 1);  // one that may itself be taken over takes nothing
      if (takers >> lane_id() & 1) match = Match::of(start_of<Team>(tile_, previous), match.end(), match.distance());

      // The scan's barrier also ends this round's reading of the list. Its two arrays take turns.
      const bool stays = index < count && !(takers >> 1 >> lane_id() & 1);
      const Scanned places =
          team_scan<Sum, Team>(stays, first / Team::THREADS % 2 ? shared_.warp_counts : shared_.warp_ends);
      if (stays) shared_.list[kept + places.before] = match;
      kept += places.total;
    }
    Team::sync();
    return kept;
  }

  SP_DEVICE bool can_take_over(Match match, Match previous) const {
    constexpr u32 MOST_NBYTES = 3 * COMPARE_NBYTES;  // a longer one is seldom taken over, and holds up its warp
    const u32 from = start_of<Team>(tile_, previous), until = start_of<Team>(tile_, match);
    return previous.end() == until && until - from <= MOST_NBYTES && from >= FIRST_POSITION + match.distance() &&
           tile_.repeats(from, until, match.distance());
  }

  Shared& shared_;
  Parser parser_;
  Tile tile_;
  u32 tile_end_ = 0;
  u32 parsed_end_ = 0;
  u32 tiles_let_off_ = 0;
};

// For an encoder that places each thread's sequence by a scan.
template <class Parser>
struct EncoderShared {
  typename MatchFinder<Parser>::Shared finder;
  u32 warp_sizes[2][Parser::Team::WARPS];  // used in turn, which saves a barrier
};

}  // namespace lz
}  // namespace shardpress
