#include "../lz/one_stage.cuh"
#include "encode.cuh"

using namespace shardpress;

SP_KERNEL_FOR_EACH_PARSER(lz4_encode, lz::only_stage, lz4::Format)
