#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

constexpr u32 WARPS = 4, THREADS = WARPS * WARP_SIZE;
constexpr u32 BLOCKS_PER_SM = 8;  // what the tables leave room for on the largest GPUs

struct DecodeCall {
  CodecCall codec;
  deflate::Wrapper wrapper;
};

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) deflate_decode(const DecodeCall call) {
  __shared__ deflate::WarpDecoder::Shared shared[WARPS];
  call.codec.decode_with_warps<deflate::WarpDecoder, deflate::Limits>(shared, call.wrapper);
}
