#include "bitshuffle.cuh"

using namespace shardpress::filters;

extern "C" __global__ void __launch_bounds__(THREADS) bitshuffle_apply(const FilterCall call) {
  __shared__ Shared shared;
  filter_chunk<Bitshuffle>(call, shared);
}

extern "C" __global__ void __launch_bounds__(THREADS) bitshuffle_undo(const FilterCall call) {
  __shared__ Shared shared;
  filter_chunk<Unbitshuffle>(call, shared);
}
