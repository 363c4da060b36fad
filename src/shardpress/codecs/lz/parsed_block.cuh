// A block between an encoder's two kernels: its literals and sequences, in scratch.
#pragma once
#include "tile.cuh"

namespace shardpress {
namespace lz {

constexpr u32 BLOCK_NBYTES = 64u << 10;  // so that lengths fit 16 bits

struct alignas(8) StoredSequence {
  u16 literal_nbytes;
  u16 match_nbytes;
  u32 offset;  // the distance, which the second kernel may replace
};

// Counts, then literals; the sequences grow down from the end. A sequence takes 8 bytes for 4 or more of the
// input, and the literals that end every block leave room for the counts.
class ParsedBlock {
  static constexpr u32 SHORTEST_NBYTES = 32;

 public:
  struct alignas(VECTOR_NBYTES) Counts {
    u32 literals;
    u32 sequences;
  };
  static_assert(sizeof(StoredSequence) <= 2 * MIN_MATCH_NBYTES && sizeof(Counts) <= END_MARGIN_NBYTES + 1, "");

  // For all the blocks of a chunk. Mirrors TwoStageCodec._scratch_per_chunk in Python.
  SP_DEVICE static u32 scratch_nbytes(u32 chunk_nbytes) { return 2 * round_up(chunk_nbytes, SHORTEST_NBYTES); }

  // The block that begins at `start` in a chunk with that scratch.
  SP_DEVICE ParsedBlock(u8* scratch, u32 start, u32 nbytes)
      : begin_(scratch + scratch_nbytes(start)), end_(begin_ + scratch_nbytes(nbytes)) {}

  SP_DEVICE Counts& counts() const { return *reinterpret_cast<Counts*>(begin_); }

  // Aligned, and with a vector's worth of scratch on either side.
  SP_DEVICE u8* literals() const { return begin_ + sizeof(Counts); }

  SP_DEVICE StoredSequence& sequence(u32 index) const { return *(reinterpret_cast<StoredSequence*>(end_) - 1 - index); }

 private:
  u8* const begin_;
  u8* const end_;
};

}  // namespace lz
}  // namespace shardpress
