// A team is the threads that work on one chunk together. All of them must call each collective.
#pragma once
#include "warp.cuh"

namespace shardpress {

#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000)
constexpr u32 MAX_WARPS_PER_SM = 64;
#else
constexpr u32 MAX_WARPS_PER_SM = 32;
#endif

// Declares a kernel whose block is one TEAM, and whose registers leave room for that many warps on a multiprocessor.
#define SP_TEAM_KERNEL(NAME, TEAM, WARPS_PER_SM) \
  extern "C" __global__ void __launch_bounds__(  \
      TEAM::THREADS, (WARPS_PER_SM < MAX_WARPS_PER_SM ? WARPS_PER_SM : MAX_WARPS_PER_SM) / TEAM::WARPS) NAME

// Any warp of a block.
struct Warp {
  static constexpr u32 WARPS = 1, THREADS = WARP_SIZE;

  SP_DEVICE static u32 thread() { return lane_id(); }
  SP_DEVICE static u32 warp() { return 0; }
  SP_DEVICE static u32 agreed_warp() { return 0; }
  SP_DEVICE static void sync() { __syncwarp(); }
  SP_DEVICE static bool any(bool vote) { return any_lane(vote); }
  SP_DEVICE static bool matches_launch() { return blockDim.x % WARP_SIZE == 0; }
};

// A whole block, of one dimension.
template <u32 BLOCK_THREADS>
struct Block {
  static constexpr u32 WARPS = BLOCK_THREADS / WARP_SIZE, THREADS = BLOCK_THREADS;

  SP_DEVICE static u32 thread() { return threadIdx.x; }
  SP_DEVICE static u32 warp() { return warp_id(); }
  SP_DEVICE static u32 agreed_warp() { return agreed_warp_id(); }
  SP_DEVICE static void sync() { __syncthreads(); }
  SP_DEVICE static bool any(bool vote) { return __syncthreads_or(vote); }
  SP_DEVICE static bool matches_launch() { return blockDim.x == THREADS && blockDim.y == 1 && blockDim.z == 1; }
};

struct Scanned {
  u32 before;  // over the threads before this one
  u32 total;   // over the whole team
};

SP_DEVICE u32 over_warp(Sum, u32 value) { return warp_sum(value); }
SP_DEVICE u32 over_warp(Max, u32 value) { return warp_max(value); }

SP_DEVICE u32 before_lane(Sum, u32 through_lane, u32 value) { return through_lane - value; }
SP_DEVICE u32 before_lane(Max, u32 through_lane, u32) {
  const u32 earlier = __shfl_up_sync(ALL_LANES, through_lane, 1);
  return lane_id() ? earlier : 0;
}

// Exclusive scan, of Sum or Max, with one barrier. Another barrier must pass before `warp_totals` is used again.
template <class Op, class Team>
SP_DEVICE Scanned team_scan(u32 value, u32 (&warp_totals)[Team::WARPS]) {
  const u32 lane = lane_id(), warp = Team::warp();
  const u32 through_lane = warp_scan<Op>(value);
  if (Team::WARPS > 1 && lane == WARP_SIZE - 1) warp_totals[warp] = through_lane;
  Team::sync();
  if (Team::WARPS == 1) return {before_lane(Op{}, through_lane, value), from_lane(through_lane, WARP_SIZE - 1)};

  const u32 warp_total = lane < Team::WARPS ? warp_totals[lane] : 0;
  const u32 earlier_warps = over_warp(Op{}, lane < warp ? warp_total : 0);
  return {Op::combine(earlier_warps, before_lane(Op{}, through_lane, value)), over_warp(Op{}, warp_total)};
}

template <class Op, u32 WARPS>
SP_DEVICE Scanned block_scan(u32 value, u32 (&warp_totals)[WARPS]) {
  return team_scan<Op, Block<WARPS * WARP_SIZE>>(value, warp_totals);
}

// The first warp calls work() between two barriers.
template <class Team, class Work>
SP_DEVICE void in_first_warp(Work work) {
  Team::sync();
  if (Team::agreed_warp() == 0) work();
  Team::sync();
}

// The same, and every thread gets the number that it returns, by way of shared `mailbox`.
template <class Team, class Work>
SP_DEVICE u32 from_first_warp(u32& mailbox, Work work) {
  u32 result = 0;
  in_first_warp<Team>([&] {
    result = work();
    if (Team::WARPS > 1 && lane_id() == 0) mailbox = result;
  });
  return Team::WARPS > 1 ? mailbox : result;
}

}  // namespace shardpress
