#include "delta.cuh"

using namespace shardpress::filters;

extern "C" __global__ void __launch_bounds__(THREADS) delta_apply(const FilterCall call) {
  __shared__ Shared shared;
  filter_chunk<Differences>(call, shared, call.is_big_endian != 0);
}

extern "C" __global__ void __launch_bounds__(THREADS) delta_undo(const FilterCall call) {
  __shared__ Shared shared;
  __shared__ WarpTotals warp_totals;
  filter_chunk<RunningSums>(call, shared, call.is_big_endian != 0, &warp_totals);
}
