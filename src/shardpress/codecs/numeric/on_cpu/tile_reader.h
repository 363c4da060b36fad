// Reads tiles of latents, and their exceptions.
#pragma once
#include "fields.h"
#include "items.h"

typedef struct {
  _Alignas(64) u64 values[ROW_LENGTH];  // in turn the fields, the residuals, the latents and the items
  u32 widths[GROUPS];
  u64 last, before_last;
  int predictor, shift, exceptions;
} TileReader;

// Reads a tile up to its exceptions.
static bool read_fields(TileReader* restrict tile, Item item, u32 max_width, int count, Bytes* input) {
  const u8* head = take(input, TILE_HEAD_NBYTES);
  if (!head) return false;
  tile->predictor = head[0] & 3;
  tile->exceptions = head[0] >> EXCEPTIONS_SHIFT & 3;
  tile->shift = head[2];
  if (tile->predictor > DELTA_OF_DELTAS || tile->exceptions > EQUAL_EXCEPTIONS || tile->shift >= item.bits)
    return false;
  const int word_count = head[0] >> WIDTH_WORDS_SHIFT & 7, groups = parts_in(count, GROUP_LENGTH);
  const u8 *base = take(input, head[0] & HAS_BASE ? item.nbytes : 0), *words = take(input, 4 * word_count);
  if (!base || !words) return false;
  if (head[0] & HAS_BASE) tile->last = tile->before_last = load(base, item.nbytes);

  for (int group = 0; group < GROUPS; group++) tile->widths[group] = head[1];
  for (int bit = 0; bit < word_count; bit++) {
    const u32 word = load(words + 4 * bit, 4);
    for (int group = 0; group < GROUPS; group++) tile->widths[group] += (word >> group & 1) << bit;
  }
  u32 nbytes = 0, too_wide = 0;
  for (int group = 0; group < groups; group++) {
    nbytes += 2 * tile->widths[group];
    too_wide |= tile->widths[group] > max_width;
  }
  const u8* packed = take(input, nbytes);
  if (!packed || too_wide) return false;

  u8 padded[8 * ROW_LENGTH + SPILL_NBYTES];
  if (input->size < SPILL_NBYTES) {
    memset(padded + nbytes, 0, SPILL_NBYTES);
    packed = memcpy(padded, packed, nbytes);
  }
  for (int group = 0; group < groups; packed += 2 * tile->widths[group++])
    unpack_group(packed, tile->widths[group], tile->values + GROUP_LENGTH * group);
  return true;
}

static void add_symbols(TileReader* restrict tile, const u8* restrict symbols, int count) {
  for (int first = 0; first < count; first += GROUP_LENGTH) {
    const u64 width = tile->widths[first / GROUP_LENGTH];
    for (int i = first; i < first + GROUP_LENGTH; i += 4)
      *(Quad*)(tile->values + i) += (load(symbols + i, 4) >> (Quad){0, 8, 16, 24} & 255) << width;
  }
}

// Turns residuals into latents. It leaves junk above the latents' own bits.
static void undo_prediction(TileReader* tile, Item item, int count) {
  u64 *values = tile->values, last = tile->last, slope = last - tile->before_last;
  const int shift = tile->shift;
  if (tile->predictor == FRAME_OF_REFERENCE) {
    for (int i = 0; i < count; i++) values[i] = (values[i] << shift) + last;
  } else {
    for (int i = 0; i < count; i++) values[i] = ((values[i] & item.mask) >> 1 ^ -(values[i] & 1)) << shift;
    if (tile->predictor == DELTA)
      _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) values[i] = last += values[i];
    else
      _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) values[i] = last += slope += values[i];
  }
  tile->before_last = values[ROW_LENGTH - 2];  // only a full tile has a successor
  tile->last = values[ROW_LENGTH - 1];
}

// The tile's values must be in the content's byte order by now.
static bool read_exceptions(TileReader* tile, Item item, Bytes* input) {
  if (tile->exceptions == NO_EXCEPTIONS) return true;
  const u8* word = take(input, 4);
  if (!word) return false;
  u32 marked = load(word, 4);
  const u8* masks = take(input, 2 * count_ones(marked));
  if (!masks) return false;
  int count = 0;
  for (int i = 0; i < count_ones(marked); i++) count += count_ones(load(masks + 2 * i, 2));
  const int stride = tile->exceptions == EQUAL_EXCEPTIONS ? 0 : item.nbytes;
  const u8* source = take(input, stride ? count * stride : item.nbytes);
  if (!source) return false;
  for (; marked; marked &= marked - 1, masks += 2)
    for (u32 mask = load(masks, 2); mask; mask &= mask - 1, source += stride)
      tile->values[GROUP_LENGTH * trailing_zeros(marked) + trailing_zeros(mask)] = load(source, item.nbytes);
  return true;
}
