// The encoder's second stage: one team turns a chunk's parsed blocks into a frame.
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

// All threads make one, with the same arguments, and call it in step.
template <class WritingTeam>
class FrameWriter {
 public:
  using Team = WritingTeam;
  using Format = zstd::Format;
  using Variant = u64;  // whether the frame ends in a checksum

  union Shared {
    typename LiteralsEncoder<Team>::Shared literals;
    typename SequencesEncoder<Team>::Shared sequences;
  };

  // `out` has room for max_encoded_nbytes(nbytes).
  SP_DEVICE FrameWriter(Shared& shared, bool has_checksum, const u8* in, u32 nbytes, u8* out)
      : shared_(shared), has_checksum_(has_checksum), in_(in), nbytes_(nbytes), out_(out) {}

  // Returns the frame's size. `parsed` is what parse_chunk made of the chunk, and is spoilt.
  SP_DEVICE u32 write(const lz::ParsedChunk& parsed) {
    u32 written = write_header(), start = 0;
    do {
      written += write_block(parsed, start, out_ + written);
      start += lz::BLOCK_NBYTES;
    } while (start < nbytes_);
    if (!has_checksum_) return written;
    in_first_warp<Team>([&] { warp_store_integer(out_ + written, xxh64::warp_hash(in_, nbytes_), CHECKSUM_NBYTES); });
    return written + CHECKSUM_NBYTES;
  }

 private:
  // A single segment with its size. Returns the header's size.
  SP_DEVICE u32 write_header() const {
    const u32 size_code = nbytes_ < TWO_BYTE_SIZE_BIAS ? 0 : nbytes_ < TWO_BYTE_SIZE_BIAS + (1 << 16) ? 1 : 2;
    const u32 size_at = MAGIC_NBYTES + 1, size_nbytes = 1u << size_code;
    const u64 descriptor = size_code << 6 | SINGLE_SEGMENT_FLAG | (has_checksum_ ? CHECKSUM_FLAG : 0);
    store_integer(out_, descriptor << 8 * MAGIC_NBYTES | MAGIC, size_at, Team::thread());
    store_integer(out_ + size_at, nbytes_ - (size_code == 1 ? TWO_BYTE_SIZE_BIAS : 0), size_nbytes, Team::thread());
    return size_at + size_nbytes;
  }

  // Returns the size, with the header.
  SP_DEVICE u32 write_block(const lz::ParsedChunk& parsed, u32 start, u8* out) {
    const u32 nbytes = min(nbytes_ - start, lz::BLOCK_NBYTES);
    u8* const content = out + BLOCK_HEADER_NBYTES;
    History next_history = history_;
    const u32 compressed_nbytes = nbytes ? compress(parsed.block(start, nbytes), nbytes, content, next_history) : 0;
    Team::sync();

    const bool shrank = compressed_nbytes < nbytes, is_last = start + nbytes == nbytes_;
    if (shrank)
      history_ = next_history;
    else
      copy_bytes<Team::THREADS>(content, in_ + start, nbytes, Team::thread());
    const u32 stored_nbytes = min(compressed_nbytes, nbytes);
    const BlockType type = shrank ? BlockType::compressed : BlockType::raw;
    store_integer(out, stored_nbytes << 3 | u32(type) << 1 | is_last, BLOCK_HEADER_NBYTES, Team::thread());
    return BLOCK_HEADER_NBYTES + stored_nbytes;
  }

  // Returns the size, which is `nbytes` or more if the block does not shrink. It may write to 6 bytes more than those.
  SP_DEVICE u32 compress(const lz::ParsedBlock& block, u32 nbytes, u8* out, History& history) {
    const lz::ParsedBlock::Counts counts = block.counts();
    const u32 written = LiteralsEncoder<Team>(shared_.literals, block.literals(), counts.literals).write(out);
    Team::sync();
    if (written >= nbytes) return written;
    SequencesEncoder<Team> sequences(shared_.sequences, block, counts.sequences);
    return written + sequences.write(out + written, nbytes - written, history);
  }

  Shared& shared_;
  const bool has_checksum_;
  const u8* const in_;
  const u32 nbytes_;
  u8* const out_;
  History history_;
};

}  // namespace zstd

template <>
inline constexpr u32 lz::FIRST_MERGING_LEVEL<zstd::Format> = 3;

}  // namespace shardpress
