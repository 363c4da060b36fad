// One block a chunk, and a kernel for each parser.
#include "../lz/levels.cuh"
#include "encode.cuh"

using namespace shardpress;

template <class Parser>
SP_DEVICE void encode(const lz::EncodeCall& call, lz::EncoderShared<Parser>& shared, Parser parser) {
  const u64 index = blockIdx.x;
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  const u32 slot_nbytes = lz4::max_encoded_nbytes(nbytes);
  Result result{call.admit(index, lz4::MAX_CHUNK_NBYTES, slot_nbytes, call.links_nbytes(nbytes)), 0};
  if (result.status == Status::ok) {
    u8* const out = call.codec.out.chunks.chunk(index);
    result.nbytes = lz4::block_encode(shared, parser, call.codec.in.chunk(index), nbytes, out);
  }
  if (threadIdx.x == 0) call.codec.out.report(index, result);
}

SP_KERNEL_FOR_EACH_PARSER(lz4_encode, encode, lz4::Prices)
