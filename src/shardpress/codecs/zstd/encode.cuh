// The encoder's second stage: one team turns a parsed block into one of the format.
#pragma once
#include "../lz/two_stages.cuh"
#include "../primitives/xxh64.cuh"
#include "literals_encoder.cuh"
#include "sequences_encoder.cuh"

namespace shardpress {
namespace zstd {

// For the shared encoder. The prices are estimates: pricing literals by their block's entropy parsed no better.
struct Format : Limits {
  static constexpr u32 MAX_DISTANCE = lz::MAX_DISTANCE, LITERAL_BITS = 6, RECENT_MATCH_BITS = 6;
  static constexpr u32 DEEP_MATCH_NBYTES = lz::MIN_MATCH_NBYTES;
  static constexpr u32 HASHED_NBYTES = 4;  // 5 costs text and code 1%

  SP_DEVICE static u32 match_bits(u32 distance) { return 9 + highest_bit(distance + RECENT_DISTANCES); }
};

// For a block that is written apart from those before it. It names no recent distance until it has set that itself.
SP_DEVICE History unknown_history() { return {{2 * TOO_FAR, 2 * TOO_FAR, 2 * TOO_FAR}}; }

// All threads make one, with the same arguments, and call it in step.
template <class Team>
class BlockWriter {
 public:
  union Shared {
    typename LiteralsEncoder<Team>::Shared literals;
    typename SequencesEncoder<Team>::Shared sequences;
  };

  // `out` has room for 10 bytes more than `nbytes`.
  SP_DEVICE BlockWriter(Shared& shared, const u8* in, u32 nbytes, u8* out)
      : shared_(shared), in_(in), nbytes_(nbytes), out_(out) {}

  // Returns the size, with the header. `parsed` is spoilt.
  SP_DEVICE u32 write(const lz::ParsedBlock& parsed, History history, bool is_last) {
    u8* const content = out_ + BLOCK_HEADER_NBYTES;
    const u32 compressed_nbytes = nbytes_ ? compress(parsed, history, content) : 0;
    Team::sync();

    const bool shrank = compressed_nbytes < nbytes_;
    if (!shrank) copy_bytes<Team::THREADS>(content, in_, nbytes_, Team::thread());
    const u32 stored_nbytes = min(compressed_nbytes, nbytes_);
    const BlockType type = shrank ? BlockType::compressed : BlockType::raw;
    store_integer(out_, stored_nbytes << 3 | u32(type) << 1 | is_last, BLOCK_HEADER_NBYTES, Team::thread());
    return BLOCK_HEADER_NBYTES + stored_nbytes;
  }

 private:
  // Returns the size, which is the block's own or more if it does not shrink.
  SP_DEVICE u32 compress(const lz::ParsedBlock& parsed, History history, u8* out) {
    const lz::ParsedBlock::Counts counts = parsed.counts();
    const u32 written = LiteralsEncoder<Team>(shared_.literals, parsed.literals(), counts.literals).write(out);
    Team::sync();
    if (written >= nbytes_) return written;
    SequencesEncoder<Team> sequences(shared_.sequences, parsed, counts.sequences);
    return written + sequences.write(out + written, nbytes_ - written, history);
  }

  Shared& shared_;
  const u8* const in_;
  const u32 nbytes_;
  u8* const out_;
};

// Mirrors Zstd._variant() in Python. A piece is only blocks, which can follow any others in one long frame.
enum class Framing : u64 { plain, checksummed, piece };

// A single segment with its size. `out` has room for max_encoded_nbytes(nbytes).
struct Frame {
  const u8* in;
  u32 nbytes;
  Framing framing;
  u8* out;

  SP_DEVICE bool is_whole() const { return framing != Framing::piece; }
  SP_DEVICE History history_at(u32 start) const { return is_whole() && !start ? History{} : unknown_history(); }

  SP_DEVICE u32 size_code() const {
    return nbytes < TWO_BYTE_SIZE_BIAS ? 0 : nbytes < TWO_BYTE_SIZE_BIAS + (1 << 16) ? 1 : 2;
  }
  SP_DEVICE u32 header_nbytes() const { return is_whole() ? MAGIC_NBYTES + 1 + (1u << size_code()) : 0; }

  // The whole team calls it. Writes what comes before and after the blocks, and returns the frame's size.
  template <class Team>
  SP_DEVICE u32 write_around(u32 blocks_end) const {
    if (!is_whole()) return blocks_end;
    const bool has_checksum = framing == Framing::checksummed;
    const u64 descriptor = size_code() << 6 | SINGLE_SEGMENT_FLAG | (has_checksum ? CHECKSUM_FLAG : 0);
    const u32 size_field = nbytes - (size_code() == 1 ? TWO_BYTE_SIZE_BIAS : 0);
    store_integer(out, descriptor << 8 * MAGIC_NBYTES | MAGIC, MAGIC_NBYTES + 1, Team::thread());
    store_integer(out + MAGIC_NBYTES + 1, size_field, 1u << size_code(), Team::thread());
    if (!has_checksum) return blocks_end;
    in_first_warp<Team>([&] { warp_store_integer(out + blocks_end, xxh64::warp_hash(in, nbytes), CHECKSUM_NBYTES); });
    return blocks_end + CHECKSUM_NBYTES;
  }
};

// For lz::write_stage: the frame of a chunk that is one block.
template <class WritingTeam>
class FrameWriter {
 public:
  using Team = WritingTeam;
  using Format = zstd::Format;
  using Variant = Framing;
  using Shared = typename BlockWriter<Team>::Shared;

  SP_DEVICE FrameWriter(Shared& shared, Framing framing, const u8* in, u32 nbytes, u8* out)
      : shared_(shared), frame_{in, nbytes, framing, out} {}

  SP_DEVICE u32 write(const lz::ParsedChunk& parsed) {
    BlockWriter<Team> block(shared_, frame_.in, frame_.nbytes, frame_.out + frame_.header_nbytes());
    const u32 nbytes = block.write(parsed.block(0, frame_.nbytes), frame_.history_at(0), frame_.is_whole());
    return frame_.write_around<Team>(frame_.header_nbytes() + nbytes);
  }

 private:
  Shared& shared_;
  const Frame frame_;
};

}  // namespace zstd

template <>
inline constexpr u32 lz::FIRST_MERGING_LEVEL<zstd::Format> = 3;

template <>
inline constexpr bool lz::LEAVES_LONG_CHUNKS<zstd::Format> = true;

}  // namespace shardpress
