// The parser of each level. It mirrors lz/__init__.py, which picks the kernel and the depth of the chains.
#pragma once
#include "../primitives/batch.cuh"
#include "greedy_parser.cuh"
#include "lazy_parser.cuh"
#include "match_finder.cuh"

namespace shardpress {
namespace lz {

using KernelTeam = Block<256>;
constexpr u32 THREADS = KernelTeam::THREADS, BLOCKS_PER_SM = 4;

// A lazy parser compares EARLIER_WORDS before a position and LATER_WORDS from it at once, and FURTHER_NBYTES in
// a loop. It measures the rest of a match only after choosing it.
struct LightEffort {
  static constexpr u32 FIRST_LEVEL = 2;
  static constexpr u32 GROUP_NBYTES = 4, EARLIER_WORDS = 1, LATER_WORDS = 4, FURTHER_NBYTES = 0;
  static constexpr bool TRIES_RECENT = false, FOLLOWS_CHAINS = false, REACHES_FAR = false;
};

struct UsualEffort {
  static constexpr u32 FIRST_LEVEL = 3;
  static constexpr u32 GROUP_NBYTES = 2, EARLIER_WORDS = 2, LATER_WORDS = 5, FURTHER_NBYTES = 0;
  static constexpr bool TRIES_RECENT = true, FOLLOWS_CHAINS = false, REACHES_FAR = false;
};

// For a block of a long chunk.
struct FarEffort : UsualEffort {
  static constexpr bool REACHES_FAR = true;
};

// Its table takes single positions, whatever GROUP_NBYTES says.
struct DeepEffort {
  static constexpr u32 FIRST_LEVEL = 4;
  static constexpr u32 GROUP_NBYTES = 1, EARLIER_WORDS = 2, LATER_WORDS = 5, FURTHER_NBYTES = 36;
  static constexpr bool TRIES_RECENT = true, FOLLOWS_CHAINS = true, REACHES_FAR = false;
};

// The scratch of a parser that follows chains.
__host__ __device__ constexpr u32 links_nbytes_for(u32 nbytes) { return round_up(nbytes * sizeof(u16), VECTOR_NBYTES); }

// Mirrors LzCodec._encode_arguments().
struct EncodeCall {
  CodecCall codec;
  u8* scratch;
  u64 scratch_stride;  // each chunk's share, a multiple of VECTOR_NBYTES
  u64 chain_depth;

  SP_DEVICE u8* scratch_of(u64 index) const { return settled(scratch + index * scratch_stride); }

  // A chunk's links come first in its scratch.
  SP_DEVICE u32 links_nbytes(u32 nbytes) const {
    return chain_depth > 1 ? links_nbytes_for(min(nbytes, MAX_CHUNK_NBYTES)) : 0;
  }
  SP_DEVICE Chains chains_of(u64 index) const { return {reinterpret_cast<u16*>(scratch_of(index)), u32(chain_depth)}; }

  // The sizes need to be right only if the chunk has at most `max_nbytes`.
  SP_DEVICE Status admit(u64 index, u32 max_nbytes, u32 encoded_nbytes, u32 scratch_nbytes) const {
    const Status status = codec.admit(index, max_nbytes);
    if (status != Status::ok) return status;
    if (codec.out.capacities[index] < encoded_nbytes) return Status::output_too_small;
    return scratch_stride < scratch_nbytes ? Status::scratch_too_small : Status::ok;
  }
};

}  // namespace lz
}  // namespace shardpress

// Defines NAME_greedy, NAME_light, NAME_usual and NAME_deep, which call BODY<FORMAT>(call, shared, parser).
#define SP_KERNEL_FOR_EACH_PARSER(NAME, BODY, FORMAT)                                                     \
  SP_PARSER_KERNEL(NAME##_greedy, BODY<FORMAT>, lz::GreedyParser<lz::KernelTeam, FORMAT>())               \
  SP_PARSER_KERNEL(NAME##_light, BODY<FORMAT>, lz::LazyParser<lz::KernelTeam, FORMAT, lz::LightEffort>()) \
  SP_PARSER_KERNEL(NAME##_usual, BODY<FORMAT>, lz::LazyParser<lz::KernelTeam, FORMAT, lz::UsualEffort>()) \
  SP_PARSER_KERNEL(NAME##_deep, BODY<FORMAT>,                                                             \
                   lz::LazyParser<lz::KernelTeam, FORMAT, lz::DeepEffort>(call.chains_of(blockIdx.x)))

#define SP_PARSER_KERNEL(NAME, BODY, ...)                                                                        \
  extern "C" __global__ void __launch_bounds__(lz::THREADS, lz::BLOCKS_PER_SM) NAME(const lz::EncodeCall call) { \
    __shared__ lz::EncoderShared<decltype(__VA_ARGS__)> shared;                                                  \
    BODY(call, shared, __VA_ARGS__);                                                                             \
  }
