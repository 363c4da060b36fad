// Values that lie evenly, and further apart than the bound, need only a level each: classes, or rounded measurements.
// Samples suggest such a lattice, and then every value is checked against it.
#pragma once
#include "plan.h"

enum { GRID_GAP_SAMPLES = 384 };

GRID_FUNCTION double grid_narrower(double gap, double difference) {
  const double own = difference < 0 ? -difference : difference;
  return own > 0 && own < gap ? own : gap;
}

// The least distance but 0 from a sampled value to the next one, and to the ends of the range.
GRID_FUNCTION double grid_sample_gap(const GridHeader* header, const GridLoss* loss, GridItems items, u32 sample) {
  const u32 at = grid_sampled_cell(sample, header->count);
  const u64 bits = grid_load_item(items, at), next = grid_load_item(items, grid_min(at + 1, header->count - 1));
  const double value = grid_value_of(bits, items.is_wide), range = header->ceiling - header->base;
  if (grid_is_special(loss, bits, items.is_wide)) return range;
  const double gap = grid_narrower(grid_narrower(range, value - header->base), header->ceiling - value);
  return grid_is_special(loss, next, items.is_wide) ? gap
                                                    : grid_narrower(gap, grid_value_of(next, items.is_wide) - value);
}

// The `top` of the lattice with that gap, or 0 unless it would save a bit for each code.
GRID_FUNCTION u32 grid_lattice_for(const GridHeader* header, double gap) {
  const double gaps = header->top ? (header->ceiling - header->base) / gap : 0;
  return !header->avoids && gaps <= header->top / header->step / 2 ? (u32)(gaps + 0.5) : 0;
}

// Gives the header the scale of a lattice, or its old one back.
GRID_FUNCTION void grid_set_scale(GridHeader* header, u32 top, u32 step) {
  header->top = top, header->step = step;
  grid_complete_scale(header);
}

// Whether an item keeps the bound as its own level. With a step of 1, that is the level that it is decoded to.
GRID_FUNCTION bool grid_fits_lattice(const GridHeader* header, const GridLoss* loss, u64 bits, bool is_wide) {
  const u32 cell = grid_cell_of(header, grid_leveller_of(header), bits, is_wide);
  const GridScale scale = {header->base, header->unit, header->ceiling, 0, 1, header->top};
  const double error = grid_value_of(grid_float_of(scale, cell, is_wide), is_wide) - grid_value_of(bits, is_wide);
  return cell & GRID_MAX_SPECIALS || (-loss->bound < error && error < loss->bound);
}
