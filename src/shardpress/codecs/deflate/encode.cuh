// The encoder's second stage: one warp turns a chunk's parsed blocks into a stream, and wraps it.
#pragma once
#include "block_writer.cuh"
#include "wrappers.cuh"

namespace shardpress {
namespace deflate {

// For the shared encoder. The prices are estimates.
struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = WINDOW_NBYTES, LITERAL_BITS = 7, RECENT_MATCH_BITS = 0;
  static constexpr u32 DEEP_MATCH_NBYTES = SHORTEST_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 4;

  SP_DEVICE static u32 match_bits(u32 distance) { return 8 + highest_bit(distance | 2); }
};

struct EncoderShared {
  BitWriter::Shared writer;
  BlockWriter::Shared block;
};

// All lanes call it with the same arguments and get the encoded size. `parsed` is what lz::parse_chunk made of
// the chunk. `out` has room for max_encoded_nbytes(nbytes).
SP_DEVICE u32 write_stream(EncoderShared& shared, Wrapper wrapper, const u8* in, u32 nbytes,
                           const lz::ParsedChunk& parsed, u8* out) {
  const u32 header_nbytes = count_header_bytes(wrapper);
  BitWriter writer(shared.writer, out + header_nbytes, Limits::max_encoded_nbytes(nbytes) - header_nbytes);
  if (!nbytes) writer.append({u32(BlockType::fixed) << 1 | 1, BLOCK_HEADER_BITS + fixed_main_bits(END_OF_BLOCK)});
  for (u32 start = 0; start < nbytes; start += lz::BLOCK_NBYTES) {
    const u32 block_nbytes = min(nbytes - start, lz::BLOCK_NBYTES);
    const lz::ParsedBlock block = parsed.block(start, block_nbytes);
    BlockWriter(shared.block, writer, block, start + block_nbytes == nbytes).write(in + start, block_nbytes);
  }
  return wrap(wrapper, in, nbytes, out, header_nbytes + writer.finish());
}

}  // namespace deflate
}  // namespace shardpress
