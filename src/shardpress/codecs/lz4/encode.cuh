// Writes an LZ4 block with one thread block: each thread places and writes one sequence at a time.
#pragma once
#include "../lz/literals.cuh"
#include "../lz/match_finder.cuh"
#include "format.cuh"

namespace shardpress {
namespace lz4 {

static_assert(MAX_CHUNK_NBYTES <= lz::MAX_CHUNK_NBYTES && MIN_MATCH_NBYTES <= lz::MIN_MATCH_NBYTES, "");
static_assert(lz::END_MARGIN_NBYTES >= 5 && lz::END_MARGIN_NBYTES + lz::MIN_MATCH_NBYTES >= 12,
              "a block ends in 5 literals, and its last match starts at least 12 bytes before the end");

// For the lazy parser.
struct Prices {
  static constexpr u32 MAX_DISTANCE = 0xffff, LITERAL_BITS = 8, RECENT_MATCH_BITS = 0;
  static constexpr u32 HASHED_NBYTES = 5;  // a match of 4 saves one byte, and takes the slot of a longer one

  SP_DEVICE static u32 match_bits(u32) { return 8 * (1 + DISTANCE_NBYTES); }
};

SP_DEVICE u32 count_length_bytes(u32 length) { return (length + BYTE_MAX - NIBBLE_MAX) / BYTE_MAX; }

SP_DEVICE u32 count_head_bytes(u32 literal_nbytes) { return 1 + count_length_bytes(literal_nbytes); }

SP_DEVICE u32 count_sequence_bytes(const lz::Sequence& sequence) {
  const u32 match_nbytes = DISTANCE_NBYTES + count_length_bytes(sequence.match_nbytes - MIN_MATCH_NBYTES);
  return count_head_bytes(sequence.literal_nbytes) + sequence.literal_nbytes + match_nbytes;
}

SP_DEVICE void write_length_bytes(u8* out, u32 length) {
  if (length < NIBBLE_MAX) return;
#pragma unroll 1
  for (length -= NIBBLE_MAX; length >= BYTE_MAX; length -= BYTE_MAX) *out++ = BYTE_MAX;
  *out = length;
}

SP_DEVICE void write_head(u8* out, u32 literal_nbytes, u32 match_length) {
  out[0] = min(literal_nbytes, NIBBLE_MAX) << 4 | min(match_length, NIBBLE_MAX);
  write_length_bytes(out + 1, literal_nbytes);
}

// Everything but the literals.
SP_DEVICE void write_around_literals(u8* out, u32 head_at, u32 literals_at, const lz::Sequence& sequence) {
  const u32 match_length = sequence.match_nbytes - MIN_MATCH_NBYTES;
  write_head(out + head_at, sequence.literal_nbytes, match_length);
  u8* match = out + (literals_at + sequence.literal_nbytes);
  match[0] = sequence.distance;
  match[1] = sequence.distance >> 8;
  write_length_bytes(match + DISTANCE_NBYTES, match_length);
}

// All threads of a block of lz::THREADS call it with the same arguments and get the encoded size.
// `nbytes` is at most MAX_CHUNK_NBYTES, and `out` has room for max_encoded_nbytes(nbytes).
// A barrier must pass before the output is read or `shared` is used again.
template <class Parser>
SP_DEVICE u32 block_encode(lz::EncoderShared<Parser>& shared, Parser parser, const u8* in, u32 nbytes, u8* out) {
  constexpr u32 THREADS = lz::THREADS;
  lz::MatchFinder<Parser> finder(shared.finder, parser, in, nbytes);
  finder.begin_range(0, nbytes);
  u32 written = 0;
  while (!finder.done()) {
    const u32 count = finder.next_tile();
    for (u32 first = 0; first < count; first += THREADS) {
      const bool mine = first + threadIdx.x < count;
      const lz::Sequence sequence = mine ? finder.sequence(first + threadIdx.x) : lz::Sequence{};
      const u32 size = mine ? count_sequence_bytes(sequence) : 0;
      const Scanned places = block_scan<Sum>(size, shared.warp_sizes[first / THREADS % 2]);

      const u32 head_at = written + places.before;
      const u32 literals_at = head_at + count_head_bytes(sequence.literal_nbytes);
      if (mine) write_around_literals(out, head_at, literals_at, sequence);
      lz::copy_literals(out, literals_at, in, sequence.literal_start, sequence.literal_nbytes);
      written += places.total;
    }
  }

  const u32 last_nbytes = nbytes - finder.parsed_end();
  if (threadIdx.x == 0) write_head(out + written, last_nbytes, 0);
  written += count_head_bytes(last_nbytes);
  copy_bytes<THREADS>(out + written, in + finder.parsed_end(), last_nbytes, threadIdx.x);
  return written + last_nbytes;
}

}  // namespace lz4
}  // namespace shardpress
