// XXH64 with seed 0, one warp to a range. Its four accumulators are serial chains; the warp shares out the rest.
#pragma once
#include "bytes.cuh"
#include "warp.cuh"

namespace shardpress {
namespace xxh64 {

constexpr u64 PRIME_1 = 0x9E3779B185EBCA87, PRIME_2 = 0xC2B2AE3D27D4EB4F, PRIME_3 = 0x165667B19E3779F9;
constexpr u64 PRIME_4 = 0x85EBCA77C2B2AE63, PRIME_5 = 0x27D4EB2F165667C5;
constexpr u32 ACCUMULATORS = 4;
constexpr u32 ITEM_NBYTES = 8;
constexpr u32 STRIPE_NBYTES = ACCUMULATORS * ITEM_NBYTES;
constexpr u32 STRIPES_PER_LOAD = WARP_SIZE / ACCUMULATORS;
constexpr u32 PREFETCHED_NBYTES = 1024;

SP_DEVICE u64 rotate_left(u64 value, u32 bits) { return value << bits | value >> (64 - bits); }
SP_DEVICE u64 absorb(u64 accumulator, u64 item) { return rotate_left(accumulator + item * PRIME_2, 31) * PRIME_1; }

SP_DEVICE u64 hash_stripes(const u8* bytes, u32 stripes) {
  const u32 own = lane_id() % ACCUMULATORS;
  u64 accumulator = own == 0 ? PRIME_1 + PRIME_2 : own == 1 ? PRIME_2 : own == 2 ? 0 : -PRIME_1;
  const u32 nbytes = stripes * STRIPE_NBYTES;
  const auto load = [&](u32 at) { return at < nbytes ? load_integer<ITEM_NBYTES>(bytes + at) : 0; };
  u64 next = load(lane_id() * ITEM_NBYTES);
  for (u32 first = 0; first < stripes; first += STRIPES_PER_LOAD) {
    const u32 at = (first + STRIPES_PER_LOAD) * STRIPE_NBYTES + lane_id() * ITEM_NBYTES;
    const u64 item = next;
    next = load(at);  // early, to hide its latency
    if (at + PREFETCHED_NBYTES < nbytes) prefetch(bytes + at + PREFETCHED_NBYTES);
#pragma unroll
    for (u32 stripe = 0; stripe < STRIPES_PER_LOAD; stripe++) {
      const u64 absorbed = absorb(accumulator, wide_from_lane(item, stripe * ACCUMULATORS + own));
      if (first + stripe < stripes) accumulator = absorbed;
    }
  }

  const u64 rotated = rotate_left(accumulator, own == 0 ? 1 : own == 1 ? 7 : own == 2 ? 12 : 18);
  u64 hash = 0;
  for (u32 i = 0; i < ACCUMULATORS; i++) hash += wide_from_lane(rotated, i);
  for (u32 i = 0; i < ACCUMULATORS; i++) hash = (hash ^ absorb(0, wide_from_lane(accumulator, i))) * PRIME_1 + PRIME_4;
  return hash;
}

// All lanes call it with the same range and get its hash. Reads nothing outside the range.
SP_DEVICE u64 warp_hash(const u8* bytes, u32 nbytes) {
  u64 hash = (nbytes >= STRIPE_NBYTES ? hash_stripes(bytes, nbytes / STRIPE_NBYTES) : PRIME_5) + nbytes;
  u32 at = nbytes / STRIPE_NBYTES * STRIPE_NBYTES;
  for (; at + 8 <= nbytes; at += 8)
    hash = rotate_left(hash ^ absorb(0, load_integer<8>(bytes + at)), 27) * PRIME_1 + PRIME_4;
  for (; at + 4 <= nbytes; at += 4)
    hash = rotate_left(hash ^ load_integer<4>(bytes + at) * PRIME_1, 23) * PRIME_2 + PRIME_3;
  for (; at < nbytes; at++) hash = rotate_left(hash ^ bytes[at] * PRIME_5, 11) * PRIME_1;

  hash = (hash ^ hash >> 33) * PRIME_2;
  hash = (hash ^ hash >> 29) * PRIME_3;
  return hash ^ hash >> 32;
}

}  // namespace xxh64
}  // namespace shardpress
