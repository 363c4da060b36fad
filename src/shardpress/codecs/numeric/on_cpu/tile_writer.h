// Writes a planned tile.
#pragma once
#include "fields.h"
#include "tile_plan.h"

// The head, a base, 7 words, the fields, the masks, the exceptions, and the spill of a wide store
enum { MAX_TILE_NBYTES = TILE_HEAD_NBYTES + 8 + 28 + 8 * ROW_LENGTH + 4 + 2 * GROUPS + 8 * ROW_LENGTH + SPILL_NBYTES };

// Moves the top bits of each group's residuals to a row of symbols.
static void take_symbols(Tile* tile, int symbol_bits, u8* restrict symbols) {
  Prediction* prediction = &tile->predictions[tile->predictor];
  const int groups = live_groups(tile), length = GROUP_LENGTH * groups;
  u64 tops[ROW_LENGTH];
  for (int group = 0; group < groups; group++) {
    const int width = prediction->widths[group] = larger(prediction->widths[group] - symbol_bits, 0);
    for (int i = GROUP_LENGTH * group; i < GROUP_LENGTH * (group + 1); i += 4) {
      *(Quad*)(tops + i) = *(Quad*)(prediction->residuals + i) >> width;
      *(Quad*)(prediction->residuals + i) &= low_bits(width);
    }
  }
  store_numbers(symbols, length, 1, tops);
  memset(symbols + length, 0, ROW_LENGTH - length);
}

static int kind_of_exceptions(const Tile* tile, const u64* items) {
  if (!tile->has_exceptions) return NO_EXCEPTIONS;
  u64 ones = 0, zeros = 0;
  for (int i = 0; i < tile->count; i++) {
    const u64 selector = -(u64)tile->is_exception[i];
    ones |= items[i] & selector;
    zeros |= ~items[i] & selector;
  }
  return ones & zeros ? LISTED_EXCEPTIONS : EQUAL_EXCEPTIONS;
}

static u8* write_exceptions(const Tile* tile, Item item, const u64* items, int kind, u8* start) {
  u8* out = start + 4;
  u32 marked = 0;
  for (int group = 0; group < live_groups(tile); group++) {
    const u32 mask = exception_mask(tile, group);
    store(out, 2, mask);
    marked |= (u32)(mask != 0) << group;
    out += 2 * (mask != 0);
  }
  store(start, 4, marked);
  for (; marked; marked &= marked - 1) {
    const int group = trailing_zeros(marked);
    for (u32 mask = exception_mask(tile, group); mask; mask &= mask - 1) {
      out = append(out, item.nbytes, in_byte_order(items[GROUP_LENGTH * group + trailing_zeros(mask)], item));
      if (kind == EQUAL_EXCEPTIONS) return out;
    }
  }
  return out;
}

// Returns where the tile ends. It needs room for the largest tile. A trial leaves the fields unwritten.
static u8* write_tile(Tile* tile, Item item, const u64* items, bool is_trial, u8* restrict out) {
  const Prediction* prediction = &tile->predictions[tile->predictor];
  const int *widths = prediction->widths, groups = live_groups(tile), exceptions = kind_of_exceptions(tile, items);
  int least = 64, most = 0;
  for (int group = 0; group < groups; group++) {
    least = widths[group] < least ? widths[group] : least;
    most = widths[group] > most ? widths[group] : most;
  }
  const int word_count = bit_length(most - least);
  *out++ = tile->predictor | word_count << WIDTH_WORDS_SHIFT | exceptions << EXCEPTIONS_SHIFT |
           HAS_BASE * prediction->has_base;
  *out++ = least;
  *out++ = tile->shift;
  if (prediction->has_base) out = append(out, item.nbytes, prediction->base);
  for (int bit = 0; bit < word_count; bit++) {
    u32 word = 0;
    for (int group = 0; group < groups; group++) word |= ((u32)(widths[group] - least) >> bit & 1) << group;
    out = append(out, 4, word);
  }
  for (int group = 0; group < groups; out += 2 * widths[group++])
    if (widths[group] && !is_trial) pack_group(prediction->residuals + GROUP_LENGTH * group, widths[group], out);
  tile->before_last = tile->latents[ROW_LENGTH - 2];
  tile->last = tile->latents[ROW_LENGTH - 1];
  return exceptions == NO_EXCEPTIONS ? out : write_exceptions(tile, item, items, exceptions, out);
}
