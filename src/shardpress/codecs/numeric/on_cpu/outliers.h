// Makes exceptions of the few latents that would widen their groups.
#pragma once
#include "floats.h"
#include "tile_plan.h"

typedef struct {
  u8 of_latents[ROW_LENGTH];  // in bits, from the median
  int groups_at[65];          // how many groups have that as their greatest
  int greatest;
} Distances;

static u64 median_of_a_few(const Tile* tile, Item item) {
  enum { FEW = 9 };
  const int stride = (tile->count - 1) / (FEW - 1);
  i64 few[FEW], median = 0;
  for (int i = 0; i < FEW; i++) few[i] = as_signed(tile->latents[i * stride], item.bits);
  for (int i = 0, best_rank = -1; i < FEW; i++) {
    int rank = 0;
    for (int j = 0; j < FEW; j++) rank += few[j] < few[i];
    if (rank > best_rank && rank <= FEW / 2) median = few[i], best_rank = rank;
  }
  return median;
}

// Like `bit_length`, but any CPU can do it in vectors: it is the exponent of a float that is a half more.
INLINE u64 bit_length_by_floats(u64 value) {
  const u64 high = value >> 32;
  const double plus_half = float64_of(bits_of_float64(0x1p52) | (high ? high : value)) - (0x1p52 - 0.5);
  return (bits_of_float64(plus_half) >> 52) - 1022 + (high ? 32 : 0);
}

static void measure_distances(const Tile* tile, Item item, Distances* restrict distances) {
  const u64 median = median_of_a_few(tile, item);
  const int length = GROUP_LENGTH * live_groups(tile);
  _Alignas(64) u64 lengths[ROW_LENGTH];
  for (int i = 0; i < length; i++) lengths[i] = bit_length_by_floats(zigzag(tile->latents[i] - median, item.bits, 0));
  store_numbers(distances->of_latents, length, 1, lengths);
  for (const u8* group = distances->of_latents; group < distances->of_latents + length; group += GROUP_LENGTH) {
    u8 most = 0;  // GCC finds it in one vector only if the loop stays a loop
    _Pragma("GCC unroll 1") for (int j = 0; j < GROUP_LENGTH; j++) most = group[j] > most ? group[j] : most;
    distances->groups_at[most]++;
    distances->greatest = larger(distances->greatest, most);
  }
}

static bool are_farthest_equal(const Tile* tile, Item item, const Distances* distances) {
  u64 ones = 0, zeros = 0;
  for (int i = 0; i < tile->count; i++) {
    const u64 selector = -(u64)(distances->of_latents[i] == distances->greatest);
    ones |= tile->latents[i] & selector;
    zeros |= ~tile->latents[i] & selector;
  }
  return !(ones & zeros & item.mask);
}

// Finds the distance past which latents are best made exceptions. Returns what they cost, or 0 if none would pay.
static int choose_limit(const Tile* tile, Item item, const Distances* distances, u8* limit) {
  bool are_equal = !tile->has_exceptions && are_farthest_equal(tile, item, distances);
  int best_gain = 0, best_cost = 0, saved = 0, groups = 0, marked = 0;
  for (u8 width = distances->greatest; width > tile->shift; width--) {
    u16 found = 0;
    for (int i = 0; i < tile->count; i++) found += distances->of_latents[i] == width;
    are_equal &= width == distances->greatest || !found;
    marked += found;
    if (marked > tile->count / 2) break;
    groups += distances->groups_at[width];
    saved += 2 * groups;
    const int cost = 4 + 2 * groups + item.nbytes * (are_equal ? 1 : marked);
    if (saved - cost > best_gain) *limit = width - 1, best_gain = saved - cost, best_cost = cost;
  }
  return best_cost;
}

// Plans a tile again without its outliers, and keeps that plan if it beats the present one, of `nbytes` bytes.
static void try_without_outliers(Tile* tile, Item item, int nbytes) {
  Distances distances = {};
  measure_distances(tile, item, &distances);
  u8 limit = 0, was_exception[ROW_LENGTH];
  const int cost = choose_limit(tile, item, &distances, &limit), count = tile->count;
  if (!cost) return;
  u64 latents[ROW_LENGTH];
  memcpy(latents, tile->latents, sizeof latents);
  memcpy(was_exception, tile->is_exception, ROW_LENGTH);
  for (int i = 0; i < count; i++) tile->is_exception[i] |= distances.of_latents[i] > limit;
  if (plan_tile(tile, item) + cost < nbytes) return;
  memcpy(tile->latents, latents, sizeof latents);
  memcpy(tile->is_exception, was_exception, ROW_LENGTH);
  plan_tile(tile, item);
}
