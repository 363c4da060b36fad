// Reads the headers of blocks, and their tokens, for the decoders of chunks and of long streams.
#pragma once
#include "header_reader.cuh"
#include "tokens_decoder.cuh"

namespace shardpress {
namespace deflate {

// All lanes make one with the same arguments, and call it in step. Positions are in bits.
template <class Copier>
class BlockReader {
  static_assert(TokensDecoder::Window::REACH_BITS >= HeaderReader::MAX_BITS, "");

 public:
  struct Shared {
    TokenReader reader;
    union {
      TokensDecoder::Window window;
      typename Copier::Shared copier;
    };
    union {
      TokensDecoder::Room room;
      struct {
        HeaderReader::Shared reader;
        CodeLengths lengths;
      } header;
    };
  };

  SP_DEVICE BlockReader(Shared& shared, const Input& in) : shared_(shared), in_(in) {}

  // The position is past the block's type, and moves past its header.
  SP_DEVICE bool prepare_codes(BlockType type, u32& position) {
    const bool had_fixed_codes = has_fixed_codes_;
    has_fixed_codes_ = type == BlockType::fixed;
    if (had_fixed_codes && has_fixed_codes_) return true;
    if (has_fixed_codes_) {
      set_fixed(shared_.header.lengths);
    } else {
      const u32 start = shared_.window.load(in_, position);
      u32 end = start;
      if (!HeaderReader::read(shared_.header.reader, shared_.window, end, shared_.header.lengths)) return false;
      position += end - start;
    }
    return shared_.reader.build(shared_.header.lengths, shared_.header.reader.counters);
  }

  SP_DEVICE TokensDecoder tokens() const { return {shared_.reader, shared_.window, shared_.room, in_}; }

  // Finds the bytes of a stored block. The position is past its type, and moves past them.
  SP_DEVICE bool find_stored(u32& position, Section& stored) const {
    const u32 sizes_at = (position + 7) / 8, sizes = in_.integer(sizes_at, STORED_SIZES_BITS / 8);
    stored.at = sizes_at + STORED_SIZES_BITS / 8;
    stored.end = stored.at + u16(sizes);
    position = 8 * stored.end;
    return u16(sizes) == ~sizes >> 16 && stored.end <= in_.nbytes;
  }

 private:
  Shared& shared_;
  const Input in_;
  bool has_fixed_codes_ = false;
};

}  // namespace deflate
}  // namespace shardpress
