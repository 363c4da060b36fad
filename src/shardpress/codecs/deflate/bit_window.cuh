// A stretch of an untrusted stream of bits, in shared memory, so that a serial loop needs no checks.
#pragma once
#include "../primitives/input.cuh"

namespace shardpress {
namespace deflate {

template <u32 WORDS>
struct BitWindow {
  static constexpr u32 REACH_BITS = 32 * (WORDS - 2);  // from where it was loaded to the last place to peek at

  u32 words[WORDS];

  // All lanes call it with the same position, in bits from the start of the input, and get that within the window.
  // Zeros follow the input.
  SP_DEVICE u32 load(const Input& in, u32 position) {
    const u32 skew = misalignment(in.bytes, WORD_NBYTES), aligned_position = position + 8 * skew;
    const u32 first_at = aligned_position / 32 * WORD_NBYTES - skew;
    __syncwarp();
    if (first_at < in.nbytes && first_at + sizeof(words) <= in.nbytes) {
      const u32* const first = reinterpret_cast<const u32*>(in.bytes + first_at);
#pragma unroll
      for (u32 i = 0; i < WORDS; i += WARP_SIZE)
        if (i + lane_id() < WORDS) words[i + lane_id()] = first[i + lane_id()];
    } else {
#pragma unroll 1
      for (u32 i = lane_id(); i < WORDS; i += WARP_SIZE) words[i] = in.integer(first_at + i * WORD_NBYTES, WORD_NBYTES);
    }
    const u32 next_at = first_at + sizeof(words) + lane_id() * (sizeof(words) / WARP_SIZE);
    if (next_at < in.nbytes) prefetch(in.bytes + next_at);
    __syncwarp();
    return aligned_position % 32;
  }

  // The 32 bits from a position within the window on; the next one is the lowest.
  SP_DEVICE u32 peek(u32 position) const {
    const u32* first = words + position / 32;
    return __funnelshift_r(first[0], first[1], position);
  }

  SP_DEVICE u32 read(u32& position, u32 count) const {
    const u32 value = peek(position) & low_bits(count);
    position += count;
    return value;
  }
};

}  // namespace deflate
}  // namespace shardpress
