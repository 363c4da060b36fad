// Decodes raw Snappy with one warp.
//
// Each lane parses one of the elements that the chain guesses, with every check, and those that link up are
// copied together. Long literals and the first few bytes go one at a time.
#pragma once
#include "../lz/sequence_copier.cuh"
#include "../lz/token_chain.cuh"
#include "../primitives/input.cuh"
#include "format.cuh"

namespace shardpress {
namespace snappy {

class WarpDecoder {
  static constexpr u32 GUESSED_LENGTH_MAX = 127;  // of a length byte, so that a stride fits a byte

 public:
  struct Shared {
    lz::SequenceCopier::Shared copier;
    lz::TokenChain chain;
  };

  // All lanes make one with the same arguments. Whatever the bytes are, it ends and stays inside both buffers.
  // `nbytes` is at most max_encoded_nbytes(MAX_CHUNK_NBYTES).
  SP_DEVICE WarpDecoder(Shared& shared, const u8* in, u32 nbytes, u8* out, u32 capacity)
      : shared_(shared), in_{in, nbytes}, out_(out), capacity_(capacity) {
    shared_.chain.prepare();
  }

  SP_DEVICE Result decode() {
    const u64 declared_nbytes = read_size();
    if (declared_nbytes > capacity_) return {Status::corrupt, 0};
    lz::SequenceCopier copier(shared_.copier, in_.bytes, out_, u32(declared_nbytes));
    while (at_ < in_.nbytes) {
      const bool is_short = at_ >= lz::TokenChain::FIRST_POSITION && !has_wide_number(in_.bytes[at_]);
      if (!(is_short ? decode_window(copier) : decode_one(copier))) return {Status::corrupt, 0};
    }
    if (at_ != in_.nbytes || copier.written() != declared_nbytes) return {Status::corrupt, 0};
    return {Status::ok, copier.written()};
  }

 private:
  struct Element {
    lz::Sequence sequence;
    u32 end;
  };

  // More than any capacity if it does not end in time.
  SP_DEVICE u64 read_size() {
    u64 size = 0;
    for (u32 i = 0; i < MAX_VARINT_NBYTES; i++) {
      const u32 byte = in_.byte(at_++);
      size |= u64(byte % VARINT_GOES_ON) << VARINT_BITS * i;
      if (byte < VARINT_GOES_ON) return size;
    }
    return ~0ull;
  }

  // A length of more than one byte, or a distance of more than two.
  SP_DEVICE static bool has_wide_number(u32 tag) {
    return (tag & KIND_MASK) == LITERALS ? tag >> KIND_BITS > TAG_LITERALS : (tag & KIND_MASK) == FAR_COPY;
  }

  // For an element with no wide number.
  SP_DEVICE Element parse_short_element(u32 at, u32 tag) const {
    const u32 kind = tag & KIND_MASK, length = tag >> KIND_BITS, first = in_.byte(at + 1), second = in_.byte(at + 2);
    if (kind == LITERALS) {
      const bool has_length_byte = length == TAG_LITERALS;
      const u32 start = at + 1 + has_length_byte, nbytes = (has_length_byte ? first : length) + 1;
      return {{start, nbytes, 0, 1}, start + nbytes};
    }
    const bool is_near = kind == NEAR_COPY;
    const u32 nbytes = is_near ? NEAR_MIN_NBYTES + (length & low_bits(NEAR_LENGTH_BITS)) : length + 1;
    const u32 distance = first | (is_near ? length >> NEAR_LENGTH_BITS : second) << 8;
    return {{0, 0, nbytes, distance}, at + (is_near ? NEAR_ELEMENT_NBYTES : COPY_ELEMENT_NBYTES)};
  }

  SP_DEVICE static u32 guess_strides(u32 tags, u32 next_bytes) {
    constexpr u32 EACH = lz::EACH_BYTE, LENGTH_BITS = 8 - KIND_BITS;
    const auto choose = [](u32 flags, u32 if_set, u32 otherwise) {
      return otherwise ^ ((otherwise ^ if_set) & flags * 0xff);
    };
    const u32 kinds = tags & EACH * KIND_MASK, lengths = tags >> KIND_BITS & EACH * low_bits(LENGTH_BITS);
    const u32 have_length_byte = (lengths + EACH * ((1 << LENGTH_BITS) - TAG_LITERALS)) >> LENGTH_BITS & EACH;
    const u32 past_literals = choose(have_length_byte, (next_bytes & EACH * GUESSED_LENGTH_MAX) + EACH, lengths) + EACH;
    return choose((kinds | kinds >> 1) & EACH, kinds, past_literals) + EACH;
  }

  // The first element must have no wide number.
  SP_DEVICE bool decode_window(lz::SequenceCopier& copier) {
    const u32 tag_at = shared_.chain.follow(in_.bytes, in_.nbytes, at_, guess_strides), tag = in_.byte(tag_at);
    const Element element = parse_short_element(tag_at, tag);
    const bool is_usable = element.end <= in_.nbytes && !has_wide_number(tag);
    const u32 count = lz::TokenChain::count_linked(tag_at, element.end, is_usable);
    at_ = from_lane(element.end, count - 1);
    return count && copier.copy_short_sequences(element.sequence, 0, count);
  }

  SP_DEVICE Element parse_wide_element(u32 at, u32 tag) const {
    const u32 length = tag >> KIND_BITS;
    if ((tag & KIND_MASK) == FAR_COPY)
      return {{0, 0, length + 1, in_.integer(at + 1, WORD_NBYTES)}, at + 1 + WORD_NBYTES};
    const u32 width = length + 1 - TAG_LITERALS, start = at + 1 + width;
    const u32 nbytes = min(in_.integer(at + 1, width), in_.nbytes) + 1;  // too many either way, and no overflow
    return {{start, nbytes, 0, 1}, start + nbytes};
  }

  SP_DEVICE bool decode_one(lz::SequenceCopier& copier) {
    const u32 tag = in_.bytes[at_];
    const Element element = has_wide_number(tag) ? parse_wide_element(at_, tag) : parse_short_element(at_, tag);
    const lz::Sequence sequence = element.sequence;
    at_ = element.end;
    if (at_ > in_.nbytes) return false;
    return sequence.match_nbytes ? copier.copy_match(sequence.distance, sequence.match_nbytes)
                                 : copier.copy_literals(sequence.literal_start, sequence.literal_nbytes);
  }

  Shared& shared_;
  const Input in_;
  u8* const out_;
  const u32 capacity_;
  u32 at_ = 0;
};

}  // namespace snappy
}  // namespace shardpress
