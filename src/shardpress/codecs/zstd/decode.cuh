// Decodes a run of Zstandard frames with one warp. It needs no scratch: a block's literals wait in the
// part of the output that the block has yet to fill.
#pragma once
#include "../primitives/batch.cuh"
#include "../primitives/xxh64.cuh"
#include "literals_decoder.cuh"
#include "sequences_decoder.cuh"

namespace shardpress {
namespace zstd {

// The status with which the kernels of long_frames leave a chunk to this decoder.
constexpr Status UNDECIDED = Status::scratch_too_small;

// Mirrors Zstd._decode_with() in Python.
struct WarpDecodeCall {
  CodecCall codec;
  u64 takes_only_undecided;

  SP_DEVICE bool takes(u64 index) const {
    return index < codec.in.count && (!takes_only_undecided || codec.out.statuses[index] == u64(UNDECIDED));
  }
};

class WarpDecoder {
 public:
  struct Shared {
    union {
      LiteralsDecoder::Shared literals;
      SequencesDecoder::Shared sequences;
    };
    Tree tree;
    Distribution distributions[FIELDS];
  };

  // All lanes make one with the same arguments. Whatever the bytes are, it ends and stays inside both buffers,
  // but it may write anywhere in the output. `nbytes` is at most max_encoded_nbytes(MAX_CHUNK_NBYTES).
  SP_DEVICE WarpDecoder(Shared& shared, const u8* in, u32 nbytes, u8* out, u32 capacity)
      : shared_(shared), in_{in, nbytes}, rest_{0, nbytes}, out_(out), room_(capacity) {}

  // Each block's Copier is made from the `partners`, and from what a SequenceCopier takes.
  template <class Copier = lz::SequenceCopier, class... Partners>
  SP_DEVICE Result decode(Partners&... partners) {
    const u32 capacity = room_;
    do {
      const u32 magic = take(MAGIC_NBYTES);
      const Status status = magic == MAGIC ? decode_frame<Copier>(partners...) : skip_frame(magic);
      if (status != Status::ok) return {status, 0};
    } while (rest_.has(1));
    return {Status::ok, capacity - room_};
  }

 private:
  SP_DEVICE u32 take(u32 width) { return zstd::take(in_, rest_, width); }

  SP_DEVICE Status skip_frame(u32 magic) {
    const u32 nbytes = take(WORD_NBYTES);
    if ((magic & ~15u) != SKIPPABLE_MAGIC || !rest_.has(nbytes)) return Status::corrupt;
    rest_.at += nbytes;
    return Status::ok;
  }

  template <class Copier, class... Partners>
  SP_DEVICE Status decode_frame(Partners&... partners) {
    const FrameHeader header = FrameHeader::read(in_, rest_, room_);
    if (header.status != Status::ok) return header.status;

    // With the exact size, the literals at the end of the last block are decoded straight into their place.
    u32 nbytes = 0;
    if (!decode_blocks<Copier>(header.nbytes, nbytes, partners...)) return Status::corrupt;
    if (header.has_size && nbytes != header.nbytes) return Status::corrupt;
    if (header.has_checksum && take(CHECKSUM_NBYTES) != u32(xxh64::warp_hash(out_, nbytes))) return Status::corrupt;
    out_ += nbytes;
    room_ -= nbytes;
    return rest_.has(0) ? Status::ok : Status::corrupt;
  }

  template <class Copier, class... Partners>
  SP_DEVICE bool decode_blocks(u32 capacity, u32& written, Partners&... partners) {
    LiteralsDecoder literals_decoder(shared_.literals, shared_.tree, in_);
    SequencesDecoder sequences_decoder(shared_.sequences, shared_.distributions, in_);
    for (bool is_last = false; !is_last;) {
      auto [is_valid, ends_frame, type, nbytes, block] = BlockHeader::read(in_, rest_);
      if (!is_valid) return false;
      is_last = ends_frame;

      const u32 room = min(capacity - written, MAX_BLOCK_NBYTES);
      if (type == BlockType::compressed) {
        const Literals literals = literals_decoder.decode(block, out_ + (written + room), room);
        Copier copier(partners..., shared_.sequences.batch.copier, literals.bytes, out_, written + room, written);
        if (!literals.is_valid || !sequences_decoder.execute(block, literals.nbytes, copier)) return false;
        written = copier.written();
      } else {
        if (nbytes > room) return false;
        if (type == BlockType::run)
          fill_bytes<WARP_SIZE>(out_ + written, in_.byte(block.at), nbytes, lane_id());
        else
          copy_bytes<WARP_SIZE>(out_ + written, in_.bytes + block.at, nbytes, lane_id());
        written += nbytes;
        __syncwarp();
      }
    }
    return true;
  }

  Shared& shared_;
  const Input in_;
  Section rest_;
  u8* out_;  // where the current frame begins
  u32 room_;
};

}  // namespace zstd
}  // namespace shardpress
