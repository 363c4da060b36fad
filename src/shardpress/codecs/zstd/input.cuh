// Reading an untrusted chunk. Nothing here reads outside it, whatever the positions are.
#pragma once
#include "../primitives/bytes.cuh"
#include "../primitives/warp.cuh"

namespace shardpress {
namespace zstd {

struct Input {
  const u8* bytes;
  u32 nbytes;

  SP_DEVICE u32 byte(u32 at) const { return at < nbytes ? bytes[at] : 0; }

  // Little-endian, of up to 4 bytes.
  SP_DEVICE u32 integer(u32 at, u32 width) const {
    u32 value = 0;
#pragma unroll 1
    for (u32 i = 0; i < width; i++) value |= byte(at + i) << 8 * i;
    return value;
  }

  // `bytes + at` is aligned; `at` may have wrapped around below 0.
  SP_DEVICE u32 aligned_word(u32 at) const {
    if (at >= nbytes) return 0;
    return at + WORD_NBYTES <= nbytes ? *reinterpret_cast<const u32*>(bytes + at) : integer(at, WORD_NBYTES);
  }

  // The lowest `count` bits, at most 16, from bit `at` on.
  SP_DEVICE u32 bits(u32 at, u32 count) const {
    return (byte(at / 8) | byte(at / 8 + 1) << 8 | byte(at / 8 + 2) << 16) >> at % 8 & low_bits(count);
  }
};

// A range of the input that is used up from the front.
struct Section {
  u32 at;
  u32 end;

  SP_DEVICE bool has(u32 nbytes) const { return at <= end && nbytes <= end - at; }
};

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
#pragma unroll
    for (u32 i = 0; i < WORDS / THREADS; i++)
      words[i * THREADS + rank] = in.aligned_word(first_at + (i * THREADS + rank) * WORD_NBYTES);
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
