#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 2, THREADS = WARPS * WARP_SIZE;
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000)
constexpr u32 BLOCKS_PER_SM = 32;  // all 64 warps, to hide the wait for match sources
#else
constexpr u32 BLOCKS_PER_SM = 16;
#endif

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) lz4_decode(const CodecCall call) {
  __shared__ lz4::WarpDecoder::Shared shared[WARPS];
  const u64 index = u64(blockIdx.x) * WARPS + warp_id();
  constexpr u32 MAX_IN_NBYTES = lz4::max_encoded_nbytes(lz4::MAX_CHUNK_NBYTES);
  call.decode_with_warp<lz4::WarpDecoder>(index, shared[warp_id()], MAX_IN_NBYTES, lz4::MAX_CHUNK_NBYTES);
}
