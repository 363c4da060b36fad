// Reading an untrusted chunk. Nothing here reads outside it, whatever the positions are.
#pragma once
#include "bytes.cuh"
#include "warp.cuh"

namespace shardpress {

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

}  // namespace shardpress
