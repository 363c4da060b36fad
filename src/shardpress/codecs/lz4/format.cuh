// The LZ4 block format: token, more literal length, literals, distance, more match length.
#pragma once
#include "../primitives/types.cuh"

namespace shardpress {
namespace lz4 {

constexpr u32 MIN_MATCH_NBYTES = 4;
constexpr u32 DISTANCE_NBYTES = 2;
constexpr u32 NIBBLE_MAX = 15;  // a length nibble with this value is followed by length bytes
constexpr u32 BYTE_MAX = 255;   // and so is a length byte with this one

// Mirrors Lz4 in Python.
struct Limits {
  static constexpr u32 MAX_CHUNK_NBYTES = 4u << 20;
  __host__ __device__ static constexpr u32 max_encoded_nbytes(u32 nbytes) { return nbytes + nbytes / BYTE_MAX + 16; }
};

}  // namespace lz4
}  // namespace shardpress
