// Writes the description of a Huffman tree.
#pragma once
#include "fse_encoder.cuh"
#include "tree.cuh"

namespace shardpress {
namespace zstd {

// All lanes make one, with the same arguments, and call it in step.
class TreeWriter {
  static constexpr u32 MAX_PLAIN_WEIGHTS = 255 - PLAIN_WEIGHTS_BIAS;
  static constexpr u32 CHAINS = 2;

 public:
  struct Shared {
    u32 counts[TABLE_SYMBOLS];
    Distribution distribution;
    DealingShared dealing;
    Transition transitions[TABLE_SYMBOLS];
    u16 next_states[1 << WEIGHTS_MAX_LOG];
    Transition steps[BYTE_VALUES];
    u16 states_before[BYTE_VALUES];
    BitWriter<Warp>::Shared writer;
  };

  // `listed` is the number of symbols before the last one that has a weight, which is implied.
  SP_DEVICE TreeWriter(Shared& shared, const Tree& tree, u32 listed)
      : shared_(shared), weights_(tree.weights), listed_(listed) {}

  // Returns the size, or 0 if the tree needs more than `capacity`, which is not 0, or than the format allows.
  SP_DEVICE u32 write(u8* out, u32 capacity) {
    const u32 room = min(capacity - 1, PLAIN_WEIGHTS_BIAS);
    const u32 plain_nbytes = listed_ <= MAX_PLAIN_WEIGHTS ? (listed_ + 1) / 2 : ~0u;
    const u32 coded_nbytes = listed_ > CHAINS ? write_coded(out + 1, room) : ~0u;
    const u32 nbytes = min(plain_nbytes, coded_nbytes);
    if (nbytes > room) return 0;
    const bool is_plain = nbytes == plain_nbytes;
    if (is_plain) {
      for (u32 i = lane_id(); i < plain_nbytes; i += WARP_SIZE)
        out[1 + i] = weights_[2 * i] << 4 | (2 * i + 1 < listed_ ? weights_[2 * i + 1] : 0);
    }
    if (lane_id() == 0) out[0] = is_plain ? PLAIN_WEIGHTS_BIAS + listed_ : coded_nbytes;
    __syncwarp();
    return 1 + nbytes;
  }

 private:
  SP_DEVICE void fit_table() {
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) shared_.counts[own_symbol(i)] = 0;
    __syncwarp();
    for (u32 symbol = lane_id(); symbol < listed_; symbol += WARP_SIZE)
      atomicAdd(&shared_.counts[weights_[symbol]], 1u);
    __syncwarp();
    // A decoder finds the end of the list by running out of bits, which a table of one symbol never reads.
    OwnCounts counts = OwnCounts::from(shared_.counts);
    const bool needs_second_symbol = counts.warp_used_symbols() == 1;
    if (needs_second_symbol && lane_id() == 0) counts.of[counts.of[0] ? 1 : 0] = 1;
    fit_distribution(counts, listed_ + needs_second_symbol, WEIGHTS_MAX_LOG, shared_.distribution);
    build_encoding_table(shared_.distribution, shared_.dealing, shared_.transitions, shared_.next_states);
  }

  // Two states take turns, from the last weight to the first.
  SP_DEVICE u32 write_coded(u8* out, u32 capacity) {
    fit_table();
    for (u32 i = lane_id(); i < listed_; i += WARP_SIZE)
      shared_.steps[i] = shared_.transitions[weights_[listed_ - 1 - i]];
    __syncwarp();
    u32 state = 0;
    if (const u32 chain = lane_id(); chain < CHAINS)
      state = follow_transitions<CHAINS>(shared_.steps[chain].opening_state(), shared_.steps + chain, listed_ - chain,
                                         shared_.states_before + chain);

    BitWriter<Warp> writer(shared_.writer, out, capacity);
    Description(shared_.distribution).write(writer);
    for (u32 first = CHAINS; first < listed_; first += WARP_SIZE) {
      const u32 i = first + lane_id();
      writer.append_each(i < listed_ ? shared_.steps[i].shed(shared_.states_before[i]) : Bits{});
    }
    const Bits second = final_state(from_lane(state, listed_ % CHAINS));
    const Bits first = final_state(from_lane(state, (listed_ - 1) % CHAINS));
    close_stream(writer, second.then(first));
    return writer.finish();
  }

  Shared& shared_;
  const u8* const weights_;
  const u32 listed_;
};

}  // namespace zstd
}  // namespace shardpress
