// The data chunks of framed Snappy. A record is a byte for its type, three for the size of the rest, the masked
// CRC-32C of the content, and the payload.
#include "../primitives/crc32.cuh"
#include "../snappy/format.cuh"
#include "blocks.cuh"

using namespace shardpress;

struct SnappyFraming {
  static constexpr u32 CHECKSUM_AT = 4, CHECKSUM_NBYTES = 4;
  static constexpr u32 HEADER_NBYTES = CHECKSUM_AT + CHECKSUM_NBYTES, TRAILER_NBYTES = 0;
  static constexpr u32 ENCODED = 0, STORED = 1;
  static constexpr u32 MAX_CONTENT_NBYTES = 64u << 10;

  SP_DEVICE static u32 masked_checksum(Input content) {
    const u32 checksum = crc::warp_checksum<crc::CASTAGNOLI>(content.bytes, content.nbytes);
    return (checksum >> 15 | checksum << 17) + 0xa282ead8;
  }

  SP_DEVICE static blocks::Header read_header(Input record) {
    const u32 type = record.byte(0), nbytes = record.integer(1, CHECKSUM_AT - 1);
    const bool is_valid =
        type <= STORED && nbytes >= CHECKSUM_NBYTES && nbytes <= snappy::Limits::max_encoded_nbytes(MAX_CONTENT_NBYTES);
    return {is_valid, type == STORED, nbytes - CHECKSUM_NBYTES};
  }

  SP_DEVICE static void write_around(u8* record, Input payload, Input content, bool is_stored) {
    const u32 word = (CHECKSUM_NBYTES + payload.nbytes) << 8 | (is_stored ? STORED : ENCODED);
    warp_store_integer(record, u64(masked_checksum(content)) << 8 * CHECKSUM_AT | word, HEADER_NBYTES);
  }

  SP_DEVICE static bool is_intact(Input record, Input, Input content) {
    return content.nbytes <= MAX_CONTENT_NBYTES &&
           record.integer(CHECKSUM_AT, CHECKSUM_NBYTES) == masked_checksum(content);
  }
};

SP_BLOCK_CONTAINER_KERNELS(snappy_frames, SnappyFraming)
