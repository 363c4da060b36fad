#include "shuffle.cuh"

using namespace shardpress::filters;

extern "C" __global__ void __launch_bounds__(THREADS) shuffle_apply(const FilterCall call) {
  __shared__ Shared shared;
  filter_chunk<Shuffle>(call, shared);
}

extern "C" __global__ void __launch_bounds__(THREADS) shuffle_undo(const FilterCall call) {
  __shared__ Shared shared;
  filter_chunk<Unshuffle>(call, shared);
}
