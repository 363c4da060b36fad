// Steps that take one record through liblz4 or libdeflate. They return its size, or -1 for Python to look closer.
#include "steps.h"

enum { LZ4_HEADER = 4, GZIP_FLAGS_AT = 3, HAS_HEADER_CRC = 2 };
#define LZ4_STORED 0x80000000u

typedef struct {
  Buffers sources;
  Numbers sizes;
  Buffers targets;
  Numbers capacities;
} Records;

typedef struct {
  Records records;
  int (*convert)(const u8* source, u8* target, int size, int capacity);
} Lz4Call;

// A block that does not shrink is stored.
i64 encode_lz4_record(const Lz4Call* call, i64 row) {
  const Records* records = &call->records;
  u8* record = records->targets[row];
  const i64 size = records->sizes[row], room = records->capacities[row] - LZ4_HEADER;
  if (room < size) return -1;
  const i64 encoded = call->convert(records->sources[row], record + LZ4_HEADER, size, room);
  const int is_stored = encoded <= 0 || encoded >= size;
  if (is_stored) memcpy(record + LZ4_HEADER, records->sources[row], size);
  const u32 header = is_stored ? size | LZ4_STORED : encoded;
  for (int at = 0; at < LZ4_HEADER; at++) record[at] = header >> 8 * at;
  return LZ4_HEADER + (header & ~LZ4_STORED);
}

i64 decode_lz4_record(const Lz4Call* call, i64 row) {
  const Records* records = &call->records;
  const u8* record = records->sources[row];
  const i64 size = records->sizes[row] - LZ4_HEADER, room = records->capacities[row];
  u32 header = 0;
  for (int at = 0; size > 0 && at < LZ4_HEADER; at++) header |= (u32)record[at] << 8 * at;
  if (size <= 0 || (header & ~LZ4_STORED) != size) return -1;
  if (header < LZ4_STORED) return call->convert(record + LZ4_HEADER, records->targets[row], size, room);
  if (size > room) return -1;
  memcpy(records->targets[row], record + LZ4_HEADER, size);
  return size;
}

typedef struct {
  Records records;
  void* (*allocate)(void);
  int (*decode)(void* decoder, const u8* source, size_t size, u8* target, size_t room, size_t* taken, size_t* given);
  void (*free)(void* decoder);
} GzipCall;

// The record must be exactly one member. libdeflate would not check the CRC of a header.
i64 decode_gzip_record(const GzipCall* call, i64 row) {
  const Records* records = &call->records;
  const size_t size = records->sizes[row];
  if (size <= GZIP_FLAGS_AT || records->sources[row][GZIP_FLAGS_AT] & HAS_HEADER_CRC) return -1;
  void* decoder = call->allocate();
  if (!decoder) return -1;
  size_t taken, given;
  const int error = call->decode(decoder, records->sources[row], size, records->targets[row], records->capacities[row],
                                 &taken, &given);
  call->free(decoder);
  return error || taken != size ? -1 : (i64)given;
}
