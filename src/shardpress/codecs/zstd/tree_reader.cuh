// Reads the description of a Huffman tree.
#pragma once
#include "fse_decoder.cuh"
#include "tree.cuh"

namespace shardpress {
namespace zstd {

// All lanes make one, with the same arguments, and call it in step.
class TreeReader {
  static constexpr u32 MAX_LISTED = BYTE_VALUES - 1;
  using Window = StreamWindow<2 * WARP_SIZE>;
  static_assert(Window::REACH_BITS >= 8 * PLAIN_WEIGHTS_BIAS + 2 * WEIGHTS_MAX_LOG, "one window holds all weights");

 public:
  struct Shared {
    Distribution distribution;
    DealingShared dealing;
    StateEntry table[1 << WEIGHTS_MAX_LOG];
    Window window;
  };

  SP_DEVICE TreeReader(Shared& shared, const Input& in, Tree& tree) : shared_(shared), in_(in), tree_(tree) {}

  // Returns the length of the longest code, or 0 if there is no valid tree. The section moves on.
  SP_DEVICE u32 read(Section& section) {
    const u32 header = in_.byte(section.at);
    const bool is_plain = header > PLAIN_WEIGHTS_BIAS;
    const u32 nbytes = is_plain ? (header - PLAIN_WEIGHTS_BIAS + 1) / 2 : header;
    if (!section.has(1 + nbytes)) return 0;
    const Section list{section.at + 1, section.at + 1 + nbytes};
    section.at = list.end;
    const u32 listed = is_plain ? read_plain(list, header - PLAIN_WEIGHTS_BIAS) : read_coded(list);
    __syncwarp();
    return complete(listed);
  }

 private:
  SP_DEVICE u32 read_plain(Section list, u32 count) {
    for (u32 i = lane_id(); i < count; i += WARP_SIZE)
      tree_.weights[i] = in_.byte(list.at + i / 2) >> (i % 2 ? 0 : 4) & 15;
    return count;
  }

  // Returns the number of weights, or 0.
  SP_DEVICE u32 read_coded(Section list) {
    if (!read_distribution(in_, list, WEIGHT_VALUES, WEIGHTS_MAX_LOG, shared_.distribution)) return 0;
    build_decoding_table(shared_.distribution, nullptr, shared_.dealing, shared_.table);
    const BackwardStream stream = BackwardStream::of(in_, list);
    if (stream.is_overrun()) return 0;
    const u32 position = shared_.window.load<WARP_SIZE>(in_, stream.position, lane_id());
    __syncwarp();
    return from_lane(lane_id() == 0 ? follow_states(position, position - (stream.position - stream.start)) : 0, 0);
  }

  // Two states take turns, until one of them needs more bits than are left.
  SP_DEVICE u32 follow_states(u32 position, u32 start) {
    const u32 log = shared_.distribution.log;
    StateEntry current = shared_.table[shared_.window.read(position, log)];
    StateEntry other = shared_.table[shared_.window.read(position, log)];
    if (position < start) return 0;
    for (u32 count = 0; count + 2 <= MAX_LISTED; count++) {
      tree_.weights[count] = current.symbol();
      u32 upcoming = shared_.window.peek(position);
      position -= current.state_bits();
      if (position < start) {
        tree_.weights[count + 1] = other.symbol();
        return count + 2;
      }
      const StateEntry next = shared_.table[current.next_state(upcoming) - (1u << log)];
      current = other;
      other = next;
    }
    return 0;
  }

  // The last symbol's weight is whatever brings the patterns to a power of two.
  SP_DEVICE u32 complete(u32 listed) {
    u32 own_patterns = 0;
    bool has_longest_code = false;
    for (u32 symbol = lane_id(); symbol < listed; symbol += WARP_SIZE) {
      own_patterns += count_patterns(tree_.weights[symbol]);
      has_longest_code |= tree_.weights[symbol] == 1;
    }
    const u32 patterns = warp_sum(own_patterns);
    if (!any_lane(has_longest_code) || patterns >= 1u << MAX_CODE_BITS) return 0;
    const u32 bits = highest_bit(patterns) + 1, last_patterns = (1u << bits) - patterns;
    if (__popc(last_patterns) != 1) return 0;
    for (u32 symbol = listed + lane_id(); symbol < BYTE_VALUES; symbol += WARP_SIZE)
      tree_.weights[symbol] = symbol == listed ? highest_bit(last_patterns) + 1 : 0;
    __syncwarp();
    return bits;
  }

  Shared& shared_;
  const Input in_;
  Tree& tree_;
};

}  // namespace zstd
}  // namespace shardpress
