// Steps on runs of bytes in memory.
#include "steps.h"

typedef struct {
  Buffers targets, sources;
  Numbers sizes;
} CopyCall;

i64 copy_chunk(const CopyCall* call, i64 row) {
  if (call->sizes[row]) memmove(call->targets[row], call->sources[row], call->sizes[row]);
  return 0;
}

// Returns 0 if they are equal, and less if the target comes first.
i64 compare_chunks(const CopyCall* call, i64 row) {
  return call->sizes[row] ? memcmp(call->targets[row], call->sources[row], call->sizes[row]) : 0;
}

typedef struct {
  Buffers chunks;
  Numbers sizes;
} MeasureCall;

static uint64_t little_endian(const u8* data, int nbytes) {
  uint64_t value = 0;
  while (nbytes--) value = value << 8 | data[nbytes];
  return value;
}

// Returns the size that a chunk declares, if it is exactly one Zstandard frame with no dictionary, and otherwise 0.
i64 measure_zstd_frame(const MeasureCall* call, i64 row) {
  enum { SINGLE_SEGMENT = 0x20, RESERVED = 8, HAS_CHECKSUM = 4, DICTIONARY = 3, RUN_BLOCK = 1, BLOCK_HEADER = 3 };
  const u8* frame = call->chunks[row];
  const i64 nbytes = call->sizes[row];
  if (nbytes < 5 || little_endian(frame, 4) != 0xFD2FB528 || frame[4] & (RESERVED | DICTIONARY)) return 0;
  const int flags = frame[4], size_at = flags & SINGLE_SEGMENT ? 5 : 6;
  const int size_nbytes = flags >> 6 ? 1 << (flags >> 6) : (flags & SINGLE_SEGMENT) != 0;
  i64 end = size_at + size_nbytes;
  for (u32 block = 0; !(block & 1); end += BLOCK_HEADER + ((block >> 1 & 3) == RUN_BLOCK ? 1 : block >> 3)) {
    if (end + BLOCK_HEADER > nbytes) return 0;
    block = little_endian(frame + end, BLOCK_HEADER);
  }
  if (end + (flags & HAS_CHECKSUM) != nbytes) return 0;
  return little_endian(frame + size_at, size_nbytes) + (size_nbytes == 2 ? 256 : 0);
}
