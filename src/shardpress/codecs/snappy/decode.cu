#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 2, THREADS = WARPS * WARP_SIZE;

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, lz::CHAIN_WARPS_PER_SM / WARPS)
    snappy_decode(const CodecCall call) {
  __shared__ snappy::WarpDecoder::Shared shared[WARPS];
  call.decode_with_warps<snappy::WarpDecoder, snappy::Limits>(shared);
}
