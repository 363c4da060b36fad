// What both directions know of an FSE table: how its states are dealt to the symbols.
#pragma once
#include "../primitives/search.cuh"
#include "../primitives/warp.cuh"
#include "format.cuh"

namespace shardpress {
namespace zstd {

constexpr u32 SYMBOLS_PER_LANE = TABLE_SYMBOLS / WARP_SIZE;

SP_DEVICE u32 own_symbol(u32 i) { return SYMBOLS_PER_LANE * lane_id() + i; }

// How many of the 2^log states each symbol has. A share of -1 is one state, set aside at the table's end.
// Its methods are called by all lanes, and a __syncwarp() must pass before it is read.
struct Distribution {
  i16 shares[TABLE_SYMBOLS];
  u32 log;

  SP_DEVICE void set_predefined(const Alphabet& alphabet) {
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) shares[own_symbol(i)] = alphabet.predefined_shares[own_symbol(i)];
    if (lane_id() == 0) log = alphabet.predefined_log;
  }

  SP_DEVICE void set_one_symbol(u32 symbol) {
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) shares[own_symbol(i)] = own_symbol(i) == symbol;
    if (lane_id() == 0) log = 0;
  }
};

SP_DEVICE u32 count_states(i32 share) { return share < 0 ? 1 : share; }

// How a description gives a share plus 1, which is at most `states_left + 1`. The smallest values take
// `short_bits`, and the others a bit more; those with that bit set have `short_values` added.
struct ShareCode {
  u32 short_bits;
  u32 short_values;

  SP_DEVICE explicit ShareCode(u32 states_left)
      : short_bits(highest_bit(states_left + 1)), short_values((2u << short_bits) - 2 - states_left) {}
};

struct DealingShared {
  u16 spread_ends[TABLE_SYMBOLS];  // the running sum of the shares that are not set aside
  u16 next_numbers[TABLE_SYMBOLS];
  u8 symbols[1 << MAX_TABLE_LOG];
};

// Returns the number of states that are left to spread.
SP_DEVICE u32 set_states_aside(const Distribution& distribution, DealingShared& shared) {
  constexpr u32 ONE_ASIDE = 1 << 16;  // so that one scan counts both kinds
  const auto tally = [](i32 share) { return share < 0 ? ONE_ASIDE : u32(share); };
  const u32 own = tally(distribution.shares[own_symbol(0)]) + tally(distribution.shares[own_symbol(1)]);
  u32 sum = warp_scan<Sum>(own) - own;
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
    const i32 share = distribution.shares[own_symbol(i)];
    sum += tally(share);
    shared.spread_ends[own_symbol(i)] = u16(sum);
    shared.next_numbers[own_symbol(i)] = count_states(share);
    if (share < 0) shared.symbols[(1u << distribution.log) - sum / ONE_ASIDE] = own_symbol(i);
  }
  __syncwarp();
  return from_lane(sum, WARP_SIZE - 1) % ONE_ASIDE;
}

// All lanes call it, and one of them calls visit(state, symbol, number) for each state. A symbol's n states
// are numbered from n to 2n - 1; a number followed by bits from the stream is the next state plus 2^log.
template <class Visit>
SP_DEVICE void deal_states(const Distribution& distribution, DealingShared& shared, Visit visit) {
  const u32 states = 1u << distribution.log, stride = states / 2 + states / 8 + 3;
  const u32 spread_states = set_states_aside(distribution, shared);
  for (u32 first = 0, spread = 0; first < states; first += WARP_SIZE) {
    const u32 turn = first + lane_id(), state = turn * stride & (states - 1);
    const bool is_free = turn < states && state < spread_states;
    const u32 free_lanes = ballot(is_free), rank = spread + __popc(free_lanes & low_bits(lane_id()));
    if (is_free) shared.symbols[state] = count_at_most<TABLE_SYMBOLS / 2>(shared.spread_ends, TABLE_SYMBOLS - 1, rank);
    spread += __popc(free_lanes);
  }
  __syncwarp();

  for (u32 first = 0; first < states; first += WARP_SIZE) {
    const u32 state = first + lane_id();
    const u32 symbol = state < states ? shared.symbols[state] : TABLE_SYMBOLS - 1;
    const u32 number = take_ticket(shared.next_numbers, symbol);
    if (state < states) visit(state, symbol, number);
  }
  __syncwarp();
}

}  // namespace zstd
}  // namespace shardpress
