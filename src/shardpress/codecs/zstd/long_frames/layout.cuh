// Where the encoder's kernels find a long chunk and its scratch, and which part of it each thread block takes.
#pragma once
#include "../../lz/far_matches.cuh"
#include "../../lz/two_stages.cuh"
#include "../encode.cuh"
#include "optimal_parser.cuh"
#include "records.cuh"

namespace shardpress {
namespace zstd {

using FarTable = lz::FarTable<lz::KernelTeam>;
using Optimal = OptimalParser<lz::KernelTeam>;

// Mirrors encode() in __init__.py.
struct LongEncodeCall {
  CodecCall codec;
  u8* scratch;
  u64 scratch_stride;  // each chunk's share, a multiple of VECTOR_NBYTES
  u64 most_blocks;     // of a chunk: the grids have room for that many
  Framing framing;
  lz::FarSearch far;
  u64 chain_depth;  // 0 for the lazy parser
};

// A part of a chunk. The chunk's scratch has three areas, and mirrors encoding_scratch_size() in __init__.py:
//
// 1. the table of far matches, and later the parsed blocks;
// 2. the links to far matches, and later the written blocks;
// 3. the optimal parser's memory.
class LongPart {
  static constexpr u32 WRITTEN_STRIDE = MAX_BLOCK_NBYTES + VECTOR_NBYTES;

 public:
  // Part `number` of the batch, when every chunk is cut into parts of `part_nbytes`, which divides a block.
  SP_DEVICE LongPart(const LongEncodeCall& call, u32 number, u32 part_nbytes) : call_(call) {
    const u32 parts = u32(call.most_blocks) * (MAX_BLOCK_NBYTES / part_nbytes);
    index = number / parts;
    start = number % parts * part_nbytes;
    if (index >= call.codec.in.count || call.codec.admit(index, call.most_blocks * MAX_BLOCK_NBYTES) != Status::ok)
      return;
    nbytes = u32(call.codec.in.sizes[index]);
    end = min(start + part_nbytes, nbytes);
    const u32 scratch_nbytes = memory_at() + (call.chain_depth ? blocks() * sizeof(Optimal::Memory) : 0);
    exists = nbytes > lz::BLOCK_NBYTES && start < nbytes && scratch_nbytes <= call.scratch_stride &&
             Limits::max_encoded_nbytes(nbytes) <= call.codec.out.capacities[index];
  }

  // The rest has a meaning only if it exists. The encoder of short chunks reports on those that are refused.
  bool exists = false;
  u32 index, nbytes;  // of the chunk
  u32 start, end;

  SP_DEVICE const u8* chunk() const { return call_.codec.in.chunk(index); }
  SP_DEVICE Frame frame() const { return {chunk(), nbytes, call_.framing, call_.codec.out.chunks.chunk(index)}; }
  SP_DEVICE u32 block() const { return start / MAX_BLOCK_NBYTES; }

  SP_DEVICE FarTable far_table() const { return {chunk(), nbytes, scratch(0), call_.far}; }
  SP_DEVICE lz::FarLinks far_links() const { return {scratch(links_at()), u32(call_.far.group_bits)}; }
  SP_DEVICE lz::ParsedBlock parsed_block() const { return parsed_chunk().block(start, end - start); }
  SP_DEVICE u8* written_block(u32 number) const { return scratch(links_at() + number * WRITTEN_STRIDE); }
  // The frame's slot is unused until the blocks are joined, and has this much room for each of them.
  SP_DEVICE u8* draft_block() const { return frame().out + block() * WRITTEN_STRIDE; }
  // They lie there until the draft is written. A slot has some hundred bytes to spare after the last block.
  SP_DEVICE Records& records() const {
    return *reinterpret_cast<Records*>(draft_block() + until_aligned(draft_block(), alignof(Records)));
  }
  SP_DEVICE Optimal::Memory& memory() const {
    return reinterpret_cast<Optimal::Memory*>(scratch(memory_at()))[block()];
  }

 private:
  SP_DEVICE u8* scratch(u32 at) const { return settled(call_.scratch + index * call_.scratch_stride + at); }
  SP_DEVICE lz::ParsedChunk parsed_chunk() const { return {scratch(0), lz::MIN_MATCH_NBYTES}; }
  SP_DEVICE u32 blocks() const { return (nbytes + MAX_BLOCK_NBYTES - 1) / MAX_BLOCK_NBYTES; }

  SP_DEVICE u32 links_at() const { return parsed_chunk().scratch_nbytes(nbytes); }
  SP_DEVICE u32 memory_at() const {
    const u32 written_nbytes = round_up(nbytes, VECTOR_NBYTES) + blocks() * VECTOR_NBYTES;
    return links_at() + max(lz::FarLinks::nbytes_for(nbytes, call_.far.group_bits), written_nbytes);
  }

  const LongEncodeCall& call_;
};

// The body of a kernel that gives each block of a frame a thread block.
template <class Parser>
SP_DEVICE void parse_long_block(const LongPart& part, Parser parser) {
  __shared__ lz::EncoderShared<Parser> shared;
  lz::MatchFinder<Parser> finder(shared.finder, parser, part.chunk(), part.nbytes);
  finder.warm_up(part.start);
  finder.begin_range(part.start, part.end);
  lz::parse_block(shared, finder, part.chunk(), part.end, part.parsed_block());
}

}  // namespace zstd
}  // namespace shardpress
