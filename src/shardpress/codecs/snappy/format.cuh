// The raw Snappy format: the decoded size as a varint, then elements. Each starts with a tag byte, whose lowest two
// bits are its kind.
#pragma once
#include "../primitives/types.cuh"

namespace shardpress {
namespace snappy {

// Mirrors Snappy in Python. The bound is the reference library's.
struct Limits {
  static constexpr u32 MAX_CHUNK_NBYTES = 4u << 20;
  __host__ __device__ static constexpr u32 max_encoded_nbytes(u32 nbytes) { return nbytes + nbytes / 6 + 32; }
};

constexpr u32 VARINT_BITS = 7, VARINT_GOES_ON = 1 << VARINT_BITS, MAX_VARINT_NBYTES = 5;

// A copy's distance takes 11, 16 or 32 bits.
enum Kind : u32 { LITERALS, NEAR_COPY, COPY, FAR_COPY };
constexpr u32 KIND_BITS = 2, KIND_MASK = 3;

constexpr u32 TAG_LITERALS = 60;  // for more, the tag counts the bytes that hold their number
constexpr u32 MAX_COPY_NBYTES = 64;
constexpr u32 NEAR_MIN_NBYTES = 4, NEAR_LENGTH_BITS = 3, NEAR_DISTANCES = 2048;
constexpr u32 NEAR_ELEMENT_NBYTES = 2, COPY_ELEMENT_NBYTES = 3;

}  // namespace snappy
}  // namespace shardpress
