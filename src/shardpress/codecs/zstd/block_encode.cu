#include "../lz/two_stages.cuh"
#include "encode.cuh"

using namespace shardpress;

using Writer = zstd::FrameWriter<lz::WritingBlock>;

SP_TEAM_KERNEL(zstd_block_write, lz::WritingBlock, lz::WRITE_WARPS_PER_SM)(const lz::WriteCall<Writer> call) {
  __shared__ Writer::Shared shared;
  lz::write_stage(call, shared, blockIdx.x);
}
