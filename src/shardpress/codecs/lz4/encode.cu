// One block a chunk, and a kernel for each parser.
#include "../lz/levels.cuh"
#include "encode.cuh"

using namespace shardpress;

template <class Parser>
SP_DEVICE void encode(const lz::EncodeCall& call, lz4::EncoderShared<Parser>& shared, Parser parser) {
  const u64 index = blockIdx.x;
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  Result result{call.admit(index, lz4::MAX_CHUNK_NBYTES, lz4::max_encoded_nbytes(nbytes), call.links_nbytes(nbytes)), 0};
  if (result.status == Status::ok)
    result.nbytes = lz4::block_encode(shared, parser, call.codec.in.chunk(index), nbytes, call.codec.out.chunks.chunk(index));
  if (threadIdx.x == 0) call.codec.out.report(index, result);
}

SP_KERNEL_FOR_EACH_PARSER(lz4_encode, encode, lz4::EncoderShared, lz4::Prices)
