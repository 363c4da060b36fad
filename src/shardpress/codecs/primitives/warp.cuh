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

// `value << shift`, or 0 from a shift of 32 up.
SP_DEVICE u32 shift_left_or_zero(u32 value, u32 shift) { return __funnelshift_lc(0u, value, shift); }

SP_DEVICE u32 ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }
SP_DEVICE bool any_lane(bool vote) { return __any_sync(ALL_LANES, vote); }

// The `value` of lane `lane % 32`.
SP_DEVICE u32 from_lane(u32 value, u32 lane) { return __shfl_sync(ALL_LANES, value, lane); }

// The `value` of the next lane; the last lane gets its own.
SP_DEVICE u32 from_next_lane(u32 value) { return __shfl_down_sync(ALL_LANES, value, 1); }

SP_DEVICE u32 warp_or(u32 value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_or_sync(ALL_LANES, value);
#else
  for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) value |= __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
#endif
}

// Scan operators. 0 is the identity of both.
struct Sum {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return a + b; }
};
struct Max {
  SP_DEVICE static u32 combine(u32 a, u32 b) { return max(a, b); }
};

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
