// Fits an FSE table to counts, describes it, and encodes with it. Integers only, so every device agrees.
#pragma once
#include "../primitives/bit_writer.cuh"
#include "../primitives/log2.cuh"
#include "../primitives/shared_address.cuh"
#include "fse.cuh"

namespace shardpress {
namespace zstd {

// The counts of a lane's own symbols.
struct OwnCounts {
  u32 of[SYMBOLS_PER_LANE];

  SP_DEVICE static OwnCounts from(const u32 (&counts)[TABLE_SYMBOLS]) {
    return {{counts[own_symbol(0)], counts[own_symbol(1)]}};
  }
  SP_DEVICE u32 warp_used_symbols() const { return __popc(ballot(of[0])) + __popc(ballot(of[1])); }
  SP_DEVICE u32 warp_last_symbol() const { return warp_max(of[1] ? own_symbol(1) : of[0] ? own_symbol(0) : 0); }
};

// Gives the next state to the symbol that gains most by it, or takes one from the symbol that loses least.
// A state more or less changes a symbol's cost by about count / (share +- 1/2).
SP_DEVICE void adjust_shares(const OwnCounts& counts, u32 (&shares)[SYMBOLS_PER_LANE], bool gives) {
  constexpr u32 PRECISION_BITS = 9, MAX_CHANGE = ~0u / TABLE_SYMBOLS;
  u32 best = 0;
#pragma unroll
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
    if (shares[i] <= !gives) continue;
    const u32 change = (counts.of[i] << PRECISION_BITS) / (2 * shares[i] + (gives ? 1 : -1));
    best = max(best, (gives ? change + 1 : MAX_CHANGE - change) * TABLE_SYMBOLS + own_symbol(i));
  }
  const u32 symbol = warp_max(best) % TABLE_SYMBOLS;
#pragma unroll
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++)
    if (symbol == own_symbol(i)) shares[i] += gives ? 1 : -1;
}

// All lanes call it. The counts sum to `total`, at most 2^16, and at least two are not 0.
// A __syncwarp() must pass before the distribution is read.
SP_DEVICE void fit_distribution(const OwnCounts& counts, u32 total, u32 max_log, Distribution& out) {
  // More states than a quarter of the counts cost more to describe than they save.
  const u32 needed_log = highest_bit(counts.warp_used_symbols() - 1) + 2;
  const u32 log = min(max(max(highest_bit(total), MIN_TABLE_LOG + 2) - 2, needed_log), max_log);
  u32 shares[SYMBOLS_PER_LANE];
#pragma unroll
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++)
    shares[i] = counts.of[i] ? max(((counts.of[i] << log) + total / 2) / total, 1u) : 0;
  for (i32 spare = (1 << log) - warp_sum(shares[0] + shares[1]); spare; spare += spare > 0 ? -1 : 1)
    adjust_shares(counts, shares, spare > 0);

#pragma unroll
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) out.shares[own_symbol(i)] = shares[i];
  if (lane_id() == 0) out.log = log;
}

// All lanes call it: about how many bits the symbols take. Each symbol that occurs must have a share.
SP_DEVICE u32 estimate_bits(const OwnCounts& counts, const i16* shares, u32 log) {
  u32 own = 0;
#pragma unroll
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++)
    if (counts.of[i]) own += counts.of[i] * (256 * log - approximate_log2(count_states(shares[own_symbol(i)])));
  return warp_sum(own) / 256;
}

// A lane's part of the description of a fitted distribution.
class Description {
 public:
  // All lanes call it.
  SP_DEVICE explicit Description(const Distribution& distribution) {
    const u32 first_share = distribution.shares[own_symbol(0)];
    const u32 own_states = first_share + distribution.shares[own_symbol(1)];
    const u32 states_left = (1u << distribution.log) - (warp_scan<Sum>(own_states) - own_states);
    first_ = describe(distribution, own_symbol(0), states_left);
    second_ = describe(distribution, own_symbol(1), states_left - first_share);
    if (lane_id() == 0) first_ = Bits{distribution.log - MIN_TABLE_LOG, 4}.then(first_);
  }

  SP_DEVICE u32 warp_bits() const { return round_up(warp_sum(first_.count + second_.count), 8); }

  template <class Team>
  SP_DEVICE void write(BitWriter<Team>& writer) const {
    writer.append_lanes(first_, second_);
    writer.pad_to_byte();
  }

 private:
  // The first of a run of zeros speaks for all of them.
  SP_DEVICE static Bits describe(const Distribution& distribution, u32 symbol, u32 states_left) {
    const u32 share = distribution.shares[symbol];
    if (!states_left || (!share && symbol && !distribution.shares[symbol - 1])) return {};
    const ShareCode code(states_left);
    const u32 value = share + 1;
    const Bits bits{value >> code.short_bits ? value + code.short_values : value,
                    code.short_bits + (value >= code.short_values)};
    if (share) return bits;

    u32 more_zeros = 0;
    while (!distribution.shares[symbol + 1 + more_zeros]) more_zeros++;
    const u32 full_bits = 2 * (more_zeros / 3);
    return bits.then({(u64(1) << full_bits) - 1, full_bits}).then({more_zeros % 3, 2});
  }

  Bits first_;
  Bits second_;
};

// How to encode one symbol from a state, which runs from 2^log to 2^(log + 1) - 1.
struct alignas(8) Transition {
  u32 bits_bias;    // added to the state, the upper half is the number of bits that it sheds
  u32 next_states;  // the shared address of a list, by what is left of the state

  SP_DEVICE u32 count_shed_bits(u32 state) const { return (state + bits_bias) >> 16; }
  SP_DEVICE Bits shed(u32 state) const { return {state & low_bits(count_shed_bits(state)), count_shed_bits(state)}; }
  SP_DEVICE u16& next_state(u32 left) const { return in_shared<u16>(next_states + left * u32(sizeof(u16))); }

  // From it, a stream's first symbol gets the state that reads the most bits. What it sheds is not written.
  SP_DEVICE u32 opening_state() const { return u16(-bits_bias); }
};

// All lanes call it. The table takes 2^log of `next_states`, in shared memory.
SP_DEVICE void build_encoding_table(const Distribution& distribution, DealingShared& dealing,
                                    Transition (&transitions)[TABLE_SYMBOLS], u16* next_states) {
  __syncwarp();
  const u32 log = distribution.log;
  const u32 own_states =
      count_states(distribution.shares[own_symbol(0)]) + count_states(distribution.shares[own_symbol(1)]);
  u32 first = warp_scan<Sum>(own_states) - own_states;
  for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
    const u32 states = count_states(distribution.shares[own_symbol(i)]), most_bits = log - highest_bit(states | 1);
    const u32 list = shared_address(next_states) + (first - states) * u32(sizeof(u16));
    transitions[own_symbol(i)] = {(most_bits << 16) - (states << most_bits), list};
    first += states;
  }
  deal_states(distribution, dealing,
              [&](u32 state, u32 symbol, u32 number) { transitions[symbol].next_state(number) = (1u << log) + state; });
}

// The serial part, for one lane: encodes every STRIDE-th of `count` steps, noting the state that each began in.
template <u32 STRIDE>
SP_DEVICE u32 follow_transitions(u32 state, const Transition* steps, u32 count, u16* states_before) {
#pragma unroll 8
  for (u32 i = 0; i < count; i += STRIDE) {
    const Transition step = steps[i];
    states_before[i] = state;
    state = step.next_state(state >> step.count_shed_bits(state));
  }
  return state;
}

SP_DEVICE Bits final_state(u32 state) { return {state & low_bits(highest_bit(state)), highest_bit(state)}; }

// The 1 that tells a decoder where a stream ends.
template <class Team>
SP_DEVICE void close_stream(BitWriter<Team>& writer, Bits last = {}) {
  const Bits closed = last.then({1, 1});
  writer.append(closed);
  writer.pad_to_byte();
}

}  // namespace zstd
}  // namespace shardpress
