// An LZ4 block as the shared encoder writes it.
#pragma once
#include "../lz/sequence.cuh"
#include "../lz/tile.cuh"
#include "format.cuh"

namespace shardpress {
namespace lz4 {

static_assert(MIN_MATCH_NBYTES <= lz::MIN_MATCH_NBYTES, "");
static_assert(lz::END_MARGIN_NBYTES >= 5 && lz::END_MARGIN_NBYTES + lz::MIN_MATCH_NBYTES >= 12,
              "a block ends in 5 literals, and its last match starts at least 12 bytes before the end");

SP_DEVICE u32 count_length_bytes(u32 length) { return (length + BYTE_MAX - NIBBLE_MAX) / BYTE_MAX; }

SP_DEVICE void write_length_bytes(u8* out, u32 length) {
  if (length < NIBBLE_MAX) return;
#pragma unroll 1
  for (length -= NIBBLE_MAX; length >= BYTE_MAX; length -= BYTE_MAX) *out++ = BYTE_MAX;
  *out = length;
}

struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = 0xffff, LITERAL_BITS = 8, RECENT_MATCH_BITS = 0;
  static constexpr u32 DEEP_MATCH_NBYTES = lz::MIN_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 5;  // a match of 4 saves one byte, and takes the slot of a longer one

  SP_DEVICE static u32 match_bits(u32) { return 8 * (1 + DISTANCE_NBYTES); }

  SP_DEVICE static u32 count_prefix_bytes(u32) { return 0; }
  SP_DEVICE static void write_prefix(u8*, u32) {}

  SP_DEVICE static u32 count_head_bytes(u32 literal_nbytes) { return 1 + count_length_bytes(literal_nbytes); }

  SP_DEVICE static void write_head(u8* out, const lz::Sequence& sequence) {
    const u32 match_length = max(sequence.match_nbytes, MIN_MATCH_NBYTES) - MIN_MATCH_NBYTES;
    out[0] = min(sequence.literal_nbytes, NIBBLE_MAX) << 4 | min(match_length, NIBBLE_MAX);
    write_length_bytes(out + 1, sequence.literal_nbytes);
  }

  SP_DEVICE static u32 count_match_bytes(const lz::Sequence& sequence) {
    return DISTANCE_NBYTES + count_length_bytes(sequence.match_nbytes - MIN_MATCH_NBYTES);
  }

  SP_DEVICE static void write_match(u8* out, const lz::Sequence& sequence) {
    out[0] = sequence.distance;
    out[1] = sequence.distance >> 8;
    write_length_bytes(out + DISTANCE_NBYTES, sequence.match_nbytes - MIN_MATCH_NBYTES);
  }
};

}  // namespace lz4
}  // namespace shardpress
