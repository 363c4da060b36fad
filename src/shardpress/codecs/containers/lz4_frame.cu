// The data blocks of an LZ4 frame. A record is a little-endian word, the payload, and in some frames the payload's
// XXH32. The word holds the payload's size, and its top bit says that the chunk is stored as it was.
#include "../primitives/xxh32.cuh"
#include "blocks.cuh"

using namespace shardpress;

template <bool HAS_CHECKSUMS>
struct Lz4Framing {
  static constexpr u32 HEADER_NBYTES = 4, TRAILER_NBYTES = HAS_CHECKSUMS ? 4 : 0;
  static constexpr u32 STORED_FLAG = 1u << 31;

  SP_DEVICE static blocks::Header read_header(Input record) {
    const u32 word = record.integer(0, HEADER_NBYTES);
    return {true, word >= STORED_FLAG, word & ~STORED_FLAG};
  }

  SP_DEVICE static void write_around(u8* record, Input payload, Input, bool is_stored) {
    warp_store_integer(record, payload.nbytes | (is_stored ? STORED_FLAG : 0), HEADER_NBYTES);
    if (HAS_CHECKSUMS)
      warp_store_integer(record + HEADER_NBYTES + payload.nbytes, xxh32::warp_hash(payload.bytes, payload.nbytes),
                         TRAILER_NBYTES);
  }

  SP_DEVICE static bool is_intact(Input record, Input payload, Input) {
    if (!HAS_CHECKSUMS) return true;
    return record.integer(HEADER_NBYTES + payload.nbytes, TRAILER_NBYTES) ==
           xxh32::warp_hash(payload.bytes, payload.nbytes);
  }
};

SP_BLOCK_CONTAINER_KERNELS(lz4_frame, Lz4Framing<false>)
SP_BLOCK_CONTAINER_KERNELS(lz4_checked_frame, Lz4Framing<true>)
