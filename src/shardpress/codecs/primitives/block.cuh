// Block collectives. All threads of a block of WARPS warps must call each of them together.
#pragma once
#include "warp.cuh"

namespace shardpress {

struct Scanned {
  u32 before;  // over the threads before this one
  u32 total;   // over the whole block
};

// Exclusive scan with one barrier. Another barrier must pass before `warp_totals` is used again.
template <class Op, u32 WARPS>
SP_DEVICE Scanned block_scan(u32 value, u32 (&warp_totals)[WARPS]) {
  const u32 lane = lane_id(), warp = warp_id();
  const u32 through_lane = warp_scan<Op>(value);
  if (lane == WARP_SIZE - 1) warp_totals[warp] = through_lane;
  __syncthreads();

  const u32 through_warp = warp_scan<Op, WARPS>(lane < WARPS ? warp_totals[lane] : 0);
  const u32 earlier_warps = from_lane(through_warp, warp - 1);
  const u32 earlier_lanes = from_lane(through_lane, lane - 1);
  return {Op::combine(warp ? earlier_warps : 0, lane ? earlier_lanes : 0), from_lane(through_warp, WARPS - 1)};
}

}  // namespace shardpress
