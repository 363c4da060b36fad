#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 4, THREADS = WARPS * WARP_SIZE;
constexpr u32 BLOCKS_PER_SM = 8;  // what the tables leave room for on the largest GPUs

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) zstd_decode(const CodecCall call) {
  __shared__ zstd::WarpDecoder::Shared shared[WARPS];
  const u64 index = u64(blockIdx.x) * WARPS + warp_id();
  constexpr u32 MAX_IN_NBYTES = zstd::max_encoded_nbytes(zstd::MAX_CHUNK_NBYTES);
  call.decode_with_warp<zstd::WarpDecoder>(index, shared[warp_id()], MAX_IN_NBYTES, zstd::MAX_CHUNK_NBYTES);
}
