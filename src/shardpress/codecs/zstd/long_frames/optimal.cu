// The parser of the higher levels. It has a file of its own, so that the others need not wait for it to be compiled.
#include "layout.cuh"

using namespace shardpress;
using namespace shardpress::zstd;

SP_TEAM_KERNEL(zstd_parse_optimally, lz::KernelTeam, 32)(const LongEncodeCall call) {
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (part.exists) parse_long_block(part, Optimal(part.memory(), call.chain_depth, part.far_links()));
}
