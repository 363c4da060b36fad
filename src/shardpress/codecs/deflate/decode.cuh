// Decodes a Deflate stream, a zlib stream or a run of gzip members, with one warp and no scratch.
#pragma once
#include "../lz/sequence_copier.cuh"
#include "block_reader.cuh"
#include "wrappers.cuh"

namespace shardpress {
namespace deflate {

class WarpDecoder {
 public:
  using Shared = BlockReader<lz::SequenceCopier>::Shared;

  // All lanes make one with the same arguments. Whatever the bytes are, it ends and stays inside both buffers.
  // `nbytes` is at most max_encoded_nbytes(MAX_CHUNK_NBYTES).
  SP_DEVICE WarpDecoder(Shared& shared, const u8* in, u32 nbytes, u8* out, u32 capacity)
      : shared_(shared), in_{in, nbytes}, blocks_(shared, in_), out_(out), room_(capacity) {}

  SP_DEVICE Result decode(Wrapper wrapper) {
    const u32 capacity = room_;
    u32 at = 0;
    do {
      const Status status = skip_header(wrapper, in_, at);
      if (status != Status::ok) return {status, 0};
      u32 nbytes = 0;
      if (!decode_blocks(at, nbytes) || !skip_trailer(Trailer::of(wrapper, out_, nbytes), at))
        return {Status::corrupt, 0};
      out_ += nbytes;
      room_ -= nbytes;
    } while (wrapper >= Wrapper::gzip && at < in_.nbytes);
    return at == in_.nbytes ? Result{Status::ok, capacity - room_} : Result{Status::corrupt, 0};
  }

 private:
  SP_DEVICE bool skip_trailer(Trailer expected, u32& at) const {
    const u32 own_at = at + lane_id();
    at += expected.nbytes;
    return !any_lane(own_at < at && in_.byte(own_at) != u8(expected.value >> 8 * lane_id()));
  }

  SP_DEVICE bool decode_blocks(u32& at, u32& written) {
    u32 position = 8 * at;
    for (bool is_last = false; !is_last;) {
      const u32 header = in_.bits(position, BLOCK_HEADER_BITS);
      const BlockType type{header >> 1};
      is_last = header & 1;
      position += BLOCK_HEADER_BITS;
      if (type == BlockType::reserved || position > 8 * in_.nbytes) return false;
      if (!(type == BlockType::stored ? copy_stored(position, written) : decode_coded(type, position, written)))
        return false;
    }
    at = (position + 7) / 8;
    return true;
  }

  SP_DEVICE bool copy_stored(u32& position, u32& written) const {
    Section stored;
    if (!blocks_.find_stored(position, stored) || stored.end - stored.at > room_ - written) return false;
    copy_bytes<WARP_SIZE>(out_ + written, in_.bytes + stored.at, stored.end - stored.at, lane_id());
    __syncwarp();
    written += stored.end - stored.at;
    return true;
  }

  SP_DEVICE bool decode_coded(BlockType type, u32& position, u32& written) {
    if (!blocks_.prepare_codes(type, position)) return false;
    lz::SequenceCopier copier(shared_.copier, shared_.room.literals, out_, room_, written);
    if (blocks_.tokens().execute(position, copier) != Stop::end) return false;
    written = copier.written();
    return true;
  }

  Shared& shared_;
  const Input in_;
  BlockReader<lz::SequenceCopier> blocks_;
  u8* out_;  // where the current stream begins
  u32 room_;
};

}  // namespace deflate
}  // namespace shardpress
