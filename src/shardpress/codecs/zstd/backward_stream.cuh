// The streams of bits of an untrusted chunk, which Zstandard reads backwards.
#pragma once
#include "../primitives/input.cuh"

namespace shardpress {
namespace zstd {

// A stream that is read from its end. Positions count bits from the start of the input; the next bit is the
// one below `position`.
struct BackwardStream {
  i32 position;
  i32 start;

  // An empty stream, or one without its closing 1, starts out overrun.
  SP_DEVICE static BackwardStream of(const Input& in, Section section) {
    const u32 last_byte = section.has(1) ? in.byte(section.end - 1) : 0;
    return {last_byte ? i32(8 * (section.end - 1) + highest_bit(last_byte)) : -1, i32(8 * section.at)};
  }

  SP_DEVICE bool is_overrun() const { return position < start; }
  SP_DEVICE bool is_used_up() const { return position == start; }
};

// The WORDS aligned words of the input up to a stream's position, in shared memory, so that a serial loop
// needs no checks. It may go down by REACH_BITS before it loads the window anew.
template <u32 WORDS>
struct StreamWindow {
  static constexpr u32 REACH_BITS = 32 * (WORDS - 2);

  u32 words[WORDS];

  // THREADS threads call it, with ranks from 0 to THREADS - 1, and get the position within the window.
  // A __syncwarp() must pass before it is read.
  template <u32 THREADS>
  SP_DEVICE u32 load(const Input& in, i32 position, u32 rank) {
    const u32 skew = misalignment(in.bytes, WORD_NBYTES), aligned_position = position + 8 * skew;
    const u32 first_at = (aligned_position / 32 - (WORDS - 1)) * WORD_NBYTES - skew;
    if (first_at < in.nbytes && in.nbytes - first_at >= sizeof(words)) {
      // Without a check for each, the loads do not wait for each other.
      const u32* const own = reinterpret_cast<const u32*>(in.bytes + first_at) + rank;
      u32 loaded[WORDS / THREADS];
#pragma unroll
      for (u32 i = 0; i < WORDS / THREADS; i++) loaded[i] = own[i * THREADS];
#pragma unroll
      for (u32 i = 0; i < WORDS / THREADS; i++) words[i * THREADS + rank] = loaded[i];
    } else {
#pragma unroll 1
      for (u32 i = rank; i < WORDS; i += THREADS) words[i] = in.aligned_word(first_at + i * WORD_NBYTES);
    }
    const u32 next_at = first_at - WORDS * WORD_NBYTES;
    if (rank == 0 && next_at < in.nbytes) prefetch(in.bytes + next_at);
    return 32 * (WORDS - 1) + aligned_position % 32;
  }

  // The 32 bits below a position within the window; the next one is the highest.
  SP_DEVICE u32 peek(u32 position) const {
    const u32* above = words + position / 32;
    return __funnelshift_r(above[-1], above[0], position);
  }

  // Up to 31 bits.
  SP_DEVICE u32 read(u32& position, u32 count) const {
    const u32 value = __funnelshift_l(peek(position), 0, count);
    position -= count;
    return value;
  }
};

}  // namespace zstd
}  // namespace shardpress
