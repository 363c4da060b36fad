#include "../lz/two_stages.cuh"
#include "encode.cuh"

using namespace shardpress;

SP_KERNEL_FOR_EACH_PARSER(deflate_parse, lz::parse_stage, deflate::Format)

using Writer = deflate::StreamWriter<Warp>;

SP_TEAM_KERNEL(deflate_write, lz::WritingWarps, lz::WRITE_WARPS_PER_SM)(const lz::WriteCall<Writer> call) {
  __shared__ Writer::Shared shared[lz::WritingWarps::WARPS];
  lz::write_with_warps(call, shared);
}
