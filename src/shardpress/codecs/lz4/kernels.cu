#include "../primitives/batch.cuh"
#include "decode.cuh"
#include "encode.cuh"

using namespace shardpress;

constexpr u32 ENCODE_WARPS = 8;
constexpr u32 ENCODE_SLOTS = 7680;  // what 48 KiB of shared memory leaves
constexpr u32 ENCODE_BLOCKS_PER_SM = 4;
constexpr u32 DECODE_WARPS = 2;
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000)
constexpr u32 DECODE_BLOCKS_PER_SM = 32;  // all 64 warps, to hide the wait for match sources
#else
constexpr u32 DECODE_BLOCKS_PER_SM = 16;
#endif

// One block a chunk.
extern "C" __global__ void __launch_bounds__(ENCODE_WARPS * WARP_SIZE, ENCODE_BLOCKS_PER_SM)
    lz4_encode(const CodecCall call) {
  __shared__ lz4::EncoderShared<ENCODE_WARPS, ENCODE_SLOTS> shared;
  const u64 index = blockIdx.x;
  const u32 nbytes = u32(call.in.sizes[index]);

  Result result{call.admit(index, lz4::MAX_CHUNK_NBYTES), 0};
  if (result.status == Status::ok && call.out.capacities[index] < lz4::max_encoded_nbytes(nbytes))
    result.status = Status::output_too_small;
  if (result.status == Status::ok)
    result.nbytes = lz4::block_encode(shared, call.in.chunk(index), nbytes, call.out.chunks.chunk(index));
  if (threadIdx.x == 0) call.out.report(index, result);
}

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(DECODE_WARPS * WARP_SIZE, DECODE_BLOCKS_PER_SM)
    lz4_decode(const CodecCall call) {
  __shared__ lz4::WarpDecoder::Shared shared[DECODE_WARPS];
  const u64 index = u64(blockIdx.x) * DECODE_WARPS + warp_id();
  if (index >= call.in.count) return;

  Result result{call.admit(index, lz4::max_encoded_nbytes(lz4::MAX_CHUNK_NBYTES)), 0};
  if (result.status == Status::ok) {
    const u32 nbytes = u32(call.in.sizes[index]);
    const u32 capacity = u32(min(call.out.capacities[index], u64(lz4::MAX_CHUNK_NBYTES)));
    lz4::WarpDecoder decoder(shared[warp_id()], call.in.chunk(index), nbytes, call.out.chunks.chunk(index), capacity);
    result = decoder.decode();
  }
  if (lane_id() == 0) call.out.report(index, result);
}
