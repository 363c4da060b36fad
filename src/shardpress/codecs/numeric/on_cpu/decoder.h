// Decodes the bodies of `bitpack` and `cascaded`.
#pragma once
#include "chunk.h"
#include "mappings.h"
#include "symbol_reader.h"
#include "tile_reader.h"

static bool read_lengths(TileReader* tile, int count, Bytes* input) {
  const Item item = item_of(UINT32_CODE);
  if (!read_fields(tile, item, item.bits, count, input) || tile->exceptions != NO_EXCEPTIONS) return false;
  undo_prediction(tile, item, count);
  return true;
}

// Without entropy, `symbols` is NULL.
static bool read_values(TileReader* tile, const Mapping* mapping, SymbolReader* symbols, Item item, int count,
                        Bytes* input) {
  if (!read_fields(tile, item, item.bits - (symbols != NULL), count, input)) return false;
  if (symbols) {
    u8 row[ROW_LENGTH];
    if (!read_row(symbols, row)) return false;
    add_symbols(tile, row, count);
  }
  undo_prediction(tile, item, count);
  apply_mapping(mapping, item, tile->values, count);
  put_in_byte_order(tile->values, count, item);
  return read_exceptions(tile, item, input);
}

// Writes the runs from `position` on, and returns where they end, or NO_ROOM.
static i64 repeat_values(const u64* lengths, const u64* values, int count, Item item, Room out, i64 position) {
  const i64 stride_nbytes = sizeof(Quad);
  const u64 spreader = UINT64_MAX / item.mask;
  for (int run = 0; run < count; run++) {
    const i64 end = position + ((i64)(u32)lengths[run] + 1) * item.nbytes;
    if (end > out.size) return NO_ROOM;
    const u64 pattern = (values[run] & item.mask) * spreader;
    // Whole strides spill into the next runs, but spare most runs a loop whose end could not be predicted.
    const Quad stride = {pattern, pattern, pattern, pattern};
    if (end + stride_nbytes <= out.size) do
        memcpy(out.data + position, &stride, stride_nbytes);
      while ((position += stride_nbytes) < end);
    else
      for (; position < end; position += item.nbytes) store(out.data + position, item.nbytes, pattern);
    position = end;
  }
  return position;
}

// A BodyDecoder, for a mode that the codec has checked.
static bool decode_tiles(Item item, int mode, Bytes input, Room out) {
  const i64 count = out.size / item.nbytes, tail_nbytes = out.size % item.nbytes;
  Mapping mapping = {.kind = mode & MAPPING_MASK};
  const u8* tail = take(&input, tail_nbytes);
  if (!count || !tail || !read_parameters(&mapping, item, &input)) return false;
  out.size -= tail_nbytes;
  memcpy(out.data + out.size, tail, tail_nbytes);

  const u8 *run_count = take(&input, mode & RUNS ? 4 : 0), *tiles_size = take(&input, mode & ENTROPY ? 4 : 0);
  if (!run_count || !tiles_size) return false;
  const i64 value_count = mode & RUNS ? (i64)load(run_count, 4) : count;
  if (value_count < 1 || value_count > count) return false;
  SymbolReader reader, *symbols = mode & ENTROPY ? &reader : NULL;
  if (symbols) {
    Bytes stream = input;
    input.size = load(tiles_size, 4);
    if (!take(&stream, input.size) || !open_stream(symbols, &stream, 1) || stream.size) return false;
    if (!open_next_strand(symbols)) return false;
  }

  TileReader values = {}, lengths = {};
  i64 written = 0;
  for (i64 first = 0; first < value_count; first += ROW_LENGTH) {
    const int length = smaller(value_count - first, ROW_LENGTH);
    if (mode & RUNS && !read_lengths(&lengths, length, &input)) return false;
    if (!read_values(&values, &mapping, symbols, item, length, &input)) return false;
    if (mode & RUNS) {
      written = repeat_values(lengths.values, values.values, length, item, out, written);
      if (written == NO_ROOM) return false;
    } else {
      store_numbers(out.data + written, length, item.nbytes, values.values);
      written += length * item.nbytes;
    }
  }
  return !input.size && written == out.size && (!symbols || is_spent(symbols, 0));
}
