// One chunk of a batch: its bounds, its header, its lead and mode 0. The body is left to the codec.
#pragma once
#include "items.h"

enum { HEADER_NBYTES = 5, MODE_OFFSET = 1, STORED = 0, MAX_CHUNK_NBYTES = 4 << 20 };
// A step returns a size, or one of these: a `Status` of batch.py, negated.
enum { CORRUPT = -1, OUTPUT_TOO_SMALL = -2, TOO_LARGE = -3, OUT_OF_BOUNDS = -4, NOT_SPARSE = -7 };
// A writer returns this in place of a size if its output does not fit.
enum { NO_ROOM = 0 };

typedef struct {
  u8* data;
  u64 nbytes;
  const AnyU64 *offsets, *sizes;
} Ranges;

// Mirrors `NumericCodec._run_on_cpu`.
typedef struct {
  Ranges chunks, slots;
  i64 type_code;
  u8* scratch;          // for encoders: as large as the chunk, and 1 KiB more
  const void* options;  // the codec's `_cpu_options`
} Batch;

typedef struct {
  u8* data;
  i64 size;
} Room;

// Writes the mode and the body, and returns the chunk's size, NO_ROOM to have it stored, or a status to refuse it.
// The content is what follows the lead. `out` starts at the header, and is too short for a body that would not shrink.
typedef i64 BodyEncoder(Item item, Bytes content, Room out, u8* scratch, const void* options);

// Returns whether the body is valid. It is what follows the lead, and `out` is exactly the room for its content.
typedef bool BodyDecoder(Item item, int mode, Bytes body, Room out, const void* options);

static bool find_range(const Ranges* ranges, i64 row, Room* range) {
  const u64 offset = ranges->offsets[row], size = ranges->sizes[row];
  if (offset > ranges->nbytes || size > ranges->nbytes - offset) return false;
  *range = (Room){ranges->data + offset, size};
  return true;
}

static i64 encode_chunk(const Batch* batch, i64 row, BodyEncoder* encode_body) {
  const Item item = item_of(batch->type_code);
  Room chunk, slot;
  if (!find_range(&batch->chunks, row, &chunk) || !find_range(&batch->slots, row, &slot)) return OUT_OF_BOUNDS;
  if (chunk.size > MAX_CHUNK_NBYTES) return TOO_LARGE;
  const i64 stored_size = HEADER_NBYTES + chunk.size;
  if (slot.size < stored_size) return OUTPUT_TOO_SMALL;
  slot.data[0] = batch->type_code;
  store(slot.data + MODE_OFFSET, 4, chunk.size << 8);
  if (chunk.size > item.phase) {
    memcpy(slot.data + HEADER_NBYTES, chunk.data, item.phase);
    const Bytes content = {chunk.data + item.phase, chunk.size - item.phase};
    const i64 size = encode_body(item, content, (Room){slot.data, stored_size - 1}, batch->scratch, batch->options);
    if (size != NO_ROOM) return size;
  }
  slot.data[MODE_OFFSET] = STORED;
  memcpy(slot.data + HEADER_NBYTES, chunk.data, chunk.size);
  return stored_size;
}

static i64 decode_chunk(const Batch* batch, i64 row, BodyDecoder* decode_body) {
  const Item item = item_of(batch->type_code);
  Room chunk, slot;
  if (!find_range(&batch->chunks, row, &chunk) || !find_range(&batch->slots, row, &slot)) return OUT_OF_BOUNDS;
  if (chunk.size > HEADER_NBYTES + MAX_CHUNK_NBYTES) return TOO_LARGE;
  Bytes input = {chunk.data, chunk.size};
  const u8* header = take(&input, HEADER_NBYTES);
  if (!header || header[0] != batch->type_code) return CORRUPT;
  const i64 mode = header[MODE_OFFSET], size = load(header + MODE_OFFSET, 4) >> 8;
  if (size > smaller(slot.size, MAX_CHUNK_NBYTES)) return CORRUPT;
  if (mode == STORED) {
    if (input.size != size) return CORRUPT;
    memcpy(slot.data, input.data, size);
    return size;
  }
  const u8* lead = take(&input, item.phase);
  if (!lead || size <= item.phase) return CORRUPT;
  memcpy(slot.data, lead, item.phase);
  const Room content = {slot.data + item.phase, size - item.phase};
  return decode_body(item, mode, input, content, batch->options) ? size : CORRUPT;
}
