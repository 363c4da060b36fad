// The denser parser. Each warp goes through its own stripe of the tile, a window of 32 positions at a time.
//
// Every lane measures the candidates of its position, forwards and backwards, and offers its best match. The
// warp takes the best offer among those that start about first, trims the others, and chooses again.
#pragma once
#include "candidates.cuh"

namespace shardpress {
namespace lz {

// How far to follow each position's candidate to that one's own, and so on.
struct Chains {
  u16* links;  // scratch: for each position of the chunk, the distance to its candidate
  u32 depth;
};

// Format has MAX_DISTANCE, LITERAL_BITS, match_bits(distance), RECENT_MATCH_BITS and RECENT_DISTANCES, the number
// of distances worth trying again. Effort has MEASURED_NBYTES, EARLIER_WORDS, RECENT_DISTANCES and FOLLOWS_CHAINS.
template <class Format, class Effort>
class LazyParser {
  static constexpr u32 STRIPE_NBYTES = TILE_NBYTES / WARPS;
  static constexpr u32 GROUP_NBYTES = 2;
  static constexpr u32 RECENT_DISTANCES =
      Effort::RECENT_DISTANCES < Format::RECENT_DISTANCES ? Effort::RECENT_DISTANCES : Format::RECENT_DISTANCES;
  static constexpr u32 PATIENCE_NBYTES = 2;  // how much later than the first offer a better one may start
  static constexpr u32 DECIDED_NBYTES = WARP_SIZE - 4;  // later starts wait for the next window, and its rivals
  static constexpr u32 MAX_LINK = 0xffff;

 public:
  using Table = HashTable<GROUP_NBYTES, MIN_MATCH_NBYTES>;
  static constexpr u32 MATCHES_PER_THREAD = STRIPE_NBYTES / MIN_MATCH_NBYTES / WARP_SIZE;

  // A match takes no more room than the candidates that it covers, so a warp writes its matches over those.
  union Shared {
    u16 distances[TILE_NBYTES];
    u32 distance_pairs[TILE_NBYTES / GROUP_NBYTES];
    TileMatch matches[WARPS][STRIPE_NBYTES / MIN_MATCH_NBYTES];
  };

  struct OwnMatches {
    TileMatch matches[MATCHES_PER_THREAD];
    u32 end;

    SP_DEVICE TileMatch operator[](u32 i) const { return matches[i]; }
  };

  SP_DEVICE explicit LazyParser(Chains chains = {}) : chains_(chains) {}

  SP_DEVICE OwnMatches parse(const Tile& tile, Table& table, Shared& shared) {
    table.enter_tile(tile.in, tile.nbytes, tile.start,
                     [&](u32 group, const typename Table::Found& found) { store_candidates(tile, shared, group, found); });
    __syncthreads();
    const u32 count = parse_stripe(tile, shared);
    __syncwarp();

    OwnMatches own{};
#pragma unroll
    for (u32 i = 0; i < MATCHES_PER_THREAD; i++) {
      const u32 index = lane_id() * MATCHES_PER_THREAD + i;
      if (index < count) own.matches[i] = shared.matches[warp_id()][index];
      own.end = max(own.end, own.matches[i].end);
    }
    return own;
  }

 private:
  struct Offer {
    u32 start;
    u32 end;  // 0 if there is none
    u32 distance;
    u32 bits;
    bool may_be_longer;

    // Bytes left as literals before a match cost more than bytes after it, which another match may take.
    SP_DEVICE i32 score() const { return 4 * end - 7 * start - bits; }
    SP_DEVICE bool pays() const { return end >= start + MIN_MATCH_NBYTES && Format::LITERAL_BITS * (end - start) > bits; }
  };

  // A chain goes on through the other positions of a slot, so there the tags do not count.
  SP_DEVICE void store_candidates(const Tile& tile, Shared& shared, u32 group, const typename Table::Found& found) const {
    u32 pair = 0;
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) {
      const u32 distance = tile.start + group * GROUP_NBYTES + i - Table::rank(found.keys[i] >> TAG_BITS);
      const bool counts = Effort::FOLLOWS_CHAINS ? found.was_hashed : found.alike >> i & 1;
      if (counts && found.keys[i] && distance <= MAX_LINK) pair |= distance << 16 * i;
    }
    shared.distance_pairs[group] = pair;
    if (Effort::FOLLOWS_CHAINS && found.was_hashed) reinterpret_cast<u32*>(chains_.links + tile.start)[group] = pair;
  }

  // Returns the number of matches.
  SP_DEVICE u32 parse_stripe(const Tile& tile, Shared& shared) {
    const u32 stripe_start = tile.start + warp_id() * STRIPE_NBYTES;
    const u32 stripe_end = min(stripe_start + STRIPE_NBYTES, tile.limit);
    u32 parsed_end = max(stripe_start, tile.parsed_end), count = 0;
    for (u32 window = parsed_end; window < stripe_end;) {
      const u32 position = window + lane_id(), decided_end = min(window + DECIDED_NBYTES, stripe_end);
      const u32 candidate = position < stripe_end ? shared.distances[position - tile.start] : 0;
      const Offer found = best_candidate(tile, position, candidate, parsed_end);
      u32 equal_lanes[RECENT_DISTANCES + 1];
      const u32 own_byte = RECENT_DISTANCES && position < tile.limit ? tile.in[position] : 0;
#pragma unroll
      for (u32 i = 0; i != RECENT_DISTANCES; i++) equal_lanes[i] = compare_window(tile, position, own_byte, recent_[i]);
      __syncwarp();

      for (;;) {
        const Offer own = best_offer(found, equal_lanes, position, parsed_end);
        const u32 first_start = warp_min(own.end ? own.start : window + WARP_SIZE);
        if (first_start >= decided_end) {
          window = first_start;
          break;
        }
        const TileMatch match = choose(tile, own, first_start, stripe_end);
        if (lane_id() == 0) shared.matches[warp_id()][count] = match;
        count++;
        parsed_end = match.end;
        const bool is_new = remember(match.distance(), equal_lanes);
        if (parsed_end >= decided_end) {
          window = parsed_end;
          break;
        }
        if (is_new) equal_lanes[0] = compare_window(tile, position, own_byte, match.distance());
      }
    }
    return count;
  }

  SP_DEVICE Offer best_candidate(const Tile& tile, u32 position, u32 distance, u32 parsed_end) const {
    Offer best{};
    for (u32 depth = 1; distance; depth++) {
      const u32 link = Effort::FOLLOWS_CHAINS && depth < chains_.depth ? chains_.links[position - distance] : 0;
      const Offer offer = measure(tile, position, distance, parsed_end);
      if (offer.end && (!best.end || worth(offer) > worth(best))) best = offer;
      distance = link && distance + link <= Format::MAX_DISTANCE ? distance + link : 0;
    }
    return best;
  }

  SP_DEVICE static i32 worth(const Offer& offer) { return 4 * (offer.end - offer.start) - offer.bits; }

  SP_DEVICE static Offer measure(const Tile& tile, u32 position, u32 distance, u32 parsed_end) {
    const u32 nbytes = tile.measure<Effort::MEASURED_NBYTES>(position, distance);
    if (nbytes < MIN_MATCH_NBYTES) return {};
    const u32 earliest = max(parsed_end, distance + FIRST_POSITION);
    u32 start = position;
#pragma unroll
    for (u32 word = 0; word < Effort::EARLIER_WORDS; word++)
      if (start == position - word * WORD_NBYTES && start >= earliest) start -= tile.count_equal_before(start, distance);
    return {max(start, earliest), position + nbytes, distance, Format::match_bits(distance), nbytes == Effort::MEASURED_NBYTES};
  }

  // The lanes whose byte equals the one `distance` earlier.
  SP_DEVICE static u32 compare_window(const Tile& tile, u32 position, u32 own_byte, u32 distance) {
    return ballot(position < tile.limit && has_source(position, distance) && tile.in[position - distance] == own_byte);
  }

  SP_DEVICE Offer best_offer(Offer best, const u32* equal_lanes, u32 position, u32 parsed_end) const {
    best.start = max(best.start, parsed_end);
    if (!best.pays()) best.end = 0;
#pragma unroll
    for (u32 i = 0; i != RECENT_DISTANCES; i++) {
      const u32 nbytes = trailing_zeros(~(equal_lanes[i] >> lane_id()));
      const Offer offer{position, position + nbytes, recent_[i], Format::RECENT_MATCH_BITS, lane_id() + nbytes == WARP_SIZE};
      if (position >= parsed_end && nbytes >= MIN_MATCH_NBYTES && (!best.end || offer.score() > best.score())) best = offer;
    }
    return best;
  }

  SP_DEVICE static TileMatch choose(const Tile& tile, const Offer& own, u32 first_start, u32 stripe_end) {
    constexpr u32 SCORE_BIAS = 256;
    const bool competes = own.end && own.start <= first_start + PATIENCE_NBYTES && own.start < stripe_end;
    const u32 score = own.score() + 3 * first_start + SCORE_BIAS;
    const u32 winner = warp_max(competes ? score * WARP_SIZE + lane_id() : 0);
    const u32 marked_end = from_lane(2 * own.end + own.may_be_longer, winner);
    TileMatch match{marked_end / 2, from_lane(TileMatch::of(own.start, 0, own.distance).distance_and_start, winner)};
    if (marked_end % 2) match.end = tile.warp_match_end(match.end, match.distance());
    return match;
  }

  // Moves a distance to the front of the recent ones, and says whether it was none of them.
  SP_DEVICE bool remember(u32 distance, u32* equal_lanes) {
    static_assert(RECENT_DISTANCES <= 2, "");
    if (!RECENT_DISTANCES || distance == recent_[0]) return false;
    const bool is_new = RECENT_DISTANCES == 1 || distance != recent_[1];
    if (RECENT_DISTANCES == 2) {
      const u32 second_lanes = equal_lanes[1];
      equal_lanes[1] = equal_lanes[0];
      equal_lanes[0] = second_lanes;
      recent_[1] = recent_[0];
    }
    recent_[0] = distance;
    return is_new;
  }

  Chains chains_;
  u32 recent_[2] = {};  // a stripe starts with those of the warp's last one
};

}  // namespace lz
}  // namespace shardpress
