// Turns cells into bytes by pointer jumping.
//
// A cell is replaced by the cell that it points to, until it is a byte. Each replacement is stored at once, so those
// that point to it skip ahead too, and a chain of any length takes about its logarithm in rounds. Whatever a thread
// finds in a cell is a true source of that byte, so no thread ever waits for another. Tiles are drawn in order, which
// keeps the unresolved cells few enough for the L2 cache.
#include "../primitives/team.cuh"
#include "cells.cuh"

using namespace shardpress;

using Team = Block<256>;
constexpr u32 ROWS = 8, STRIPE_NBYTES = ROWS * WARP_SIZE, TILE_NBYTES = Team::WARPS * STRIPE_NBYTES;

// Mirrors Steps.resolve() in engine/steps.py.
struct ResolveCall {
  lz::Cells step;
  u8* content;
};

SP_DEVICE void resolve_stripe(volatile u32* cells, u8* content, u32 stripe, u32 nbytes) {
  const u32 first = stripe + lane_id();
  u32 own[ROWS], any_bits = 0;
#pragma unroll
  for (u32 row = 0; row < ROWS; row++) {
    own[row] = first + row * WARP_SIZE < nbytes ? cells[first + row * WARP_SIZE] : 0;
    any_bits |= own[row];
  }
  while (any_lane(any_bits >= lz::FIRST_POINTER)) {
    u32 found[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++)
      found[row] = own[row] >= lz::FIRST_POINTER ? cells[own[row] - lz::FIRST_POINTER] : own[row];
    any_bits = 0;
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
      if (found[row] != own[row]) cells[first + row * WARP_SIZE] = found[row];
      any_bits |= own[row] = found[row];
    }
  }
#pragma unroll
  for (u32 row = 0; row < ROWS; row++)
    if (first + row * WARP_SIZE < nbytes) content[first + row * WARP_SIZE] = u8(own[row]);
}

// Any number of thread blocks.
SP_TEAM_KERNEL(resolve_cells, Team, 40)(const ResolveCall call) {
  __shared__ u32 drawn_tile;
  const u32 nbytes = call.step.sound_nbytes();
  for (;;) {
    if (threadIdx.x == 0) drawn_tile = atomicAdd(&call.step.status->next_tile, 1u);
    __syncthreads();
    const u32 start = drawn_tile * TILE_NBYTES;
    __syncthreads();
    if (start >= nbytes) return;
    resolve_stripe(call.step.cells, call.content, start + warp_id() * STRIPE_NBYTES, nbytes);
  }
}
