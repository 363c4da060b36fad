#pragma once
#include "../primitives/warp.cuh"

namespace shardpress {
namespace lz {

// Bytes taken as they are, then bytes repeated from `distance` earlier in the decoded data.
struct Sequence {
  u32 literal_start;  // in the buffer that holds the literals
  u32 literal_nbytes;
  u32 match_nbytes;
  u32 distance;
};

struct ParsedSequence {
  Sequence sequence;
  u32 end;  // in the input
  bool is_usable;
};

// A sequence, placed in the output.
struct alignas(16) Span {
  u32 match_start;
  u32 literal_shift;  // from an output position to its literal
  u32 distance;

  SP_DEVICE static Span of(const Sequence& sequence, u32 start) {
    return {start + sequence.literal_nbytes, sequence.literal_start - start, sequence.distance};
  }
};

SP_DEVICE bool reaches_output(u32 distance, u32 position) { return distance - 1 < position; }

// All lanes call it. Follows each lane's chain of sources to a lane that is its own source.
SP_DEVICE u32 first_source(u32 source_lane) {
#pragma unroll
  for (u32 reach = 1; reach < WARP_SIZE; reach *= 2) source_lane = from_lane(source_lane, source_lane);
  return source_lane;
}

}  // namespace lz
}  // namespace shardpress
