// The encoder's second stage: one warp turns a chunk's parsed blocks into a frame. Much of that is serial,
// and a multiprocessor hides its latency better behind other chunks than a thread block could.
#pragma once
#include "literals_encoder.cuh"
#include "sequences_encoder.cuh"

namespace shardpress {
namespace zstd {

union EncoderShared {
  LiteralsEncoder::Shared literals;
  SequencesEncoder::Shared sequences;
};

// A single segment with its size, and no checksum. Returns the header's size.
SP_DEVICE u32 write_frame_header(u8* out, u32 nbytes) {
  const u32 size_code = nbytes < TWO_BYTE_SIZE_BIAS ? 0 : nbytes < TWO_BYTE_SIZE_BIAS + (1 << 16) ? 1 : 2;
  const u32 size_at = MAGIC_NBYTES + 1, size_nbytes = 1u << size_code;
  warp_store_integer(out, u64(size_code << 6 | SINGLE_SEGMENT_FLAG) << 8 * MAGIC_NBYTES | MAGIC, size_at);
  warp_store_integer(out + size_at, nbytes - (size_code == 1 ? TWO_BYTE_SIZE_BIAS : 0), size_nbytes);
  return size_at + size_nbytes;
}

// Returns the size, which is `nbytes` or more if the block does not shrink. It may write to 6 bytes more than those.
SP_DEVICE u32 write_compressed_block(EncoderShared& shared, const ParsedBlock& block, u32 nbytes, u8* out,
                                     History& history) {
  const ParsedBlock::Counts counts = block.counts();
  const u32 written = LiteralsEncoder(shared.literals, block.literals(), counts.literals).write(out);
  __syncwarp();
  if (written >= nbytes) return written;
  return written +
         SequencesEncoder(shared.sequences, block, counts.sequences).write(out + written, nbytes - written, history);
}

// All lanes call it with the same arguments and get the frame's size. `scratch` is what parse_chunk made of
// the chunk, and is spoilt. `out` has room for max_encoded_nbytes(nbytes).
SP_DEVICE u32 write_frame(EncoderShared& shared, const u8* in, u32 nbytes, u8* scratch, u8* out) {
  u32 written = write_frame_header(out, nbytes), start = 0;
  History history;
  do {
    const u32 block_nbytes = min(nbytes - start, BLOCK_NBYTES);
    u8* const content = out + written + BLOCK_HEADER_NBYTES;
    History next_history = history;
    const u32 compressed_nbytes = block_nbytes
                                      ? write_compressed_block(shared, ParsedBlock(scratch, start, block_nbytes),
                                                               block_nbytes, content, next_history)
                                      : 0;
    __syncwarp();

    const bool shrank = compressed_nbytes < block_nbytes;
    if (shrank)
      history = next_history;
    else
      copy_bytes<WARP_SIZE>(content, in + start, block_nbytes, lane_id());
    const u32 stored_nbytes = min(compressed_nbytes, block_nbytes);
    const BlockType type = shrank ? BlockType::compressed : BlockType::raw;
    start += block_nbytes;
    warp_store_integer(out + written, stored_nbytes << 3 | u32(type) << 1 | (start == nbytes), BLOCK_HEADER_NBYTES);
    written += BLOCK_HEADER_NBYTES + stored_nbytes;
  } while (start < nbytes);
  return written;
}

}  // namespace zstd
}  // namespace shardpress
