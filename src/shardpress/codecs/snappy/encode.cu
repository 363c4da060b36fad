#include "../lz/one_stage.cuh"
#include "encode.cuh"

using namespace shardpress;

SP_KERNEL_FOR_EACH_PARSER(snappy_encode, lz::only_stage, snappy::Format)
