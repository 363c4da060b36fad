// A block between an encoder's two kernels: its literals and sequences, in scratch.
#pragma once
#include "tile.cuh"

namespace shardpress {
namespace lz {

// The size of the blocks that parse_chunk makes. A long zstd frame has its own, of twice this size.
constexpr u32 BLOCK_NBYTES = 64u << 10;

struct alignas(8) StoredSequence {
  u64 literal_nbytes : 17;
  u64 match_nbytes : 17;
  u64 offset : 30;  // the distance, which the second kernel may replace
};

// Counts, then literals; the sequences grow down from the end. The literals that end every block leave room for
// the counts.
class ParsedBlock {
 public:
  struct alignas(VECTOR_NBYTES) Counts {
    u32 literals;
    u32 sequences;
  };
  static_assert(sizeof(Counts) <= END_MARGIN_NBYTES + 1, "");

  SP_DEVICE ParsedBlock(u8* begin, u8* end) : begin_(begin), end_(end) {}

  SP_DEVICE Counts& counts() const { return *reinterpret_cast<Counts*>(begin_); }

  // Aligned, and with a vector's worth of scratch on either side.
  SP_DEVICE u8* literals() const { return begin_ + sizeof(Counts); }

  SP_DEVICE StoredSequence& sequence(u32 index) const { return *(reinterpret_cast<StoredSequence*>(end_) - 1 - index); }

 private:
  u8* const begin_;
  u8* const end_;
};

// A chunk's blocks, in aligned scratch. Mirrors LzCodec.scratch_size in Python.
class ParsedChunk {
  static constexpr u32 UNIT_NBYTES = 32;

 public:
  // There is room for a sequence in every `shortest_match_nbytes` of the input.
  SP_DEVICE ParsedChunk(u8* scratch, u32 shortest_match_nbytes)
      : scratch_(scratch),
        nbytes_per_byte_((sizeof(StoredSequence) + shortest_match_nbytes - 1) / shortest_match_nbytes) {}

  SP_DEVICE u32 scratch_nbytes(u32 nbytes) const { return nbytes_per_byte_ * round_up(nbytes, UNIT_NBYTES); }

  SP_DEVICE ParsedBlock block(u32 start, u32 nbytes) const {
    u8* const begin = scratch_ + scratch_nbytes(start);
    return {begin, begin + scratch_nbytes(nbytes)};
  }

 private:
  u8* const scratch_;
  const u32 nbytes_per_byte_;
};

}  // namespace lz
}  // namespace shardpress
