// Raw Snappy as the shared encoder writes it.
#pragma once
#include "../lz/sequence.cuh"
#include "../lz/tile.cuh"
#include "format.cuh"

namespace shardpress {
namespace snappy {

SP_DEVICE bool fits_near_copy(u32 nbytes, u32 distance) {
  return nbytes - NEAR_MIN_NBYTES < 1u << NEAR_LENGTH_BITS && distance < NEAR_DISTANCES;
}

// Returns the end of the element.
SP_DEVICE u8* write_copy(u8* out, u32 nbytes, u32 distance) {
  out[1] = distance;
  if (fits_near_copy(nbytes, distance)) {
    out[0] = (distance >> 8 << NEAR_LENGTH_BITS | (nbytes - NEAR_MIN_NBYTES)) << KIND_BITS | NEAR_COPY;
    return out + NEAR_ELEMENT_NBYTES;
  }
  out[0] = (nbytes - 1) << KIND_BITS | COPY;
  out[2] = distance >> 8;
  return out + COPY_ELEMENT_NBYTES;
}

struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = 0xffff, LITERAL_BITS = 8, RECENT_MATCH_BITS = 0;
  static constexpr u32 DEEP_MATCH_NBYTES = lz::MIN_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 5;  // 4 is far worse on small integers

  // A near copy counts for more than its 16 bits, or else short ones crowd out longer matches.
  SP_DEVICE static u32 match_bits(u32 distance) { return distance < NEAR_DISTANCES ? 20 : 8 * COPY_ELEMENT_NBYTES; }

  SP_DEVICE static u32 count_prefix_bytes(u32 nbytes) { return highest_bit(nbytes | 1) / VARINT_BITS + 1; }

  SP_DEVICE static void write_prefix(u8* out, u32 nbytes) {
    for (; nbytes >= VARINT_GOES_ON; nbytes >>= VARINT_BITS) *out++ = nbytes | VARINT_GOES_ON;
    *out = nbytes;
  }

  SP_DEVICE static u32 count_head_bytes(u32 literal_nbytes) {
    return literal_nbytes > TAG_LITERALS ? 2 + highest_bit(literal_nbytes - 1) / 8 : literal_nbytes > 0;
  }

  SP_DEVICE static void write_head(u8* out, const lz::Sequence& sequence) {
    if (!sequence.literal_nbytes) return;
    const u32 length = sequence.literal_nbytes - 1, length_nbytes = count_head_bytes(sequence.literal_nbytes) - 1;
    out[0] = (length_nbytes ? TAG_LITERALS - 1 + length_nbytes : length) << KIND_BITS | LITERALS;
#pragma unroll 1
    for (u32 i = 0; i < length_nbytes; i++) out[1 + i] = length >> 8 * i;
  }

  SP_DEVICE static u32 count_match_bytes(const lz::Sequence& sequence) {
    const u32 full_copies = (sequence.match_nbytes - 1) / MAX_COPY_NBYTES;
    const bool ends_near = fits_near_copy(sequence.match_nbytes - full_copies * MAX_COPY_NBYTES, sequence.distance);
    return full_copies * COPY_ELEMENT_NBYTES + (ends_near ? NEAR_ELEMENT_NBYTES : COPY_ELEMENT_NBYTES);
  }

  SP_DEVICE static void write_match(u8* out, const lz::Sequence& sequence) {
    u32 nbytes = sequence.match_nbytes;
#pragma unroll 1
    for (; nbytes > MAX_COPY_NBYTES; nbytes -= MAX_COPY_NBYTES)
      out = write_copy(out, MAX_COPY_NBYTES, sequence.distance);
    write_copy(out, nbytes, sequence.distance);
  }
};

}  // namespace snappy

template <>
inline constexpr u32 lz::FIRST_MERGING_LEVEL<snappy::Format> = 1;

// The tag has 8. The lazy parser overrates starting later, so more than that parses better.
template <>
inline constexpr u32 lz::LITERAL_RUN_BITS<snappy::Format> = 12;

}  // namespace shardpress
