// Gathering the literals of a warp's sequences.
#pragma once
#include "../primitives/bytes.cuh"
#include "../primitives/warp.cuh"

namespace shardpress {
namespace lz {

constexpr u32 SHORT_LITERALS_NBYTES = 24;  // a thread copies this many alone

// Reads up to 3 bytes past the literals, which the match after them covers.
SP_DEVICE void copy_short_literals(u8* to, const u8* from, u32 nbytes) {
#pragma unroll
  for (u32 at = 0; at < SHORT_LITERALS_NBYTES; at += WORD_NBYTES) {
    if (at >= nbytes) break;
    u8 bytes[WORD_NBYTES];
#pragma unroll
    for (u32 i = 0; i < WORD_NBYTES; i++) bytes[i] = from[at + i];
#pragma unroll
    for (u32 i = 0; i < WORD_NBYTES; i++)
      if (at + i < nbytes) to[at + i] = bytes[i];
  }
}

// All lanes call it, each with its own run, which may be empty.
SP_DEVICE void copy_literals(u8* out, u32 to, const u8* in, u32 from, u32 nbytes) {
  const bool is_long = nbytes > SHORT_LITERALS_NBYTES;
  if (!is_long) copy_short_literals(out + to, in + from, nbytes);
  for (u32 owners = ballot(is_long); owners; owners &= owners - 1) {
    const u32 owner = lowest_bit(owners);
    copy_bytes<WARP_SIZE>(out + from_lane(to, owner), in + from_lane(from, owner), from_lane(nbytes, owner), lane_id());
  }
}

}  // namespace lz
}  // namespace shardpress
