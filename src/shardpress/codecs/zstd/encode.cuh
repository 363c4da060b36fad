// The encoder's second stage: one warp turns a chunk's parsed blocks into a frame.
#pragma once
#include "../primitives/xxh64.cuh"
#include "literals_encoder.cuh"
#include "sequences_encoder.cuh"

namespace shardpress {
namespace zstd {

// For the shared encoder. The prices are estimates: pricing literals by their block's entropy parsed no better.
struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = lz::MAX_DISTANCE, LITERAL_BITS = 6, RECENT_MATCH_BITS = 6;
  static constexpr u32 DEEP_MATCH_NBYTES = lz::MIN_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 4;  // 5 costs text and code 1%

  SP_DEVICE static u32 match_bits(u32 distance) { return 9 + highest_bit(distance + RECENT_DISTANCES); }
};

union EncoderShared {
  LiteralsEncoder::Shared literals;
  SequencesEncoder::Shared sequences;
};

// A single segment with its size. Returns the header's size.
SP_DEVICE u32 write_frame_header(u8* out, u32 nbytes, bool has_checksum) {
  const u32 size_code = nbytes < TWO_BYTE_SIZE_BIAS ? 0 : nbytes < TWO_BYTE_SIZE_BIAS + (1 << 16) ? 1 : 2;
  const u32 size_at = MAGIC_NBYTES + 1, size_nbytes = 1u << size_code;
  const u64 descriptor = size_code << 6 | SINGLE_SEGMENT_FLAG | (has_checksum ? CHECKSUM_FLAG : 0);
  warp_store_integer(out, descriptor << 8 * MAGIC_NBYTES | MAGIC, size_at);
  warp_store_integer(out + size_at, nbytes - (size_code == 1 ? TWO_BYTE_SIZE_BIAS : 0), size_nbytes);
  return size_at + size_nbytes;
}

// Returns the size, which is `nbytes` or more if the block does not shrink. It may write to 6 bytes more than those.
SP_DEVICE u32 write_compressed_block(EncoderShared& shared, const lz::ParsedBlock& block, u32 nbytes, u8* out,
                                     History& history) {
  const lz::ParsedBlock::Counts counts = block.counts();
  const u32 written = LiteralsEncoder(shared.literals, block.literals(), counts.literals).write(out);
  __syncwarp();
  if (written >= nbytes) return written;
  return written +
         SequencesEncoder(shared.sequences, block, counts.sequences).write(out + written, nbytes - written, history);
}

// All lanes call it with the same arguments and get the frame's size. `parsed` is what parse_chunk made of
// the chunk, and is spoilt. `out` has room for max_encoded_nbytes(nbytes).
SP_DEVICE u32 write_frame(EncoderShared& shared, bool has_checksum, const u8* in, u32 nbytes,
                          const lz::ParsedChunk& parsed, u8* out) {
  u32 written = write_frame_header(out, nbytes, has_checksum), start = 0;
  History history;
  do {
    const u32 block_nbytes = min(nbytes - start, lz::BLOCK_NBYTES);
    u8* const content = out + written + BLOCK_HEADER_NBYTES;
    History next_history = history;
    const u32 compressed_nbytes = block_nbytes ? write_compressed_block(shared, parsed.block(start, block_nbytes),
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
  if (!has_checksum) return written;
  __syncwarp();  // a block may have written past its end
  warp_store_integer(out + written, xxh64::warp_hash(in, nbytes), CHECKSUM_NBYTES);
  return written + CHECKSUM_NBYTES;
}

}  // namespace zstd
}  // namespace shardpress
