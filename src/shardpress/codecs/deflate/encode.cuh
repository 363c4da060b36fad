// The encoder's second stage: one team turns a chunk's parsed blocks into a stream, and wraps it.
#pragma once
#include "block_writer.cuh"
#include "wrappers.cuh"

namespace shardpress {
namespace deflate {

// For the shared encoder. The prices are estimates.
struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = WINDOW_NBYTES, LITERAL_BITS = 7, RECENT_MATCH_BITS = 0;
  static constexpr u32 DEEP_MATCH_NBYTES = SHORTEST_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 4;

  SP_DEVICE static u32 match_bits(u32 distance) { return 8 + highest_bit(distance | 2); }
};

// All threads make one, with the same arguments, and call it in step.
template <class WritingTeam>
class StreamWriter {
 public:
  using Team = WritingTeam;
  using Format = deflate::Format;
  using Variant = Wrapper;

  struct Shared {
    typename BitWriter<Team>::Shared writer;
    typename BlockWriter<Team>::Shared block;
    u32 mailbox;
  };

  // `out` has room for max_encoded_nbytes(nbytes).
  SP_DEVICE StreamWriter(Shared& shared, Wrapper wrapper, const u8* in, u32 nbytes, u8* out)
      : shared_(shared), wrapper_(wrapper), in_(in), nbytes_(nbytes), out_(out) {}

  // Returns the encoded size. `parsed` is what lz::parse_chunk made of the chunk.
  SP_DEVICE u32 write(const lz::ParsedChunk& parsed) {
    const u32 header_nbytes = count_header_bytes(wrapper_);
    BitWriter<Team> writer(shared_.writer, out_ + header_nbytes, Limits::max_encoded_nbytes(nbytes_) - header_nbytes);
    const bool ends_stream = wrapper_ != Wrapper::piece;
    if (!nbytes_)
      writer.append({u32(BlockType::fixed) << 1 | ends_stream, BLOCK_HEADER_BITS + fixed_main_bits(END_OF_BLOCK)});
    for (u32 start = 0; start < nbytes_; start += lz::BLOCK_NBYTES) {
      const u32 nbytes = min(nbytes_ - start, lz::BLOCK_NBYTES);
      BlockWriter<Team> block(shared_.block, writer, parsed.block(start, nbytes),
                              ends_stream && start + nbytes == nbytes_);
      block.write(in_ + start, nbytes);
    }
    if (!ends_stream) {  // an empty stored block
      writer.append({u32(BlockType::stored) << 1, BLOCK_HEADER_BITS});
      writer.pad_to_byte();
      writer.append({0xffff0000, STORED_SIZES_BITS});
      return writer.finish();
    }
    const u32 stream_end = header_nbytes + writer.finish();
    return from_first_warp<Team>(shared_.mailbox, [&] { return wrap(wrapper_, in_, nbytes_, out_, stream_end); });
  }

 private:
  Shared& shared_;
  const Wrapper wrapper_;
  const u8* const in_;
  const u32 nbytes_;
  u8* const out_;
};

}  // namespace deflate
}  // namespace shardpress
