// Chooses how a tile's latents are predicted, and works out their residuals.
#pragma once
#include "items.h"
#include "fields.h"

typedef struct {
  _Alignas(64) u64 residuals[ROW_LENGTH];
  int widths[GROUPS];
  u64 base;
  bool has_base;
} Prediction;

typedef struct {
  _Alignas(64) u64 latents[ROW_LENGTH];
  u8 is_exception[ROW_LENGTH];
  Prediction predictions[PREDICTORS];
  u64 last, before_last;  // of the tile before
  int count, predictor, shift;
  bool has_exceptions;
} Tile;

INLINE int live_groups(const Tile* tile) { return (tile->count + GROUP_LENGTH - 1u) / GROUP_LENGTH; }

// Returns the residual for a difference of `bits` bits: signed, shifted, and with its sign moved to the lowest bit.
INLINE u64 zigzag(u64 difference, int bits, int shift) {
  const u64 at_top = difference << (64 - bits), sign = -(at_top >> 63);
  return (at_top ^ sign) >> (64 - bits + shift) << 1 | at_top >> 63;
}

// Returns a bit for each latent of the group. A product gathers the low bits of eight bytes in its top byte.
INLINE u32 exception_mask(const Tile* tile, int group) {
  const u8* flags = tile->is_exception + GROUP_LENGTH * group;
  const u64 gatherer = 0x0102040810204080;
  return load(flags, 8) * gatherer >> 56 | load(flags + 8, 8) * gatherer >> 56 << 8;
}

// Exceptions, and the rest of the last group, take a neighbour's latent so that they cost no width.
static void fill_gaps(Tile* tile) {
  const int count = tile->count, length = GROUP_LENGTH * live_groups(tile);
  memset(tile->is_exception + count, false, length - count);
  tile->has_exceptions = memchr(tile->is_exception, true, count);
  if (tile->has_exceptions) {
    const u8* first = memchr(tile->is_exception, false, count);
    if (tile->is_exception[0]) tile->latents[0] = first ? tile->latents[first - tile->is_exception] : tile->last;
    for (int group = 0; group < live_groups(tile); group++)
      for (u32 mask = exception_mask(tile, group); mask; mask &= mask - 1) {
        const int i = GROUP_LENGTH * group + trailing_zeros(mask);
        if (i) tile->latents[i] = tile->latents[i - 1];
      }
  }
  for (int i = count; i < length; i++) tile->latents[i] = tile->latents[count - 1];
}

// The first two residuals follow on from the tile before, unless a base is cheaper or the shift needs one.
static void start_differences(Tile* tile, Item item, int predictor, u64 first, u64 second) {
  Prediction* prediction = &tile->predictions[predictor];
  u64 *residuals = prediction->residuals, others = 0;
  for (int i = 2; i < GROUP_LENGTH; i++) others |= residuals[i];
  residuals[0] = zigzag(first, item.bits, tile->shift);
  residuals[1] = zigzag(second, item.bits, tile->shift);
  const u64 based = zigzag(tile->latents[1] - tile->latents[0], item.bits, tile->shift);
  const int saved_nbytes = 2 * (bit_length(others | residuals[0] | residuals[1]) - bit_length(others | based));
  prediction->base = tile->latents[0];
  prediction->has_base = saved_nbytes > item.nbytes || trailing_zeros(first | second) < tile->shift;
  if (prediction->has_base) residuals[0] = 0, residuals[1] = based;
}

static void find_residuals(Tile* tile, Item item) {
  const int length = GROUP_LENGTH * live_groups(tile);
  const u64* latents = tile->latents;
  Prediction* predictions = tile->predictions;
  u64 differing = 0;
  i64 lowest = 0;  // in the top bits, where it needs no sign extension
  for (int i = 0; i < length; i++) {
    differing |= latents[i] - latents[0];
    lowest = smaller(lowest, (latents[i] - latents[0]) << (64 - item.bits));
  }
  const int shift = tile->shift = differing & item.mask ? trailing_zeros(differing) : 0;
  const u64 base = predictions[FRAME_OF_REFERENCE].base = latents[0] + (lowest >> (64 - item.bits));
  predictions[FRAME_OF_REFERENCE].has_base = (base - tile->last) & item.mask;
  for (int i = 0; i < length; i++)
    predictions[FRAME_OF_REFERENCE].residuals[i] = ((latents[i] - base) & item.mask) >> shift;
  for (int i = 2; i < length; i++) {
    const u64 delta = latents[i] - latents[i - 1];
    predictions[DELTA].residuals[i] = zigzag(delta, item.bits, shift);
    predictions[DELTA_OF_DELTAS].residuals[i] = zigzag(delta - (latents[i - 1] - latents[i - 2]), item.bits, shift);
  }
  const u64 first = latents[0] - tile->last, second = latents[1] - latents[0], slope = tile->last - tile->before_last;
  start_differences(tile, item, DELTA, first, second);
  start_differences(tile, item, DELTA_OF_DELTAS, first - slope, second - first);
}

// Returns the size of the fields.
static int find_widths(Prediction* prediction, int groups) {
  int nbytes = 0;
  for (int group = 0; group < groups; group++) {
    const Quad* quads = (const Quad*)(prediction->residuals + GROUP_LENGTH * group);
    const Quad merged = quads[0] | quads[1] | quads[2] | quads[3];
    prediction->widths[group] = bit_length(merged[0] | merged[1] | merged[2] | merged[3]);
    nbytes += 2 * prediction->widths[group];
  }
  return nbytes;
}

// Returns the size of the tile's base and fields.
static int plan_tile(Tile* tile, Item item) {
  fill_gaps(tile);
  find_residuals(tile, item);
  int best_nbytes = INT32_MAX;
  for (int predictor = 0; predictor < PREDICTORS; predictor++) {
    Prediction* prediction = &tile->predictions[predictor];
    const int nbytes = find_widths(prediction, live_groups(tile)) + item.nbytes * prediction->has_base;
    if (nbytes < best_nbytes) tile->predictor = predictor, best_nbytes = nbytes;
  }
  return best_nbytes;
}
