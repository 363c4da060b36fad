// Adler-32, one warp to a range. Both of its sums are linear in the bytes, so each lane takes a share.
#pragma once
#include "bytes.cuh"
#include "warp.cuh"

namespace shardpress {
namespace adler32 {

constexpr u32 MODULUS = 65521;

// All lanes call it with the same range, of at most 256 MiB, and get its checksum. Reads nothing outside the range.
SP_DEVICE u32 warp_checksum(const u8* bytes, u32 nbytes) {
  const u32 head = min(until_aligned(bytes, WORD_NBYTES), nbytes);
  const u32 tail = head + (nbytes - head) / WORD_NBYTES * WORD_NBYTES;
  u32 sum = 0;
  u64 weighted_sum = 0;  // each byte times the number of bytes from it on
  const auto add = [&](u32 at, u32 word) {
    u32 plain = 0, by_place = 0;
#pragma unroll
    for (u32 i = 0; i < WORD_NBYTES; i++) {
      plain += u8(word >> 8 * i);
      by_place += i * u8(word >> 8 * i);
    }
    sum += plain;
    weighted_sum += u64(nbytes - at) * plain - by_place;
  };

  if (lane_id() < head) add(lane_id(), bytes[lane_id()]);
#pragma unroll 8
  for (u32 at = head + lane_id() * WORD_NBYTES; at < tail; at += WARP_SIZE * WORD_NBYTES)
    add(at, *reinterpret_cast<const u32*>(bytes + at));
  if (tail + lane_id() < nbytes) add(tail + lane_id(), bytes[tail + lane_id()]);
  return (warp_sum(u32(weighted_sum % MODULUS)) + nbytes) % MODULUS << 16 | (warp_sum(sum % MODULUS) + 1) % MODULUS;
}

}  // namespace adler32
}  // namespace shardpress
