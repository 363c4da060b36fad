// Warp collectives. All 32 lanes must call each of them together.
#pragma once
#include "types.cuh"

namespace shardpress {

constexpr u32 WARP_SIZE = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

SP_DEVICE u32 lane_id() { return threadIdx.x % WARP_SIZE; }
SP_DEVICE u32 warp_id() { return threadIdx.x / WARP_SIZE; }

// The index of the lowest set bit; `mask` must not be 0.
SP_DEVICE u32 lowest_bit(u32 mask) { return __ffs(mask) - 1; }

// The index of the highest set bit; `mask` must not be 0.
SP_DEVICE u32 highest_bit(u32 mask) { return 31 - __clz(mask); }

// How many zeros lie below the lowest set bit, or 32.
SP_DEVICE u32 trailing_zeros(u32 mask) { return __clz(__brev(mask)); }

// A mask of the lowest `count` bits, up to all 32.
SP_DEVICE u32 low_bits(u32 count) { return __funnelshift_lc(~0u, 0u, count); }

// `value << shift`, or 0 from a shift of 32 up.
SP_DEVICE u32 shift_left_or_zero(u32 value, u32 shift) { return __funnelshift_lc(0u, value, shift); }

SP_DEVICE u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }
SP_DEVICE bool any_lane(bool vote) { return __any_sync(ALL_LANES, vote); }

// The `value` of lane `lane % 32`.
SP_DEVICE u32 from_lane(u32 value, u32 lane) { return __shfl_sync(ALL_LANES, value, lane); }

// From it the compiler knows that a branch on the warp's number splits no warp, and guards no later collective.
SP_DEVICE u32 agreed_warp_id() { return from_lane(warp_id(), 0); }

SP_DEVICE u64 wide_from_lane(u64 value, u32 lane) {
  return u64(from_lane(u32(value >> 32), lane)) << 32 | from_lane(u32(value), lane);
}

// The `value` of the next lane; the last lane gets its own.
SP_DEVICE u32 from_next_lane(u32 value) { return __shfl_down_sync(ALL_LANES, value, 1); }

struct Sum {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return a + b; }
};
struct Max {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return max(a, b); }
};
struct Min {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return min(a, b); }
};
struct Xor {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return a ^ b; }
};
struct Or {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return a | b; }
};

template <class Op>
SP_DEVICE u32 warp_reduce(u32 value) {
  for (u32 distance = 1; distance < WARP_SIZE; distance *= 2)
    value = Op::combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
SP_DEVICE u32 warp_sum(u32 value) { return warp_reduce<Sum>(value); }
SP_DEVICE u32 warp_or(u32 value) { return warp_reduce<Or>(value); }
SP_DEVICE u32 warp_min(u32 value) { return warp_reduce<Min>(value); }
SP_DEVICE u32 warp_max(u32 value) { return warp_reduce<Max>(value); }
#else
SP_DEVICE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
SP_DEVICE u32 warp_or(u32 value) { return __reduce_or_sync(ALL_LANES, value); }
SP_DEVICE u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
SP_DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

// Adds 1 to counters[key] for each lane, in the order of the lanes, and returns the count that this lane found.
SP_DEVICE u32 take_ticket(u16* counters, u32 key) {
  const u32 alike = __match_any_sync(ALL_LANES, key);
  const u32 ticket = counters[key] + __popc(alike & low_bits(lane_id()));
  __syncwarp();
  if (lane_id() == highest_bit(alike)) counters[key] = ticket + 1;
  __syncwarp();
  return ticket;
}

// Inclusive scan; only the first LANES lanes get a full result.
template <class Op, u32 LANES = WARP_SIZE>
SP_DEVICE u32 warp_scan(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < LANES; distance *= 2) {
    const u32 earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_id() >= distance) value = Op::combine(value, earlier);
  }
  return value;
}

}  // namespace shardpress
