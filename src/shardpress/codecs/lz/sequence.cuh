#pragma once
#include "../primitives/types.cuh"

namespace shardpress {
namespace lz {

// Bytes taken as they are, then bytes repeated from `distance` earlier in the decoded data.
struct Sequence {
  u32 literal_start;  // in the buffer that holds the literals
  u32 literal_nbytes;
  u32 match_nbytes;
  u32 distance;
};

}  // namespace lz
}  // namespace shardpress
