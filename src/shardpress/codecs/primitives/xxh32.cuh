// XXH32 with seed 0, one warp to a range. Its four accumulators are serial chains; the warp shares out the loads.
#pragma once
#include "bytes.cuh"
#include "warp.cuh"

namespace shardpress {
namespace xxh32 {

constexpr u32 PRIME_1 = 0x9E3779B1, PRIME_2 = 0x85EBCA77, PRIME_3 = 0xC2B2AE3D, PRIME_4 = 0x27D4EB2F;
constexpr u32 PRIME_5 = 0x165667B1;
constexpr u32 ACCUMULATORS = 4;
constexpr u32 STRIPE_NBYTES = ACCUMULATORS * WORD_NBYTES;

SP_DEVICE u32 rotate_left(u32 value, u32 bits) { return __funnelshift_l(value, value, bits); }

SP_DEVICE u32 hash_stripes(const u8* bytes, u32 words) {
  const u32 own = lane_id() % ACCUMULATORS;
  const auto load = [&](u32 word) {
    return word < words ? u32(load_integer<WORD_NBYTES>(bytes + word * WORD_NBYTES)) : 0;
  };
  u32 accumulator = own == 0 ? PRIME_1 + PRIME_2 : own == 1 ? PRIME_2 : own == 2 ? 0 : -PRIME_1;
  for (u32 first = 0, next = load(lane_id()); first < words; first += WARP_SIZE) {
    const u32 product = next * PRIME_2;
    next = load(first + WARP_SIZE + lane_id());  // early, to hide its latency
    for (u32 word = 0; word < min(words - first, WARP_SIZE); word += ACCUMULATORS)
      accumulator = rotate_left(accumulator + from_lane(product, word + own), 13) * PRIME_1;
  }
  const u32 rotated = rotate_left(accumulator, own == 0 ? 1 : own == 1 ? 7 : own == 2 ? 12 : 18);
  return warp_sum(lane_id() < ACCUMULATORS ? rotated : 0);
}

// All lanes call it with the same range and get its hash. Reads nothing outside the range.
SP_DEVICE u32 warp_hash(const u8* bytes, u32 nbytes) {
  u32 at = nbytes / STRIPE_NBYTES * STRIPE_NBYTES;
  u32 hash = (at ? hash_stripes(bytes, at / WORD_NBYTES) : PRIME_5) + nbytes;
  for (; at + WORD_NBYTES <= nbytes; at += WORD_NBYTES)
    hash = rotate_left(hash + u32(load_integer<WORD_NBYTES>(bytes + at)) * PRIME_3, 17) * PRIME_4;
  for (; at < nbytes; at++) hash = rotate_left(hash + bytes[at] * PRIME_5, 11) * PRIME_1;

  hash = (hash ^ hash >> 15) * PRIME_2;
  hash = (hash ^ hash >> 13) * PRIME_3;
  return hash ^ hash >> 16;
}

}  // namespace xxh32
}  // namespace shardpress
