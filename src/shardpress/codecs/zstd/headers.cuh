// The headers of a frame, of a block and of its two sections. One thread can read them alone.
#pragma once
#include "../primitives/input.cuh"
#include "format.cuh"

namespace shardpress {
namespace zstd {

// The next integer. Past the end of the input it is 0, and the section has nothing from then on.
SP_DEVICE u32 take(const Input& in, Section& rest, u32 width) {
  rest.at += width;
  return in.integer(rest.at - width, width);
}

// The window's size is not needed, since all of the output is at hand.
struct FrameHeader {
  Status status;
  bool has_size, has_checksum;
  u32 nbytes;  // of the content; without a size, the most that it may have

  // `rest` begins after the magic number, and moves on.
  SP_DEVICE static FrameHeader read(const Input& in, Section& rest, u32 room) {
    const u32 descriptor = take(in, rest, 1), size_code = descriptor >> 6;
    const bool is_single_segment = descriptor & SINGLE_SEGMENT_FLAG;
    rest.at += !is_single_segment;
    const u32 dictionary_id = take(in, rest, 1u << (descriptor & 3) >> 1);
    const u32 size_width = size_code ? 1u << size_code : is_single_segment;
    const u32 nbytes = take(in, rest, min(size_width, WORD_NBYTES)) + (size_width == 2 ? TWO_BYTE_SIZE_BIAS : 0);
    const u32 high_word = size_width > WORD_NBYTES ? take(in, rest, WORD_NBYTES) : 0;
    if (descriptor & RESERVED_FLAG || !rest.has(0)) return {Status::corrupt};
    if (dictionary_id) return {Status::needs_dictionary};
    if (high_word || nbytes > room) return {Status::corrupt};
    return {Status::ok, size_width > 0, (descriptor & CHECKSUM_FLAG) > 0, size_width ? nbytes : room};
  }
};

struct BlockHeader {
  bool is_valid, is_last;
  BlockType type;
  u32 nbytes;  // decoded, unless the block is compressed
  Section content;

  // `rest` moves past the whole block.
  SP_DEVICE static BlockHeader read(const Input& in, Section& rest) {
    const u32 header = take(in, rest, BLOCK_HEADER_NBYTES), nbytes = header >> 3, at = rest.at;
    const BlockType type{header >> 1 & 3};
    const u32 stored_nbytes = type == BlockType::run ? 1 : nbytes;
    const bool is_valid = type != BlockType::reserved && nbytes <= MAX_BLOCK_NBYTES && rest.has(stored_nbytes);
    rest.at += stored_nbytes;
    return {is_valid, (header & 1) > 0, type, nbytes, {at, rest.at}};
  }
};

struct LiteralsHeader {
  bool is_valid;
  LiteralsType type;
  u32 streams;  // 0 unless they are Huffman codes
  u32 nbytes;
  Section stored;

  // The block moves past the literals.
  SP_DEVICE static LiteralsHeader read(const Input& in, Section& block) {
    const u32 header = in.integer(block.at, WORD_NBYTES), size_format = header >> 2 & 3;
    const LiteralsType type{header & 3};
    const bool is_coded = type == LiteralsType::huffman || type == LiteralsType::earlier_huffman;

    u32 header_nbytes, nbytes, stored_nbytes;
    if (is_coded) {
      const u32 size_bits = literals_size_bits(size_format);
      const u64 sizes = (u64(in.byte(block.at + WORD_NBYTES)) << 32 | header) >> 4;
      header_nbytes = literals_header_nbytes(size_bits);
      nbytes = u32(sizes) & low_bits(size_bits);
      stored_nbytes = u32(sizes >> size_bits) & low_bits(size_bits);
    } else {
      header_nbytes = size_format % 2 ? 2 + size_format / 2 : 1;
      nbytes = (header & low_bits(8 * header_nbytes)) >> (size_format % 2 ? 4 : 3);
      stored_nbytes = type == LiteralsType::raw ? nbytes : 1;
    }
    const bool is_valid = block.has(header_nbytes + stored_nbytes) && nbytes <= MAX_BLOCK_NBYTES;
    const u32 at = block.at + header_nbytes;
    block.at = at + stored_nbytes;
    return {is_valid, type, !is_coded ? 0 : size_format ? STREAMS : 1, nbytes, {at, block.at}};
  }
};

SP_DEVICE u32 read_sequence_count(const Input& in, Section& section) {
  const u32 first = in.byte(section.at++);
  if (first < TWO_BYTE_COUNT) return first;
  const u32 second = in.byte(section.at++);
  if (first < THREE_BYTE_COUNT) return (first - TWO_BYTE_COUNT) << 8 | second;
  return THREE_BYTE_COUNT_BIAS + (in.byte(section.at++) << 8 | second);
}

SP_DEVICE TableMode mode_of(u32 modes, u32 field) { return TableMode{modes >> mode_shift(field) & 3}; }

}  // namespace zstd
}  // namespace shardpress
