// Calls libdeflate for a whole batch, since a call from Python for each chunk would queue for the GIL.
#include "steps.h"

enum { GZIP_FIRST_BYTE = 0x1f, GZIP_FLAGS_AT = 3, HAS_HEADER_CRC = 2 };

typedef struct {
  void* (*allocate)(void);
  int (*decompress)(void* state, const u8* in, size_t size, u8* out, size_t room, size_t* taken, size_t* given);
  void (*release)(void* state);
  Buffers chunks;
  Numbers sizes;
  Buffers slots;
  Numbers capacities;
} InflateCall;

// Returns the decoded size of a chunk that is one valid stream, or else -1. libdeflate would skip a header's CRC.
i64 inflate_only_stream(const InflateCall* call, i64 row) {
  const u8* chunk = call->chunks[row];
  size_t size = call->sizes[row], taken, given;
  if (size <= GZIP_FLAGS_AT || (chunk[0] == GZIP_FIRST_BYTE && chunk[GZIP_FLAGS_AT] & HAS_HEADER_CRC)) return -1;
  void* state = call->allocate();
  if (!state) return -1;
  const int has_failed = call->decompress(state, chunk, size, call->slots[row], call->capacities[row], &taken, &given);
  call->release(state);
  return has_failed || taken < size ? -1 : (i64)given;
}
