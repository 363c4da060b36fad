// An encoder of two kernels. In the first, a thread block turns a chunk into parsed blocks. In the second, a warp
// entropy-codes them: much of that is serial, and a multiprocessor hides its latency better behind other chunks
// than a thread block could. Only where chunks are few does each get a block there too.
#pragma once
#include "levels.cuh"
#include "literals.cuh"
#include "parsed_block.cuh"

namespace shardpress {
namespace lz {

// The blocks of the second kernel and of its twin. They mirror TwoStageCodec in Python.
using WritingWarps = Block<128>;
using WritingBlock = Block<512>;
constexpr u32 WRITE_WARPS_PER_SM = 32;

template <class Parser>
SP_DEVICE void parse_block(EncoderShared<Parser>& shared, MatchFinder<Parser>& finder, const u8* in, u32 end,
                           const ParsedBlock& block) {
  ParsedBlock::Counts counts{0, 0};
  while (!finder.done()) {
    const u32 count = finder.next_tile();
    for (u32 first = 0; first < count; first += THREADS) {
      const u32 index = first + threadIdx.x;
      const Sequence sequence = index < count ? finder.sequence(index) : Sequence{};
      const Scanned places = block_scan<Sum>(sequence.literal_nbytes, shared.warp_sizes[first / THREADS % 2]);
      if (index < count)
        block.sequence(counts.sequences + index) = {sequence.literal_nbytes, sequence.match_nbytes, sequence.distance};
      copy_literals(block.literals(), counts.literals + places.before, in, sequence.literal_start,
                    sequence.literal_nbytes);
      counts.literals += places.total;
    }
    counts.sequences += count;
  }

  const u32 last_nbytes = end - finder.parsed_end();
  copy_bytes<THREADS>(block.literals() + counts.literals, in + finder.parsed_end(), last_nbytes, threadIdx.x);
  counts.literals += last_nbytes;
  if (threadIdx.x == 0) block.counts() = counts;
}

// All threads of a block of THREADS call it with the same arguments. A chunk that is too long for the match finder is
// searched in parts.
template <class Parser>
SP_DEVICE void parse_chunk(EncoderShared<Parser>& shared, Parser parser, const u8* in, u32 nbytes,
                           const ParsedChunk& parsed) {
  for (u32 part = 0; part < nbytes; part += MAX_CHUNK_NBYTES) {
    const u32 part_nbytes = min(nbytes - part, MAX_CHUNK_NBYTES);
    MatchFinder<Parser> finder(shared.finder, parser, in + part, part_nbytes);
    for (u32 start = 0; start < part_nbytes; start += BLOCK_NBYTES) {
      const u32 end = min(start + BLOCK_NBYTES, part_nbytes);
      finder.begin_range(start, end);
      parse_block(shared, finder, in + part, end, parsed.block(part + start, end - start));
    }
  }
}

// Whether a format has other kernels for chunks of more than a block. They follow these, and report anew.
template <class Format>
constexpr bool LEAVES_LONG_CHUNKS = false;

template <class Format>
SP_DEVICE ParsedChunk parsed_chunk_of(const EncodeCall& call, u64 index) {
  u8* const scratch = call.scratch_of(index) + call.links_nbytes(u32(call.codec.in.sizes[index]));
  return {scratch, call.chain_depth > 1 ? Format::DEEP_MATCH_NBYTES : MIN_MATCH_NBYTES};
}

// Both kernels ask it, and agree. Format has MAX_CHUNK_NBYTES and max_encoded_nbytes(nbytes).
template <class Format>
SP_DEVICE Status admit_to_stages(const EncodeCall& call, u64 index) {
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  const u32 scratch_nbytes = call.links_nbytes(nbytes) + parsed_chunk_of<Format>(call, index).scratch_nbytes(nbytes);
  const Status status = call.admit(index, Format::MAX_CHUNK_NBYTES, Format::max_encoded_nbytes(nbytes), scratch_nbytes);
  return LEAVES_LONG_CHUNKS<Format> && nbytes > BLOCK_NBYTES && status == Status::ok ? Status::scratch_too_small
                                                                                     : status;
}

// The first kernel: one block a chunk.
template <class Format, class Parser>
SP_DEVICE void parse_stage(const EncodeCall& call, EncoderShared<Parser>& shared, Parser parser) {
  const u64 index = blockIdx.x;
  if (admit_to_stages<Format>(call, index) != Status::ok) return;
  const u32 nbytes = u32(call.codec.in.sizes[index]);
  parse_chunk(shared, parser, call.codec.in.chunk(index), nbytes, parsed_chunk_of<Format>(call, index));
}

// Mirrors TwoStageCodec._launch_encode().
template <class Writer>
struct WriteCall {
  EncodeCall encode;
  typename Writer::Variant variant;
};

// The second: one team a chunk. Its threads all call Writer(shared, variant, in, nbytes, out).write(parsed), and get
// the encoded size.
template <class Writer>
SP_DEVICE void write_stage(const WriteCall<Writer>& call, typename Writer::Shared& shared, u64 index) {
  using Format = typename Writer::Format;
  const CodecCall& codec = call.encode.codec;
  if (index >= codec.in.count) return;

  Result result{admit_to_stages<Format>(call.encode, index), 0};
  if (result.status == Status::ok) {
    Writer writer(shared, call.variant, codec.in.chunk(index), u32(codec.in.sizes[index]),
                  codec.out.chunks.chunk(index));
    result.nbytes = writer.write(parsed_chunk_of<Format>(call.encode, index));
  }
  if (Writer::Team::thread() == 0) codec.out.report(index, result);
}

template <class Writer, u32 WARPS>
SP_DEVICE void write_with_warps(const WriteCall<Writer>& call, typename Writer::Shared (&shared)[WARPS]) {
  const u32 warp = agreed_warp_id();
  write_stage(call, shared[warp], u64(blockIdx.x) * WARPS + warp);
}

}  // namespace lz
}  // namespace shardpress
