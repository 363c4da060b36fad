// Reads the description of an FSE table, and builds the table for decoding.
#pragma once
#include "fse.cuh"
#include "backward_stream.cuh"

namespace shardpress {
namespace zstd {

// Laid out so that a shift can take its count straight from it, and so that one sum adds up three entries' bits.
struct StateEntry {
  u32 bits;

  SP_DEVICE static StateEntry of(u32 state_bits, u32 extra_bits, u32 symbol, u32 number) {
    return {number << 22 | symbol << 16 | extra_bits << 8 | state_bits};
  }
  SP_DEVICE u32 state_bits() const { return bits & 0xff; }
  SP_DEVICE u32 extra_bits() const { return __byte_perm(bits, 0, 0x4441); }
  SP_DEVICE u32 symbol() const { return bits >> 16 & (TABLE_SYMBOLS - 1); }

  // A position in a backward stream, after so many bits. One instruction picks the counts and subtracts them.
  SP_DEVICE u32 past_extra_bits(u32 position) const { return __dp4a(i32(bits), 0xff00, i32(position)); }
  SP_DEVICE u32 past_all_bits(u32 position) const { return __dp4a(i32(bits), 0xffff, i32(position)); }

  // The next state plus the table's size, from the highest of the `upcoming` bits, which are shifted out.
  SP_DEVICE u32 next_state(u32& upcoming) const {
    const u32 state = __funnelshift_l(upcoming, bits >> 22, bits);
    upcoming = __funnelshift_l(0, upcoming, bits);
    return state;
  }
};

// All lanes call it with the same arguments. On success the shares sum to 2^log, and the section has moved on.
SP_DEVICE bool read_distribution(const Input& in, Section& section, u32 symbols, u32 max_log, Distribution& out) {
  u32 at = 8 * section.at;
  const u32 log = MIN_TABLE_LOG + in.bits(at, 4);
  at += 4;
  if (log > max_log) return false;

  i32 own_shares[SYMBOLS_PER_LANE] = {};
  for (u32 symbol = 0, states_left = 1u << log; states_left;) {
    if (symbol >= symbols) return false;
    const ShareCode code(states_left);
    const u32 long_value = in.bits(at, code.short_bits + 1), short_value = long_value & low_bits(code.short_bits);
    const bool is_short = short_value < code.short_values;
    const i32 share = i32(is_short || long_value == short_value ? short_value : long_value - code.short_values) - 1;
    at += code.short_bits + !is_short;
    states_left -= count_states(share);
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++)
      if (symbol == own_symbol(i)) own_shares[i] = share;
    symbol++;
    for (u32 more_zeros = share ? 0 : 3; more_zeros == 3 && symbol < symbols; at += 2) {
      more_zeros = in.bits(at, 2);
      symbol += more_zeros;
    }
  }

  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) out.shares[own_symbol(i)] = own_shares[i];
  if (lane_id() == 0) out.log = log;
  section.at = (at + 7) / 8;
  return section.has(0);
}

// All lanes call it with the same arguments. `extra_bits` may be null.
SP_DEVICE void build_decoding_table(const Distribution& distribution, const u8* extra_bits, DealingShared& dealing,
                                    StateEntry* table) {
  __syncwarp();
  const u32 log = distribution.log;
  deal_states(distribution, dealing, [&](u32 state, u32 symbol, u32 number) {
    table[state] = StateEntry::of(log - highest_bit(number), extra_bits ? extra_bits[symbol] : 0, symbol, number);
  });
}

}  // namespace zstd
}  // namespace shardpress
