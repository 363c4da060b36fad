#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 2, THREADS = WARPS * WARP_SIZE;

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, lz::CHAIN_WARPS_PER_SM / WARPS) lz4_decode(const CodecCall call) {
  __shared__ lz4::WarpDecoder::Shared shared[WARPS];
  call.decode_with_warps<lz4::WarpDecoder, lz4::Limits>(shared);
}
