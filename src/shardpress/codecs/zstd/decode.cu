#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 4, THREADS = WARPS * WARP_SIZE;
constexpr u32 BLOCKS_PER_SM = 8;  // what the tables leave room for on the largest GPUs

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) zstd_decode(const zstd::WarpDecodeCall call) {
  __shared__ zstd::WarpDecoder::Shared shared[WARPS];
  if (!any_lane(call.takes(u64(blockIdx.x) * WARPS + warp_id()))) return;
  call.codec.decode_with_warps<zstd::WarpDecoder, zstd::Limits>(shared);
}
