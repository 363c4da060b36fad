// Chooses a tile's predictor from samples. It uses integers alone, so every back end chooses alike.
#pragma once
#include "levels.h"

enum {
  GRID_TRIED = GRID_SMOOTH + 1,  // how many smoothnesses are sampled
  GRID_AXIS_SETS = 1 << GRID_AXES,
  GRID_MOST_FINENESS = 9,
  GRID_MEDIAN_SAMPLES = 32
};

// The items of a tile.
typedef struct {
  const u8* data;
  bool is_wide, is_big_endian;
} GridItems;

// Each back end defines it.
GRID_FUNCTION u64 grid_load_item(GridItems items, u32 index);

// Sums over samples, for interpolating along one axis at one spacing. Only ordinary values count.
typedef struct {
  u32 tried, samples, zeros;  // those that were tried include special values
  u32 errors[GRID_TRIED];     // logarithms
  u32 costs[GRID_TRIED];
} GridTrial;

// Sums over samples, for the differences along each set of axes.
typedef struct {
  u32 costs[GRID_AXIS_SETS], kind_tokens[GRID_AXIS_SETS];
  u32 slopes;  // how many neighbours differ from their point, but round to the same step
} GridLorenzoTrial;

// Each sample costs a few loads from all over the tile, so the small passes get fewer.
GRID_FUNCTION u32 grid_pass_samples(u32 count, u32 depth) {
  return grid_clamp(count / 128, 64, 512 >> grid_min(depth, 3));
}
GRID_FUNCTION u32 grid_lorenzo_samples(u32 count) { return grid_clamp(count / 32, 256, 1024); }

GRID_FUNCTION u32 grid_scramble(u32 number) {
  number = (number + 1) * 0x9E3779B1, number = (number ^ number >> 15) * 0x85EBCA6B;
  return number ^ number >> 13;
}

GRID_FUNCTION u32 grid_sampled_cell(u32 sample, u32 count) { return (u64)grid_scramble(sample) * count >> 32; }

// In sixteenths, for a number from 1 to 2^28.
GRID_FUNCTION u32 grid_log2(u32 value) {
  const u32 whole = grid_bit_length(value) - 1;
  return 16 * whole + (value << (31 - whole) >> 27 & 15);
}

// Roughly the bits of a code, in sixteenths.
GRID_FUNCTION u32 grid_cost_of(i32 code) { return code ? 16 + grid_log2(grid_magnitude(code)) : 0; }

// Trials are numbered by axis, and then from the finest spacing to the coarsest.
GRID_FUNCTION u32 grid_first_trial_of(const GridHeader* header, u32 axis) {
  u32 first = 0;
  for (u32 before = 0; before < axis; before++) first += grid_passes_along(header->lengths[before]);
  return first;
}

// Adds one point to a trial. Its neighbours get noise like that of their rounding, which a smooth pass hands on more
// strongly. The first sample is the last point of its line, since a rough pass may be far off there alone.
GRID_FUNCTION void grid_sample_pass(const GridHeader* header, GridItems items, u32 axis, u32 depth, u32 sample,
                                    GridTrial* trial) {
  const GridLeveller leveller = grid_leveller_of(header);
  const u32 length = header->lengths[axis], stride = header->strides[axis], all = ((length - 1) >> depth) + 1;
  const u32 near = grid_sampled_cell(sample, header->count), along = near / stride % length;
  const u32 place = grid_min(sample ? along >> (depth + 1) : all, all / 2 - 1);
  const u32 at = near + (((2 * place + 1) << depth) - along) * stride;

  const u32 own = grid_cell_of(header, leveller, grid_load_item(items, at), items.is_wide);
  const u32 inside = grid_neighbours_at(place, all - all / 2), noises = grid_scramble(~sample);
  u32 cells[4];
  GRID_UNROLL
  for (u32 which = 0; which < 4; which++) {
    const u64 bits = grid_load_item(items, at + grid_distance_to(which, inside, stride << depth));
    const i32 noise = (signed char)(noises >> 8 * which) * (i32)header->step / 1024;
    const u32 cell = grid_cell_of(header, leveller, bits, items.is_wide);
    cells[which] = grid_correct(cell >> GRID_KIND_BITS, noise, cell & GRID_MAX_SPECIALS, 1, header->top);
  }
  const u32 usable = grid_usable(inside, cells, 0);
  trial->tried++;
  if (own & GRID_MAX_SPECIALS) return;
  const GridQuantiser quantiser = grid_quantiser(header->step);
  trial->samples++;
  GRID_UNROLL
  for (u32 smoothness = 0; smoothness < GRID_TRIED; smoothness++) {
    const i32 error = (own >> GRID_KIND_BITS) - grid_predict(grid_weights(usable, smoothness), cells, header->top);
    trial->errors[smoothness] += grid_log2(grid_magnitude(error) + 1 + header->step / 2);
    trial->costs[smoothness] += grid_cost_of(grid_quantise(quantiser, error));
    if (smoothness == GRID_SMOOTH) trial->zeros += !grid_quantise(quantiser, error);
  }
}

// Takes every `stride`-th sample of a trial, from `first` on.
GRID_FUNCTION void grid_try_pass(const GridHeader* header, GridItems items, u32 number, u32 first, u32 stride,
                                 GridTrial* trial) {
  u32 axis = 0, depth = number;
  while (depth >= grid_passes_along(header->lengths[axis])) depth -= grid_passes_along(header->lengths[axis++]);
  for (u32 sample = first; sample < grid_pass_samples(header->count, depth); sample += stride)
    grid_sample_pass(header, items, axis, depth, sample, trial);
}

// The steps of one of some cells, or 0 if it is above their median. The greatest of these is Lorenzo's anchor, with
// which noise, and spikes on a plain, need no differences at all.
GRID_FUNCTION u32 grid_steps_up_to_median(const GridHeader* header, const u32* cells, u32 which) {
  u32 ordinary = 0, lower = 0;
  for (u32 i = 0; i < GRID_MEDIAN_SAMPLES; i++)
    if (!(cells[i] & GRID_MAX_SPECIALS)) ordinary++, lower += cells[i] < cells[which];
  return lower <= ordinary / 2 ? grid_quantise(grid_quantiser(header->step), cells[which] >> GRID_KIND_BITS) : 0;
}

// The differences along all sets of axes come from the same corners, one axis after another.
GRID_FUNCTION void grid_sample_lorenzo(const GridHeader* header, GridItems items, u32 sample, GridLorenzoTrial* trial) {
  const GridLeveller leveller = grid_leveller_of(header);
  const GridQuantiser quantiser = grid_quantiser(header->step);
  const u32 at = grid_sampled_cell(sample, header->count), field = grid_kind_field(header);
  u32 inside = 0;
  const u64 own_bits = grid_load_item(items, at);
  i32 steps[GRID_AXIS_SETS], kinds[GRID_AXIS_SETS];
  for (u32 axis = 0; axis < GRID_AXES; axis++)
    inside |= (at / header->strides[axis] % header->lengths[axis] != 0) << axis;
  GRID_UNROLL
  for (u32 set = 0; set < GRID_AXIS_SETS; set++) {
    u32 corner = at, cell = 0;
    GRID_UNROLL
    for (u32 axis = 0; axis < GRID_AXES; axis++) corner -= set >> axis & 1 ? header->strides[axis] : 0;
    u64 bits = own_bits;
    if (!(set & ~inside)) {
      bits = grid_load_item(items, corner);
      cell = grid_in_steps(quantiser, header->anchor, grid_cell_of(header, leveller, bits, items.is_wide));
    }
    steps[set] = (i32)cell >> GRID_KIND_BITS, kinds[set] = cell & GRID_MAX_SPECIALS;
    trial->slopes += bits != own_bits && steps[set] == steps[0] && kinds[set] == kinds[0];
  }
  GRID_UNROLL
  for (u32 bit = 1; bit < GRID_AXIS_SETS; bit *= 2) {
    GRID_UNROLL
    for (u32 set = 0; set < GRID_AXIS_SETS; set++)
      if (set & bit) steps[set] = steps[set - bit] - steps[set], kinds[set] = kinds[set - bit] - kinds[set];
  }
  GRID_UNROLL
  for (u32 set = 0; set < GRID_AXIS_SETS; set++)
    trial->costs[set] += grid_cost_of(steps[set]), trial->kind_tokens[set] += (kinds[set] & field) != 0;
}

// The set of axes with the least sum. Where samples cannot tell, wide areas get all axes, and what they miss the last.
GRID_FUNCTION u32 grid_best_axes(const u32* sums) {
  u32 best = sums[0] ? GRID_AXIS_SETS - 1 : GRID_AXIS_SETS / 2;
  for (u32 set = 0; set < GRID_AXIS_SETS; set++) best = sums[set] < sums[best] ? set : best;
  return best;
}

// A smooth pass wins if its errors are smaller, or if it alone needs no codes, as at the end of a ramp.
GRID_FUNCTION u32 grid_is_smooth(const GridTrial* trial) {
  return trial->errors[GRID_SMOOTH] <= trial->errors[GRID_ROUGH] ||
         (!trial->costs[GRID_SMOOTH] && trial->costs[GRID_ROUGH]);
}

// In 256ths.
GRID_FUNCTION u32 grid_mean(u32 sum, const GridTrial* trial) { return trial->samples ? 256 * sum / trial->samples : 0; }

// Orders the passes, and returns the likely cost of interpolating. The last pass has half of all points, so it goes
// along the axis that is predicted best, and so on backwards.
//
// Where later passes code nothing, their points inherit the errors of earlier ones. Those get finer steps.
GRID_FUNCTION u64 grid_plan_passes(GridHeader* header, const GridTrial* trials) {
  u32 depths[GRID_AXES] = {0, 0, 0, 0}, points = header->count, quiet = 0;
  u64 cost = 0;
  for (u32 number = header->pass_count; number--;) {
    u32 best_axis = 0, least = ~0u;
    for (u32 axis = 0; axis < GRID_AXES; axis++) {
      if (depths[axis] == grid_passes_along(header->lengths[axis])) continue;
      const GridTrial* trial = trials + grid_first_trial_of(header, axis) + depths[axis];
      const u32 error = grid_mean(trial->errors[grid_is_smooth(trial)], trial);
      if (error <= least) least = error, best_axis = axis;
    }
    const GridTrial* trial = trials + grid_first_trial_of(header, best_axis) + depths[best_axis];
    const u32 smoothness = grid_is_smooth(trial), all = ((header->lengths[best_axis] - 1) >> depths[best_axis]++) + 1;
    const u32 fineness = grid_clamp(((i32)quiet - 256) / 170, 0, GRID_MOST_FINENESS);
    const bool saves_half_a_bit = trial->errors[GRID_SMOOTH] + 8 * trial->samples < trial->errors[GRID_ROUGH];
    header->pass_bytes[number] = grid_pass_byte(best_axis, smoothness + saves_half_a_bit, fineness);
    const u32 own_points = points / all * (all / 2), zeros = grid_mean(trial->zeros, trial);
    cost += (u64)own_points * (256 * trial->costs[smoothness] / trial->tried);
    points -= own_points, quiet += zeros;
  }
  return cost / header->count + 256 * 16 * 8 * header->pass_count / header->count;
}

GRID_FUNCTION void grid_plan(GridHeader* header, const GridTrial* trials, const GridLorenzoTrial* lorenzo,
                             u32 first_cell) {
  const u32 samples = grid_lorenzo_samples(header->count);
  const u32 axes = grid_best_axes(lorenzo->costs);
  const u64 cost = grid_plan_passes(header, trials);
  // Where nearly all codes are zero, the samples say little. Interpolation is then far ahead on slopes, but not on
  // plateaus, since every pass pays again for their edges.
  const u32 head_start = lorenzo->slopes ? 256 : 0;
  header->interpolates = header->top && cost + cost / 32 <= 256 * (u64)lorenzo->costs[axes] / samples + head_start;
  header->lorenzo_axes = header->interpolates ? 0 : axes;
  header->kind_axes = header->special_count ? grid_best_axes(lorenzo->kind_tokens) : 0;
  if (header->interpolates)
    header->anchor = first_cell & GRID_MAX_SPECIALS ? header->top / 2 : first_cell >> GRID_KIND_BITS;
}
