// Decodes an LZ4 block with one warp.
//
// Each lane parses one of the tokens that the chain guesses, with every check, and the sequences that link up are
// copied together. Long sequences and the ends of the block go one at a time.
#pragma once
#include "../lz/sequence_copier.cuh"
#include "../lz/token_chain.cuh"
#include "format.cuh"

namespace shardpress {
namespace lz4 {

class WarpDecoder {
  static constexpr u32 SHORTEST_SEQUENCE_NBYTES = 1 + DISTANCE_NBYTES;
  static constexpr u32 GUESSED_LENGTH_MAX = 127;  // of a length byte, so that a stride fits a byte

 public:
  struct Shared {
    lz::SequenceCopier::Shared copier;
    lz::TokenChain chain;
  };

  // All lanes make one with the same arguments. Whatever the bytes are, it ends and stays inside both
  // buffers. `nbytes` is at most max_encoded_nbytes(MAX_CHUNK_NBYTES), so that no length overflows.
  SP_DEVICE WarpDecoder(Shared& shared, const u8* in, u32 nbytes, u8* out, u32 capacity)
      : shared_(shared), copier_(shared.copier, in, out, capacity), in_(in), nbytes_(nbytes) {
    shared_.chain.prepare();
  }

  SP_DEVICE Result decode() {
    for (;;) {
      const Progress progress = starts_short_sequence() ? decode_window() : decode_one();
      if (progress == Progress::finished) return {Status::ok, copier_.written()};
      if (progress == Progress::corrupt) return {Status::corrupt, 0};
    }
  }

 private:
  enum class Progress { advanced, finished, corrupt };

  struct ParsedSequence {
    lz::Sequence sequence;
    u32 end;
    bool is_short;  // whole, with at most one byte for each length
  };

  SP_DEVICE u32 byte_or(u32 at, u32 past_the_end) const { return at < nbytes_ ? in_[at] : past_the_end; }

  SP_DEVICE ParsedSequence parse_short_sequence(u32 at) const {
    const u32 token = byte_or(at, 0), next_byte = byte_or(at + 1, 0);
    const bool long_literals = token >> 4 == NIBBLE_MAX, long_match = (token & NIBBLE_MAX) == NIBBLE_MAX;
    const u32 more_literals = long_literals ? next_byte : 0;

    lz::Sequence sequence{at + 1 + long_literals, (token >> 4) + more_literals, 0, 0};
    const u32 distance_at = sequence.literal_start + sequence.literal_nbytes;
    const u32 end = distance_at + DISTANCE_NBYTES + long_match;
    if (end >= nbytes_ || more_literals == BYTE_MAX) return {sequence, end, false};

    const u8* match = in_ + distance_at;
    const u32 more_match = long_match ? match[DISTANCE_NBYTES] : 0;
    sequence.distance = match[0] | match[1] << 8;
    sequence.match_nbytes = MIN_MATCH_NBYTES + (token & NIBBLE_MAX) + more_match;
    return {sequence, end, more_match != BYTE_MAX};
  }

  SP_DEVICE bool starts_short_sequence() const {
    return at_ >= lz::TokenChain::FIRST_POSITION && parse_short_sequence(at_).is_short;
  }

  SP_DEVICE static u32 guess_strides(u32 tokens, u32 next_bytes) {
    constexpr u32 EACH = lz::EACH_BYTE;
    const u32 literal_nibbles = tokens >> 4 & EACH * NIBBLE_MAX;
    const u32 match_nibbles = tokens & EACH * NIBBLE_MAX;
    const u32 long_literals = (literal_nibbles + EACH) >> 4 & EACH;
    const u32 long_matches = (match_nibbles + EACH) >> 4 & EACH;
    const u32 more_literals = next_bytes & long_literals * GUESSED_LENGTH_MAX;
    return EACH * SHORTEST_SEQUENCE_NBYTES + literal_nibbles + long_literals + more_literals + long_matches;
  }

  // The first sequence must be short.
  SP_DEVICE Progress decode_window() {
    const u32 token_at = shared_.chain.follow(in_, nbytes_, at_, guess_strides);
    const ParsedSequence parsed = parse_short_sequence(token_at);
    const u32 count = lz::TokenChain::count_linked(token_at, parsed.end, parsed.is_short);
    at_ = from_lane(parsed.end, count - 1);
    return copier_.copy_short_sequences(parsed.sequence, 0, count) ? Progress::advanced : Progress::corrupt;
  }

  // Adds the length bytes, if any, to a nibble. Running off the block leaves at_ past its end.
  SP_DEVICE u32 read_length(u32 nibble) {
    if (nibble < NIBBLE_MAX) return nibble;
    for (u32 length = nibble;; length += WARP_SIZE * BYTE_MAX, at_ += WARP_SIZE) {
      const u32 byte = byte_or(at_ + lane_id(), 0);
      const u32 last_bytes = ballot(byte != BYTE_MAX);
      if (!last_bytes) continue;
      const u32 full_bytes = lowest_bit(last_bytes);
      at_ += full_bytes + 1;
      return length + full_bytes * BYTE_MAX + from_lane(byte, full_bytes);
    }
  }

  SP_DEVICE Progress decode_one() {
    const u32 token = byte_or(at_++, 0);
    const u32 literal_nbytes = read_length(token >> 4);
    if (at_ + literal_nbytes > nbytes_ || !copier_.copy_literals(at_, literal_nbytes)) return Progress::corrupt;
    at_ += literal_nbytes;
    if (at_ == nbytes_) return Progress::finished;

    const u32 distance = byte_or(at_, 0) | byte_or(at_ + 1, 0) << 8;
    at_ += DISTANCE_NBYTES;
    const u32 match_nbytes = MIN_MATCH_NBYTES + read_length(token & NIBBLE_MAX);
    return at_ < nbytes_ && copier_.copy_match(distance, match_nbytes) ? Progress::advanced : Progress::corrupt;
  }

  Shared& shared_;
  lz::SequenceCopier copier_;
  const u8* const in_;
  const u32 nbytes_;
  u32 at_ = 0;
};

}  // namespace lz4
}  // namespace shardpress
