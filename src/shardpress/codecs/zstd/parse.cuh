// The encoder's first stage: one thread block turns a chunk into parsed blocks.
#pragma once
#include "../lz/literals.cuh"
#include "../lz/match_finder.cuh"
#include "parsed_block.cuh"

namespace shardpress {
namespace zstd {

// For the lazy parser. Estimates: pricing literals by their block's entropy parsed no better.
struct Prices {
  static constexpr u32 MAX_DISTANCE = lz::MAX_DISTANCE, LITERAL_BITS = 6, RECENT_MATCH_BITS = 6;
  static constexpr u32 HASHED_NBYTES = 4;  // 5 costs text and code 1%

  SP_DEVICE static u32 match_bits(u32 distance) { return 9 + highest_bit(distance + RECENT_DISTANCES); }
};

template <class Parser>
SP_DEVICE void parse_block(lz::EncoderShared<Parser>& shared, lz::MatchFinder<Parser>& finder, const u8* in, u32 end,
                           const ParsedBlock& block) {
  ParsedBlock::Counts counts{0, 0};
  while (!finder.done()) {
    const u32 count = finder.next_tile();
    for (u32 first = 0; first < count; first += lz::THREADS) {
      const u32 index = first + threadIdx.x;
      const lz::Sequence sequence = index < count ? finder.sequence(index) : lz::Sequence{};
      const Scanned places = block_scan<Sum>(sequence.literal_nbytes, shared.warp_sizes[first / lz::THREADS % 2]);
      if (index < count)
        block.sequence(counts.sequences + index) = {u16(sequence.literal_nbytes), u16(sequence.match_nbytes),
                                                    sequence.distance};
      lz::copy_literals(block.literals(), counts.literals + places.before, in, sequence.literal_start,
                        sequence.literal_nbytes);
      counts.literals += places.total;
    }
    counts.sequences += count;
  }

  const u32 last_nbytes = end - finder.parsed_end();
  copy_bytes<lz::THREADS>(block.literals() + counts.literals, in + finder.parsed_end(), last_nbytes, threadIdx.x);
  counts.literals += last_nbytes;
  if (threadIdx.x == 0) block.counts() = counts;
}

// All threads of a block of lz::THREADS call it with the same arguments. `scratch` is aligned, and has
// ParsedBlock::scratch_nbytes(nbytes). A chunk that is too long for the match finder is searched in parts.
template <class Parser>
SP_DEVICE void parse_chunk(lz::EncoderShared<Parser>& shared, Parser parser, const u8* in, u32 nbytes, u8* scratch) {
  for (u32 part = 0; part < nbytes; part += lz::MAX_CHUNK_NBYTES) {
    const u32 part_nbytes = min(nbytes - part, lz::MAX_CHUNK_NBYTES);
    lz::MatchFinder<Parser> finder(shared.finder, parser, in + part, part_nbytes);
    for (u32 start = 0; start < part_nbytes; start += BLOCK_NBYTES) {
      const u32 end = min(start + BLOCK_NBYTES, part_nbytes);
      finder.begin_range(start, end);
      parse_block(shared, finder, in + part, end, ParsedBlock(scratch, part + start, end - start));
    }
  }
}

}  // namespace zstd
}  // namespace shardpress
