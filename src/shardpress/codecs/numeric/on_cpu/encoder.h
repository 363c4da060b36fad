// Encodes the bodies of `bitpack` and `cascaded`, in whichever way the Encoder is set.
#pragma once
#include "latents.h"
#include "outliers.h"
#include "symbol_writer.h"
#include "tile_writer.h"

// It must start as zeros for each chunk, or the bytes would depend on the chunk before.
typedef struct {
  Mapper mapper;
  bool has_runs, seeks_outliers;
  int symbol_bits;  // 0 without entropy
  Tile values, lengths;
  _Alignas(64) u64 items[ROW_LENGTH];  // of the tile of values
} Encoder;

enum { MAX_PAIR_NBYTES = 2 * MAX_TILE_NBYTES };  // a tile of lengths, and one of values

// Finds up to a tile of runs, and returns their number. Run `r` goes from `ends[r]` to `ends[r + 1]`.
INLINE int find_runs(const u8* content, int nbytes, i64 start, i64 stop, u64* restrict items, int* restrict ends) {
  u64 run = 0, previous = load(content + start * nbytes, nbytes);
  ends[0] = start;
  for (i64 i = start; i < stop; i++) {
    const u64 value = load(content + i * nbytes, nbytes);
    run += value != previous;
    if (run == ROW_LENGTH) return ROW_LENGTH;
    items[run] = previous = value;
    ends[run + 1] = i + 1;
  }
  return run + 1;
}

// Returns the first item that is left.
static i64 gather_runs(Encoder* encoder, Item item, const u8* content, i64 start, i64 stop) {
  int ends[ROW_LENGTH + 1];
  const int count = item.nbytes == 1   ? find_runs(content, 1, start, stop, encoder->items, ends)
                    : item.nbytes == 2 ? find_runs(content, 2, start, stop, encoder->items, ends)
                    : item.nbytes == 4 ? find_runs(content, 4, start, stop, encoder->items, ends)
                                       : find_runs(content, 8, start, stop, encoder->items, ends);
  encoder->values.count = encoder->lengths.count = count;
  for (int run = 0; run < count; run++) encoder->lengths.latents[run] = ends[run + 1] - ends[run] - 1;
  put_in_byte_order(encoder->items, count, item);
  return ends[count];
}

// Encodes a tile of the items from `*next` to `stop`, after any tile of lengths, and with any symbols in `row`.
// Returns their size, and moves `*next` to the first item that is left.
static int encode_tile(Encoder* encoder, Item item, const u8* content, i64* next, i64 stop, bool is_trial, u8* target,
                       u8* row) {
  Tile* tile = &encoder->values;
  u8* out = target;
  if (encoder->has_runs) {
    *next = gather_runs(encoder, item, content, *next, stop);
    plan_tile(&encoder->lengths, item_of(UINT32_CODE));
    out = write_tile(&encoder->lengths, item_of(UINT32_CODE), NULL, is_trial, out);
  } else {
    tile->count = smaller(stop - *next, ROW_LENGTH);
    load_items(content + *next * item.nbytes, tile->count, item, encoder->items);
    *next += tile->count;
  }
  find_latents(&encoder->mapper, item, encoder->items, tile);
  const int nbytes = plan_tile(tile, item);
  if (encoder->seeks_outliers) try_without_outliers(tile, item, nbytes);
  if (encoder->symbol_bits) take_symbols(tile, encoder->symbol_bits, row);
  return write_tile(tile, item, encoder->items, is_trial, out) - target;
}

// Returns the chunk's size, or NO_ROOM. With entropy, `symbols` needs a row for each tile.
static i64 write_body(Encoder* encoder, Item item, Bytes content, Room out, u8* symbols) {
  const Mapping* mapping = &encoder->mapper.mapping;
  const bool has_entropy = encoder->symbol_bits;
  const i64 count = content.size / item.nbytes, tail_nbytes = content.size % item.nbytes;
  const i64 tail_at = HEADER_NBYTES + item.phase,
            run_count_at = tail_at + tail_nbytes + parameters_nbytes(mapping, item);
  const i64 tiles_at = run_count_at + 4 * encoder->has_runs + 4 * has_entropy;
  if (tiles_at > out.size) return NO_ROOM;
  out.data[MODE_OFFSET] = mapping->kind | RUNS * encoder->has_runs | ENTROPY * has_entropy;
  memcpy(out.data + tail_at, content.data + count * item.nbytes, tail_nbytes);
  write_parameters(mapping, item, out.data + tail_at + tail_nbytes);

  encoder->values.last = encoder->values.before_last = encoder->lengths.last = encoder->lengths.before_last = 0;
  i64 position = tiles_at, value_count = 0, rows = 0;
  for (i64 next = 0; next < count; rows += has_entropy) {
    u8 spare[MAX_PAIR_NBYTES], *target = position + MAX_PAIR_NBYTES <= out.size ? out.data + position : spare;
    const int nbytes =
        encode_tile(encoder, item, content.data, &next, count, false, target, symbols + rows * ROW_LENGTH);
    if (position + nbytes > out.size) return NO_ROOM;
    if (target == spare) memcpy(out.data + position, spare, nbytes);
    position += nbytes;
    value_count += encoder->values.count;
  }
  if (encoder->has_runs) store(out.data + run_count_at, 4, value_count);
  if (!has_entropy) return position;
  store(out.data + tiles_at - 4, 4, position - tiles_at);
  return write_stream(symbols, rows, 1, NULL, out, position);
}

// The content is cut into parts, and each is taken to be like its first tile.
static double estimate_body(Encoder* encoder, Item item, Bytes content) {
  enum { MIN_PARTS = 3, MAX_PARTS = 16, TILES_PER_PART = 12 };
  const i64 count = content.size / item.nbytes, tiles = parts_in(count, ROW_LENGTH);
  const i64 parts = smaller(smaller(larger(tiles / TILES_PER_PART, MIN_PARTS), MAX_PARTS), tiles);
  double nbytes = parameters_nbytes(&encoder->mapper.mapping, item) + 4 * encoder->has_runs, rows = 0;
  u8 symbols[MAX_PARTS * ROW_LENGTH], spare[MAX_PAIR_NBYTES];
  for (i64 part = 0; part < parts; part++) {
    const i64 start = part * tiles / parts * ROW_LENGTH, stop = smaller((part + 1) * tiles / parts * ROW_LENGTH, count);
    i64 next = start;
    const int tile_nbytes =
        encode_tile(encoder, item, content.data, &next, stop, true, spare, symbols + part * ROW_LENGTH);
    const double weight = (double)(stop - start) / (next - start);
    nbytes += weight * tile_nbytes;
    rows += weight;
  }
  return encoder->symbol_bits ? nbytes + (4 + estimate_stream(symbols, parts, rows)) : nbytes;
}
