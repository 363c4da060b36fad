#include "../lz/levels.cuh"
#include "encode.cuh"
#include "parse.cuh"

using namespace shardpress;

constexpr u32 WRITE_WARPS = 4, WRITE_THREADS = WRITE_WARPS * WARP_SIZE;
constexpr u32 WRITE_BLOCKS_PER_SM = 8;

// Both kernels ask it, and agree.
SP_DEVICE Status admit(const lz::EncodeCall& call, u64 index) {
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  const u32 scratch_nbytes = call.links_nbytes(nbytes) + zstd::ParsedBlock::scratch_nbytes(nbytes);
  return call.admit(index, zstd::MAX_CHUNK_NBYTES, zstd::max_encoded_nbytes(nbytes), scratch_nbytes);
}

template <class Parser>
SP_DEVICE void parse(const lz::EncodeCall& call, lz::EncoderShared<Parser>& shared, Parser parser) {
  const u64 index = blockIdx.x;
  if (admit(call, index) != Status::ok) return;
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  zstd::parse_chunk(shared, parser, call.codec.in.chunk(index), nbytes,
                    call.scratch_of(index) + call.links_nbytes(nbytes));
}

// First, one block a chunk.
SP_KERNEL_FOR_EACH_PARSER(zstd_parse, parse, zstd::Prices)

// Then one warp a chunk.
extern "C" __global__ void __launch_bounds__(WRITE_THREADS, WRITE_BLOCKS_PER_SM) zstd_write(const lz::EncodeCall call) {
  __shared__ zstd::EncoderShared shared[WRITE_WARPS];
  const u64 index = u64(blockIdx.x) * WRITE_WARPS + warp_id();
  if (index >= call.codec.in.count) return;

  Result result{admit(call, index), 0};
  if (result.status == Status::ok) {
    const u32 nbytes = u32(call.codec.in.sizes[index]);
    u8* const scratch = call.scratch_of(index) + call.links_nbytes(nbytes);
    result.nbytes = zstd::write_frame(shared[warp_id()], call.codec.in.chunk(index), nbytes, scratch,
                                      call.codec.out.chunks.chunk(index));
  }
  if (lane_id() == 0) call.codec.out.report(index, result);
}
