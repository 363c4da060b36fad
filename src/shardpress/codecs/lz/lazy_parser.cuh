// The denser parser. Each warp goes through its own stripe of the tile, a window of 32 positions at a time.
//
// Every lane measures the candidates of its position, forwards and backwards, and offers its best match. The
// warp takes the best offer among those that start about first, trims the others, and chooses again.
// It takes most of an encoder's time, and is bound by its instructions and not by memory.
#pragma once
#include "../primitives/shared_address.cuh"
#include "candidates.cuh"
#include "chain_table.cuh"
#include "far_matches.cuh"
#include "tile_entropy.cuh"
#include "tiny_matches.cuh"

namespace shardpress {
namespace lz {

constexpr u32 LONG_CHAIN_DEPTH = 32, MEASURED_DEPTH = 4;

// How far to follow each position's candidate to that one's own, and so on.
struct Chains {
  u16* links;  // scratch: for each position of the chunk, the distance to its candidate
  u32 depth;
};

// What a lazy parser keeps from tile to tile.
template <class Team, class Prices, class Effort, bool FOLLOWS_CHAINS, bool TAKES_TINY_MATCHES,
          bool REACHES_FAR = Effort::REACHES_FAR>
struct TableFor : HashTable<Team, Effort::GROUP_NBYTES, Prices::HASHED_NBYTES> {
  using Match = TileMatch;
};

template <class Team, class Prices, class Effort>
struct TableFor<Team, Prices, Effort, false, false, true>
    : HashTable<Team, Effort::GROUP_NBYTES, Prices::HASHED_NBYTES, MOST_SLOTS - NearTable<Team>::SLOTS> {
  using Match = FarMatch;
  NearTable<Team> near;
  TileEntropy<Team> entropy;

  SP_DEVICE void clear() { TableFor::HashTable::clear(), near.clear(), entropy.clear(); }
};

template <class Team, class Prices, class Effort>
struct TableFor<Team, Prices, Effort, true, false, false> : ChainTable<Team, Prices::HASHED_NBYTES> {
  using Match = TileMatch;
};

template <class Team, class Prices, class Effort>
struct TableFor<Team, Prices, Effort, true, true, false> : ChainTable<Team, TINY_MATCH_NBYTES> {
  using Match = TileMatch;
  static_assert(Prices::MAX_DISTANCE <= TinyMatchJudge<Team>::FURTHEST, "");
  TinyMatchJudge<Team> judge;
};

// Prices has a format's MAX_DISTANCE, the HASHED_NBYTES that a candidate should share, and what things cost in it:
// LITERAL_BITS, match_bits(distance), and RECENT_MATCH_BITS for a distance just used, or 0 if that is no cheaper.
// Its DEEP_MATCH_NBYTES is the shortest match worth taking where chains are followed: MIN_MATCH_NBYTES, or one less.
// Effort is one of those in levels.cuh.
template <class ParsingTeam, class Prices, class Effort>
class LazyParser {
  static constexpr u32 STRIPE_NBYTES = TILE_NBYTES<Warp>;
  static constexpr u32 GROUP_NBYTES = Effort::GROUP_NBYTES;
  static constexpr u32 EARLIER_NBYTES = Effort::EARLIER_WORDS * WORD_NBYTES;
  static constexpr u32 LATER_NBYTES = Effort::LATER_WORDS * WORD_NBYTES;
  static constexpr u32 FIRST_SOURCE = EARLIER_NBYTES + WORD_NBYTES;
  static constexpr bool TRIES_RECENT = Effort::TRIES_RECENT && Prices::RECENT_MATCH_BITS;
  static constexpr u32 PATIENCE_NBYTES = 2;             // how much later than the first offer a better one may start
  static constexpr u32 DECIDED_NBYTES = WARP_SIZE - 4;  // later starts wait for their rivals in the next window
  static constexpr u32 MAX_LINK = Prices::MAX_DISTANCE < 0xffff ? Prices::MAX_DISTANCE : 0xffff;
  static_assert(FIRST_SOURCE >= FIRST_POSITION, "");

  // What a byte is worth to a match, in bits. Bytes before it stay literals; another match may take those after it.
  static constexpr u32 END_WORTH = 5, START_WORTH = 7;
  static constexpr u32 LEAST_LITERAL_BITS = 2;

 public:
  using Team = ParsingTeam;
  static constexpr u32 SHORTEST_NBYTES = Effort::FOLLOWS_CHAINS ? Prices::DEEP_MATCH_NBYTES : MIN_MATCH_NBYTES;
  static constexpr bool TAKES_TINY_MATCHES = SHORTEST_NBYTES < MIN_MATCH_NBYTES;
  static constexpr u32 MATCHES_PER_THREAD = STRIPE_NBYTES / MIN_MATCH_NBYTES / WARP_SIZE;
  static constexpr bool MERGES_MATCHES = Effort::FIRST_LEVEL >= FIRST_MERGING_LEVEL<Prices>;
  using Table = TableFor<Team, Prices, Effort, Effort::FOLLOWS_CHAINS, TAKES_TINY_MATCHES>;
  using Match = typename Table::Match;
  static constexpr u32 WARM_TILES = 1;

  // The distances to a group's candidates; 0 for none.
  struct alignas(GROUP_NBYTES * sizeof(u16)) Links {
    u16 of[GROUP_NBYTES];
  };

  // A stripe's matches take no more room than the candidates that they have passed, so they are written over those.
  union Shared {
    Links groups[TILE_NBYTES<Team> / GROUP_NBYTES];
    u16 links[TILE_NBYTES<Team>];
    Match matches[Team::WARPS][STRIPE_NBYTES / MIN_MATCH_NBYTES];
  };

  using OwnMatches = ListedMatches<Match, MATCHES_PER_THREAD>;

  SP_DEVICE explicit LazyParser(Chains chains = {}, FarLinks far = {}) : chains_(chains), far_(far) {}

  SP_DEVICE void warm_up(const Tile& tile, Table& table) const {
    table.enter_tile(tile, [](u32, const typename Table::Found&) {});
  }

  SP_DEVICE OwnMatches parse(const Tile& tile, Table& table, Shared& shared) {
    if constexpr (TAKES_TINY_MATCHES) table.judge.begin_tile(tile);
    if constexpr (Effort::REACHES_FAR) far_.prefetch_tile<Team>(tile), table.entropy.count_sample(tile);
    if constexpr (Effort::FOLLOWS_CHAINS)
      table.enter_tile(tile, [&](u32 position, u32 distance) { store_link(tile, shared, position, distance); });
    else
      table.enter_tile(tile,
                       [&](u32 group, const typename Table::Found& found) { store_links(tile, shared, group, found); });
    if constexpr (Effort::REACHES_FAR) table.entropy.sum_counts();
    Team::sync();
    if constexpr (Effort::REACHES_FAR) {
      const u32 price = min(max(table.entropy.literal_price(), 16 * LEAST_LITERAL_BITS), 16 * Prices::LITERAL_BITS);
      literals_per_kilobit_ = (16 * 1024 + price - 1) / price;
    }
    const u32 count = parse_stripe(tile, table, shared);
    __syncwarp();

    const OwnMatches own = OwnMatches::from(shared.matches[Team::warp()], count);
    if constexpr (TAKES_TINY_MATCHES) {
#pragma unroll
      for (const Match match : own.matches)
        if (match.end()) table.judge.count_match(tile, match);
    }
    return own;
  }

 private:
  using Surroundings = Words<Effort::EARLIER_WORDS + Effort::LATER_WORDS>;

  struct Offer {
    u32 start;
    u32 end;  // 0 if there is none
    u32 distance;
    u32 bits;
    u32 may_be_longer;  // 0 or 1

    SP_DEVICE i32 worth() const { return END_WORTH * (end - start) - bits; }
  };

  struct Stripe {
    u32 first_match, next_match;  // shared addresses
    u32 parsed_end;
    u32 end;  // no match starts from here on
    u32 start;

    SP_DEVICE u32 count() const { return (next_match - first_match) / sizeof(Match); }

    // A tiny match takes more room in the list than it frees, so it needs some that earlier bytes have left.
    SP_DEVICE bool has_room_for_match_until(u32 match_end) const {
      return start + (count() + 1) * MIN_MATCH_NBYTES <= min(match_end, end);
    }
  };

  SP_DEVICE u32 last_paying_start(const Offer& offer) const {
    const u32 literals =
        Effort::REACHES_FAR ? offer.bits * literals_per_kilobit_ / 1024 : offer.bits / Prices::LITERAL_BITS;
    return offer.end ? offer.end - max(literals + 1, MIN_MATCH_NBYTES) : 0;
  }

  SP_DEVICE void store_link(const Tile& tile, Shared& shared, u32 position, u32 distance) const {
    chains_.links[position] = shared.links[position - tile.start] = distance <= MAX_LINK ? distance : 0;
  }

  template <class Found>
  SP_DEVICE static void store_links(const Tile& tile, Shared& shared, u32 group, const Found& found) {
    const u32 origin = Effort::REACHES_FAR ? tile.start % MAX_CHUNK_NBYTES : tile.start;  // a key has no more bits
    Links links;
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) {
      const u32 distance = origin + group * GROUP_NBYTES + i - Table::rank(found.keys[i] >> TAG_BITS);
      links.of[i] = found.is_alike[i] && distance <= MAX_LINK ? distance : 0;
    }
    if (!found.was_hashed) links = {};
    shared.groups[group] = links;
  }

  // Returns the number of matches.
  SP_DEVICE u32 parse_stripe(const Tile& tile, Table& table, Shared& shared) {
    const u32 warp = Team::agreed_warp(), start = tile.start + warp * STRIPE_NBYTES;
    const u32 list = shared_address(shared.matches[warp]);
    const u32 readable_end = max(tile.nbytes, LATER_NBYTES + WORD_NBYTES) - (LATER_NBYTES + WORD_NBYTES);
    Stripe stripe{list, list, max(max(start, tile.parsed_end), FIRST_SOURCE),
                  min(min(start + STRIPE_NBYTES, tile.limit), readable_end), start};
    for (u32 window = stripe.parsed_end; window < stripe.end;) {
      // Lanes past the stripe repeat its last position.
      const u32 position = min(window + lane_id(), stripe.end - 1);
      const Offer offer = best_offer(tile, table, position, shared.links[position - tile.start]);
      __syncwarp();
      if constexpr (TAKES_TINY_MATCHES)
        window = take_and_count(tile, table.judge, offer, window, stripe);
      else
        window = take_offers(tile, offer, false, window, stripe, [](Match) {});
    }
    return stripe.count();
  }

  // All lanes call it.
  SP_DEVICE Offer best_offer(const Tile& tile, Table& table, u32 position, u32 distance) const {
    const Surroundings here = tile.in.load<Surroundings::LENGTH>(position - EARLIER_NBYTES);
    const u32 far = Effort::REACHES_FAR ? far_.distance_at(position) : 0;
    const u32 recent = TRIES_RECENT ? recent_candidate(tile, position, u8(here.at[Effort::EARLIER_WORDS])) : 0;
    if constexpr (Effort::REACHES_FAR) {
      const u32 near = table.near.exchange(position, here.at[Effort::EARLIER_WORDS]);
      distance = far ? far : min(distance - 1, near - 1) + 1;  // 0 wraps around, and so loses
    }
    // The next lane mostly has the same candidate, and reaches back.
    if (!Effort::FOLLOWS_CHAINS) return measure(tile, position, here, recent ? recent : distance);

    // Far down a long chain, a candidate wins only by being longer, which one word mostly rules out.
    const u32 measured_depth = chains_.depth > LONG_CHAIN_DEPTH ? MEASURED_DEPTH : chains_.depth;
    Offer best = measure(tile, position, here, recent);
    for (u32 depth = 1; distance; depth++) {
      const u32 link = depth < chains_.depth ? chains_.links[position - distance] : 0;
      if (depth <= measured_depth || !best.end || may_end_later(tile, position, distance, best.end)) {
        const Offer offer = measure(tile, position, here, distance);
        if (offer.end && (!best.end || offer.worth() > best.worth())) best = offer;
      }
      if (depth > measured_depth && best.may_be_longer) break;
      distance = link && distance + link <= Prices::MAX_DISTANCE ? distance + link : 0;
    }
    return best;
  }

  SP_DEVICE static bool may_end_later(const Tile& tile, u32 position, u32 distance, u32 end) {
    const u32 at = end - (WORD_NBYTES - 1);
    return distance + FIRST_SOURCE <= position && tile.in.load<1>(at).at[0] == tile.in.load<1>(at - distance).at[0];
  }

  // All lanes call it. Where a match at a recent distance begins, the lane gets that distance; the others get 0.
  SP_DEVICE u32 recent_candidate(const Tile& tile, u32 position, u32 own_byte) const {
    static_assert(MIN_MATCH_NBYTES == 4, "");
    u32 candidate = 0;
    const u32 bytes[RECENT_DISTANCES] = {*tile.address(position - recent_[0]), *tile.address(position - recent_[1])};
#pragma unroll
    for (u32 i = RECENT_DISTANCES; i--;) {
      const u32 equal = ballot(bytes[i] == own_byte), pairs = equal & equal >> 1;
      if ((pairs & pairs >> 2 & ~(equal << 1)) >> lane_id() & 1) candidate = recent_[i];
    }
    return candidate;
  }

  SP_DEVICE Offer measure(const Tile& tile, u32 position, const Surroundings& here, u32 distance) const {
    if (!distance || distance + FIRST_SOURCE > position) return {};
    const Surroundings there = tile.in.load<Surroundings::LENGTH>(position - distance - EARLIER_NBYTES);
    u32 nbytes = count_equal_from<Effort::EARLIER_WORDS>(here, there);
    if constexpr (Effort::FURTHER_NBYTES > 0)
      if (nbytes == LATER_NBYTES) nbytes += tile.measure<Effort::FURTHER_NBYTES>(position + nbytes, distance);
    if (nbytes < SHORTEST_NBYTES) return {};

    const u32 start = max(position - count_equal_until<Effort::EARLIER_WORDS>(here, there), distance + FIRST_POSITION);
    const bool is_recent = TRIES_RECENT && (distance == recent_[0] || distance == recent_[1]);
    const u32 bits = is_recent ? Prices::RECENT_MATCH_BITS : Prices::match_bits(distance);
    return {start, min(position + nbytes, tile.limit), distance, bits, nbytes == LATER_NBYTES + Effort::FURTHER_NBYTES};
  }

  // All lanes call it. Lists the matches that start in the window, and returns where the next one begins.
  // They all call taken(match) for each.
  template <class Taken>
  SP_DEVICE u32 take_offers(const Tile& tile, const Offer& offer, bool pays_if_tiny, u32 window, Stripe& stripe,
                            Taken taken) {
    constexpr u32 SCORE_BIAS = 512;  // keeps every score above 0
    constexpr u32 MAY_BE_LONGER = 1u << 26;
    const u32 decided_end = min(window + DECIDED_NBYTES, stripe.end);
    const u32 score_at_0 = END_WORTH * (offer.end - window) + START_WORTH * window - offer.bits + SCORE_BIAS;
    const u32 key_at_0 = score_at_0 * WARP_SIZE + lane_id();
    const Match listed = Match::of(tile.start, offer.end + offer.may_be_longer * MAY_BE_LONGER, offer.distance);
    do {
      const bool may_be_tiny = pays_if_tiny && stripe.has_room_for_match_until(offer.end);
      const u32 last_start = may_be_tiny ? offer.end - TINY_MATCH_NBYTES : last_paying_start(offer);
      const u32 trimmed_start = max(offer.start, stripe.parsed_end);
      const u32 start = trimmed_start <= last_start ? trimmed_start : window + WARP_SIZE;
      const u32 first_start = warp_min(start);
      if (first_start >= decided_end) return first_start;

      const bool competes = start <= first_start + PATIENCE_NBYTES;
      const u32 saved_bits = start == stripe.parsed_end ? LITERAL_RUN_BITS<Prices> : 0;
      const u32 key = competes ? key_at_0 + saved_bits * WARP_SIZE - start * START_WORTH * WARP_SIZE : 0;
      const u32 winner = warp_max(key);
      Match own = listed;
      own.distance_and_start += start - tile.start;
      Match match = own.of_lane(winner);
      if (match.end() >= MAY_BE_LONGER) {
        // Returns the score with the rest of the match.
        const auto finish = [&](Match& long_match, u32 its_key) {
          const u32 measured_end = long_match.end() - MAY_BE_LONGER;
          long_match.set_end(tile.warp_match_end(measured_end, long_match.distance()));
          return its_key / WARP_SIZE + END_WORTH * (long_match.end() - measured_end);
        };
        const u32 score = finish(match, winner);
        // In a long chunk many sources match for as far as lanes compare, so the best of the others is measured too.
        const bool is_rival = offer.may_be_longer && offer.distance != match.distance();
        if (const u32 rival = Effort::REACHES_FAR ? warp_max(is_rival ? key : 0) : 0)
          if (Match other = own.of_lane(rival); finish(other, rival) > score) match = other;
      }

      if (lane_id() == 0) in_shared<Match>(stripe.next_match) = match;
      stripe.next_match += sizeof(Match);
      stripe.parsed_end = match.end();
      remember(match.distance());
      taken(match);
    } while (stripe.parsed_end < decided_end);
    return stripe.parsed_end;
  }

  // The same where tiny matches are taken: it asks the judge about them, and tells it which bytes stay literals.
  SP_DEVICE u32 take_and_count(const Tile& tile, TinyMatchJudge<Team>& judge, const Offer& offer, u32 window,
                               Stripe& stripe) {
    const u32 position = window + lane_id();
    const bool pays_if_tiny = offer.end && judge.pays(tile, offer.end, offer.distance);
    u32 literals_start = 0;  // after the last match that starts up to this lane
    const u32 next_window = take_offers(tile, offer, pays_if_tiny, window, stripe, [&](Match match) {
      if (start_of<Team>(tile, match) <= position) literals_start = match.end();
    });
    if (literals_start <= position && position < min(next_window, stripe.end))
      judge.count_literal(*tile.address(position));
    return next_window;
  }

  SP_DEVICE void remember(u32 distance) {
    if (distance != recent_[0]) recent_[1] = recent_[0];
    recent_[0] = distance;
  }

  static constexpr u32 RECENT_DISTANCES = 2;

  Chains chains_;
  FarLinks far_;
  u32 literals_per_kilobit_ = 0;           // in this tile, where the parser reaches far
  u32 recent_[RECENT_DISTANCES] = {1, 4};  // a stripe starts with those of the warp's last one
};

}  // namespace lz
}  // namespace shardpress
