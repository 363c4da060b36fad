// The densest parser. Each warp finds the cheapest way through its own stripe of the tile.
//
// A node is the cheapest known way to reach a position, and each lane holds one of the next 32. In a step, the warp
// goes on from one node, by a literal or by up to four matches, and every lane sees whether that improves its own.
// A match of more than 32 bytes is taken in pieces. The way back from the stripe's end then lists the matches.
//
// The high levels need it to match libzstd's: with the same candidates, a lazy parse is about 3% larger.
#pragma once
#include "../../lz/chain_table.cuh"
#include "../../lz/far_matches.cuh"
#include "prices.cuh"

namespace shardpress {
namespace zstd {

// A parser for lz::MatchFinder.
template <class ParsingTeam>
class OptimalParser {
  using Tile = lz::Tile;
  using Prices = LearnedPrices<ParsingTeam>;
  static constexpr u32 STRIPE_NBYTES = lz::TILE_NBYTES<Warp>, TILE_NBYTES = lz::TILE_NBYTES<ParsingTeam>;
  static constexpr u32 EARLIER_WORDS = 2, LATER_WORDS = 8;  // that are compared around a position
  static constexpr u32 EARLIER_NBYTES = EARLIER_WORDS * WORD_NBYTES, LATER_NBYTES = LATER_WORDS * WORD_NBYTES;
  static constexpr u32 FIRST_SOURCE = EARLIER_NBYTES + WORD_NBYTES;
  static constexpr u32 CHAIN_LINKS = 1 << 16, CHAIN_REACH_NBYTES = CHAIN_LINKS - TILE_NBYTES;

  // A further piece of a match is priced as if it were not free, since the first paid too little for its length.
  static constexpr i32 PIECE_PRICE = 9 * Prices::ONE_BIT / 2;
  // A node is passed over unless the next one costs this much more, since that one mostly has the same offers. That
  // halves the steps, for 0.4% of size.
  static constexpr i32 PROMISING_PRICE = Prices::ONE_BIT / 2;
  static constexpr u32 SURE_NBYTES = 128;  // a match of this length is taken without comparing
  static constexpr i32 UNREACHED = 1 << 28;

 public:
  using Team = ParsingTeam;
  using Match = lz::FarMatch;
  static constexpr u32 SHORTEST_NBYTES = lz::MIN_MATCH_NBYTES, WARM_TILES = 4;
  static constexpr u32 MATCHES_PER_THREAD = STRIPE_NBYTES / SHORTEST_NBYTES / WARP_SIZE;
  static constexpr bool MERGES_MATCHES = true;

  // In scratch, for each block.
  struct Memory {
    u16 links[CHAIN_LINKS];  // for the latest positions, the distance to the nearest like one
    u32 arrivals[Team::WARPS][STRIPE_NBYTES];
  };

  struct Table : lz::ChainTable<Team, lz::MIN_MATCH_NBYTES, 7424> {
    Prices prices;
  };

  union Shared {
    u16 links[TILE_NBYTES];
    Match matches[Team::WARPS][STRIPE_NBYTES / SHORTEST_NBYTES];
  };

  using OwnMatches = lz::ListedMatches<Match, MATCHES_PER_THREAD>;

  SP_DEVICE OptimalParser(Memory& memory, u32 depth, lz::FarLinks far) : memory_(memory), depth_(depth), far_(far) {}

  SP_DEVICE void warm_up(const Tile& tile, Table& table) {
    table.enter_tile(tile, [&](u32 position, u32 distance) { store_link(position, distance); });
  }

  SP_DEVICE OwnMatches parse(const Tile& tile, Table& table, Shared& shared) {
    if (!has_prices_) table.prices.guess_counts(tile);
    has_prices_ = true;
    table.prices.set_prices();
    far_.prefetch_tile<Team>(tile);
    table.enter_tile(tile, [&](u32 position, u32 distance) {
      shared.links[position - tile.start] = store_link(position, distance);
    });
    Team::sync();

    const u32 warp = Team::agreed_warp(), first = tile.start + warp * STRIPE_NBYTES;
    const u32 readable_end = max(tile.nbytes, LATER_NBYTES + WORD_NBYTES) - (LATER_NBYTES + WORD_NBYTES);
    const Stripe stripe{max(max(first, tile.parsed_end), FIRST_SOURCE),
                        min(min(first + STRIPE_NBYTES, tile.limit), readable_end), settled(memory_.arrivals[warp])};
    Match* const list_end = shared.matches[warp] + STRIPE_NBYTES / SHORTEST_NBYTES;
    u32 count = 0;
    if (stripe.start < stripe.end) {
      go_forwards(tile, table.prices, shared, stripe);
      __syncwarp();
      count = go_backwards(tile, table.prices, stripe, list_end);
    }
    return OwnMatches::from(list_end - count, count);
  }

 private:
  // A distance, with a number above it.
  static constexpr u32 DISTANCE_BITS = 24, DISTANCE_MASK = (1 << DISTANCE_BITS) - 1;

  // How a node was reached: by a piece of a match, or by a literal, which has a length of 0 and the latest distance.
  struct Arrival {
    static constexpr u32 CONTINUES = 1u << 31;
    u32 bits;

    SP_DEVICE u32 distance() const { return bits & DISTANCE_MASK; }
    SP_DEVICE u32 match_nbytes() const { return (bits & ~CONTINUES) >> DISTANCE_BITS; }
  };

  struct Node {
    i32 cost;
    Arrival arrival;
    u32 second_distance;
  };

  struct Stripe {
    u32 start, end;
    u32* arrivals;

    SP_DEVICE u32* arrival_at(u32 position) const { return arrivals + (position - start - 1); }
  };

  // A lane's node, and where it lies.
  struct OwnNode : Node {
    u32 position;
    const u8* last_byte;
    u32* stored_arrival;

    // Makes it the unreached node among the 32 after `from` whose lowest bits are the lane's number.
    SP_DEVICE void restart(const Tile& tile, const Stripe& stripe, u32 from) {
      this->cost = UNREACHED;
      position = from + (lane_id() - from - 1) % WARP_SIZE + 1;
      last_byte = settled(tile.address(position - 1));
      stored_arrival = settled(stripe.arrival_at(position));
    }

    SP_DEVICE void store_and_move_on() {
      *stored_arrival = this->arrival.bits;
      this->cost = UNREACHED;
      position += WARP_SIZE, last_byte += WARP_SIZE, stored_arrival += WARP_SIZE;
    }
  };

  // What a position offers: the match that reaches furthest, and the best of its chain, which is mostly nearer.
  struct Offers {
    u32 furthest, near;  // their distances, with the prices of those above them
    u32 numbers;         // a byte each, from the lowest: their lengths, and the price of the position's literal

    SP_DEVICE u32 furthest_nbytes() const { return numbers & 0xff; }
    SP_DEVICE u32 near_nbytes() const { return __byte_perm(numbers, 0, 0x4441); }
    SP_DEVICE i32 literal_price() const { return numbers >> 16; }
    SP_DEVICE Offers of_lane(u32 lane) const {
      return {from_lane(furthest, lane), from_lane(near, lane), from_lane(numbers, lane)};
    }
  };

  SP_DEVICE u16 store_link(u32 position, u32 distance) const {
    return memory_.links[position % CHAIN_LINKS] = distance < CHAIN_REACH_NBYTES ? distance : 0;
  }

  SP_DEVICE void go_forwards(const Tile& tile, const Prices& prices, const Shared& shared, const Stripe& stripe) {
    u32 position = stripe.start;
    Node from{UNREACHED / 2, {recent_[0]}, recent_[1]};
    OwnNode own{};
    own.restart(tile, stripe, position);
    for (u32 sure_end = 0; position < stripe.end;) {
      const u32 window = position, window_end = min(window + WARP_SIZE, stripe.end);
      const Offers offers = offers_at(tile, prices, shared, window, min(window + lane_id(), stripe.end - 1));

      const Offers first = offers.of_lane(0);
      const u32 piece_end = window + WARP_SIZE;
      if (first.furthest_nbytes() == WARP_SIZE && piece_end <= stripe.end && sure_end <= piece_end) {
        u32 distance = first.furthest & DISTANCE_MASK;
        sure_end = tile.warp_match_end(piece_end, distance);
        if (sure_end >= window + SURE_NBYTES) {
          const u32 latest_end = tile.warp_match_end(window, from.arrival.distance());
          if (latest_end >= window + SURE_NBYTES) distance = from.arrival.distance(), sure_end = latest_end;
          position = skip_match(stripe, window, min(sure_end - WARP_SIZE, stripe.end), distance, from);
          own.restart(tile, stripe, position);
          continue;
        }
      }

      const u32 recent_price = prices.recent_distance();
      const i32 first_literal_price = prices.first_literal();
      while (position < window_end) {
        const u32 nbytes = own.position - position;
        const Way way =
            best_way(prices, recent_price, first_literal_price, from, offers.of_lane(position - window), own, nbytes);
        const u32 latest = from.arrival.distance();
        if (from.cost + way.price < own.cost && own.position <= stripe.end) {
          own.cost = from.cost + way.price, own.arrival = way.arrival;
          own.second_distance = way.arrival.distance() == latest ? from.second_distance : latest;
        }

        const bool is_promising = i32(from_lane(own.cost, lane_id() + 1)) > own.cost + PROMISING_PRICE;
        position += warp_min(is_promising ? nbytes : WARP_SIZE);
        from = {i32(from_lane(own.cost, position)),
                {from_lane(own.arrival.bits, position)},
                from_lane(own.second_distance, position)};
        if (own.position <= position) own.store_and_move_on();
      }
    }
    recent_[0] = from.arrival.distance(), recent_[1] = from.second_distance;
  }

  // Takes whole pieces of a match from `position` on, up to `end`, and returns where they end.
  SP_DEVICE static u32 skip_match(const Stripe& stripe, u32 position, u32 end, u32 distance, Node& from) {
    const Arrival piece{WARP_SIZE << DISTANCE_BITS | distance};
    const bool is_latest = distance == from.arrival.distance();
    const u32 pieces = (end - position) / WARP_SIZE;
    const bool continues = lane_id() > 0 || (is_latest && from.arrival.match_nbytes());
    if (lane_id() < pieces)
      *stripe.arrival_at(position + (lane_id() + 1) * WARP_SIZE) = piece.bits | (continues ? Arrival::CONTINUES : 0);
    from = {from.cost, piece, is_latest ? from.second_distance : from.arrival.distance()};
    return position + pieces * WARP_SIZE;
  }

  struct Way {
    i32 price;
    Arrival arrival;
  };

  // All lanes call it, and each gets the cheapest way to its own node, which lies `nbytes` after `from`.
  SP_DEVICE static Way best_way(const Prices& prices, u32 recent_price, i32 first_literal_price, const Node& from,
                                const Offers& offers, const OwnNode& own, u32 nbytes) {
    constexpr u32 NONE = ~0u, LATEST_PRICE = Prices::ONE_BIT / 2, SECOND_PRICE = 3 * Prices::ONE_BIT / 2;
    const u32 latest = from.arrival.distance(), second = from.second_distance;
    const u8 byte = *own.last_byte, latest_byte = *(own.last_byte - latest), second_byte = *(own.last_byte - second);
    const bool repeats_latest = nbytes < warp_min(byte != latest_byte ? nbytes : NONE);
    const bool repeats_second = nbytes < warp_min(byte != second_byte ? nbytes : NONE);

    u32 best = nbytes <= offers.furthest_nbytes() ? offers.furthest : NONE;
    if (nbytes <= offers.near_nbytes()) best = min(best, offers.near);
    if (repeats_second) best = min(best, ((recent_price + SECOND_PRICE) << DISTANCE_BITS) + second);
    if (repeats_latest) best = min(best, ((recent_price + LATEST_PRICE) << DISTANCE_BITS) + latest);
    Way way{best == NONE ? UNREACHED : i32((best >> DISTANCE_BITS) + prices.length(nbytes)), {best & DISTANCE_MASK}};

    const bool is_after_match = from.arrival.bits > DISTANCE_MASK;
    if (is_after_match && repeats_latest) way = {PIECE_PRICE, {latest | Arrival::CONTINUES}};
    way.arrival.bits += nbytes << DISTANCE_BITS;
    const i32 literal_price = offers.literal_price() + (is_after_match ? first_literal_price : 0);
    return nbytes == 1 && literal_price < way.price ? Way{literal_price, {latest}} : way;
  }

  // All lanes call it, for a window of consecutive positions. Each gets what its own offers.
  SP_DEVICE Offers offers_at(const Tile& tile, const Prices& prices, const Shared& shared, u32 window,
                             u32 position) const {
    constexpr u32 BYTE_WORTH = 5;
    const auto here = tile.in.load<EARLIER_WORDS + LATER_WORDS>(position - EARLIER_NBYTES);
    const u32 far_distance = far_.distance_at(position);
    u32 best = 0, best_earlier = 0, best_worth = 0;
    const auto measure = [&](u32 distance) {
      if (distance + FIRST_SOURCE > position) return;
      const auto there = tile.in.load<EARLIER_WORDS + LATER_WORDS>(position - distance - EARLIER_NBYTES);
      const u32 later = min(lz::count_equal_from<EARLIER_WORDS>(here, there), tile.limit - position);
      const u32 earlier =
          min(lz::count_equal_until<EARLIER_WORDS>(here, there), position - distance - lz::FIRST_POSITION);
      const u32 worth = BYTE_WORTH * (earlier + later) + __clz(distance + RECENT_DISTANCES);
      if (later >= SHORTEST_NBYTES && worth > best_worth)
        best = later << DISTANCE_BITS | distance, best_earlier = earlier, best_worth = worth;
    };
    u32 distance = shared.links[position - tile.start];
    for (u32 depth = 1; distance; depth++) {
      const u32 link = depth < depth_ ? memory_.links[(position - distance) % CHAIN_LINKS] : 0;
      measure(distance);
      distance = link && distance + link < CHAIN_REACH_NBYTES ? distance + link : 0;
    }
    const Arrival near{best};
    if (far_distance) measure(far_distance);

    // Every position that a lane's match covers may take it too. A key is its end, and then the nearer the higher.
    const u32 own_key = best ? (best + ((position - window) << DISTANCE_BITS)) ^ DISTANCE_MASK : 0;
    const u32 own_start = position - window - best_earlier;
    u32 key = own_key;
#pragma unroll
    for (u32 ahead = 1; ahead <= EARLIER_NBYTES; ahead++) {
      const u32 other = __shfl_down_sync(ALL_LANES, i32(own_start) <= i32(lane_id() - ahead) ? own_key : 0, ahead);
      key = max(key, other);
    }
    key = warp_scan<Max>(key);
    const u32 nbytes = min(max(key >> DISTANCE_BITS, lane_id()) - lane_id(), LATER_NBYTES);
    const u32 furthest = ~key & DISTANCE_MASK;
    return {prices.distance(furthest) << DISTANCE_BITS | furthest,
            prices.distance(near.distance()) << DISTANCE_BITS | near.distance(),
            prices.literal(u8(here.at[EARLIER_WORDS])) << 16 | near.match_nbytes() << 8 | nbytes};
  }

  // Lists the matches before `list_end`, counts what was chosen, and returns the number of matches.
  SP_DEVICE static u32 go_backwards(const Tile& tile, Prices& prices, const Stripe& stripe, Match* list_end) {
    u32 count = 0, match_end = 0;
    for (u32 position = stripe.end; position > stripe.start;) {
      // A lane has the node that many positions back.
      const u32 top = position, nodes = min(top - stripe.start, WARP_SIZE);
      const Arrival own{lane_id() < nodes ? *stripe.arrival_at(top - lane_id()) : 0};
      const u32 pieces = ballot(own.match_nbytes());
      bool is_literal = false;
      for (u32 back = 0; back < nodes; position = top - back) {
        const u32 piece_at = min(trailing_zeros(pieces & ~low_bits(back)), nodes);
        is_literal |= back <= lane_id() && lane_id() < piece_at;
        back = piece_at;
        if (back == nodes) continue;
        const Arrival piece{from_lane(own.bits, back)};
        if (!match_end) match_end = top - back;
        back += piece.match_nbytes();
        if (piece.bits & Arrival::CONTINUES) continue;
        count++;
        if (lane_id() == 0) *(list_end - count) = Match::of(top - back, match_end, piece.distance());
        match_end = 0;
      }
      if (is_literal) prices.count_literal(*tile.address(top - lane_id() - 1));
    }
    __syncwarp();

    Match* const list = list_end - count;
    for (u32 index = lane_id(); index < count; index += WARP_SIZE) {
      const Match match = list[index], previous = index ? list[index - 1] : Match{};
      const u32 start = lz::start_of<Team>(tile, match), distance = match.distance();
      const bool is_recent = distance == previous.distance() || (index > 1 && distance == list[index - 2].distance());
      prices.count_match(match.end() - start, distance, is_recent, start > max(previous.end(), stripe.start));
    }

    // The last match may go on past the stripe.
    if (const Match last = count ? list[count - 1] : Match{}; last.end() == stripe.end) {
      const u32 end = tile.warp_match_end(stripe.end, last.distance());
      __syncwarp();
      if (lane_id() == 0) list[count - 1].set_end(end);
      __syncwarp();
    }
    return count;
  }

  Memory& memory_;
  const u32 depth_;
  const lz::FarLinks far_;
  bool has_prices_ = false;
  u32 recent_[2] = {1, 4};  // a stripe starts with those of the warp's last one
};

}  // namespace zstd
}  // namespace shardpress
