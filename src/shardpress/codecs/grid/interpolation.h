// The passes on the CPU. The known points lie densely, and each pass weaves its own between them into another array,
// so that every loop runs over consecutive cells.
#pragma once
#include "levels.h"

// Loops take whole blocks. So each array needs room for one more, and what spills over is written again later.
enum { GRID_BLOCK = 16 };

// Consecutive points of a pass, which have consecutive neighbours.
typedef struct {
  const u32* before;  // the first point's near neighbour
  const u32* own;     // for each point: its code above its kind, or for the encoder its level
  i32* codes;         // for the encoder
  u32* out;
  u32 place, count;
} GridRun;

INLINE u32 settle_point(const GridRun* run, i64 i, i32 predicted, GridQuantiser quantiser, u32 step, u32 top,
                        bool encodes) {
  const u32 kind = run->own[i] & GRID_MAX_SPECIALS;
  i32 code = (i32)run->own[i] >> GRID_KIND_BITS;
  if (encodes) run->codes[i] = code = kind ? 0 : grid_quantise(quantiser, code - predicted);
  return grid_correct(predicted, code, kind, step, top);
}

// For any point. The pass's reach is 1, so a distance is odd, and rounds up to a count of known points from `before`.
INLINE u32 interpolate_point(const GridPass* pass, const GridRun* run, i64 i, u32 place, GridQuantiser quantiser,
                             u32 top, bool encodes) {
  const u32 inside = grid_neighbours_at(place, pass->known), kind = run->own[i] & GRID_MAX_SPECIALS;
  u32 cells[4];
  for (u32 which = 0; which < 4; which++)
    cells[which] = run->before[i + (grid_distance_to(which, inside, 1) + 1) / 2 * (i64)pass->inner];
  const u32 usable = grid_usable(inside, cells, kind);
  const i32 third = grid_distance_to_third(pass, place, usable, kind);
  i32 predicted = grid_predict(grid_weights(usable, pass->smoothness), cells, top);
  if (third)
    predicted = grid_extrapolate(predicted, cells, run->before[i + (third + 1) / 2 * (i64)pass->inner], third < 0, top);
  return settle_point(run, i, predicted, quantiser, pass->step, top, encodes);
}

// Does all points as if they had the neighbours `inside` and no mask, and then again those that do not. A run is either
// a whole line along the pass's axis, whose known points it also copies, or lies across the axis.
INLINE void interpolate_run(const GridHeader* header, const GridPass* pass, GridRun run, GridQuantiser quantiser,
                            bool is_line, bool encodes) {
  const u32 top = header->top, step = pass->step, stride = 1 + is_line;
  const u32 inside = is_line ? GRID_NEIGHBOUR_SETS - 1 : grid_neighbours_at(run.place, pass->known);
  const GridWeights weights = grid_weights(inside, pass->smoothness);
  const u32* near[4];
  for (u32 which = 0; which < 4; which++)
    near[which] = run.before + (grid_distance_to(which, inside, 1) + 1) / 2 * (i64)pass->inner;
  const bool extrapolates = !is_line && grid_distance_to_third(pass, run.place, inside, 0);
  for (i64 first = 0; first < run.count; first += GRID_BLOCK) {
    u32 at_edge[GRID_BLOCK], edges = 0;
#pragma GCC ivdep
#pragma GCC unroll 1
    for (i64 j = 0; j < GRID_BLOCK; j++) {
      const i64 i = first + j;
      const u32 cells[4] = {near[0][i], near[1][i], near[2][i], near[3][i]};
      const u32 cell = settle_point(&run, i, grid_predict(weights, cells, top), quantiser, step, top, encodes);
      if (is_line) run.out[2 * i] = cells[1];
      run.out[stride * i + is_line] = cell;
      edges |= at_edge[j] = cell & GRID_MAX_SPECIALS
                                ? 0
                                : ((cells[0] | cells[1] | cells[2] | cells[3]) & GRID_MAX_SPECIALS) | extrapolates;
    }
    for (i64 i = first; edges && i < smaller(first + GRID_BLOCK, run.count); i++)
      if (at_edge[i - first])
        run.out[stride * i + is_line] =
            interpolate_point(pass, &run, i, is_line ? i : run.place, quantiser, top, encodes);
  }
  for (i64 i = 0; is_line && i < run.count; i = i ? i + 1 : larger(1, pass->known - 2ll))
    run.out[2 * i + 1] = interpolate_point(pass, &run, i, i, quantiser, top, encodes);
}

INLINE void weave_pass(const GridHeader* header, GridPass pass, const u32* known, const u32* own, i32* codes, u32* out,
                       bool encodes) {
  const GridQuantiser quantiser = grid_quantiser(pass.step);
  const u32 inner = pass.inner;
  pass.reach = 1;
  for (u32 at = pass.first; at < pass.end;) {
    if (inner == 1) {
      interpolate_run(header, &pass, (GridRun){known, own + at, codes + at, out, 0, pass.between}, quantiser, true,
                      encodes);
      at += pass.between, known += pass.known, out += pass.between + pass.known;
      if (pass.known > pass.between) out[-1] = known[-1];
      continue;
    }
    for (u32 place = 0; place < pass.known; place++, known += inner) {
      memcpy(out, known, inner * sizeof(u32));
      out += inner;
      if (place == pass.between) continue;
      interpolate_run(header, &pass, (GridRun){known, own + at, codes + at, out, place, inner}, quantiser, false,
                      encodes);
      at += inner, out += inner;
    }
  }
}

// Adds each point's cell to `own`, in the order of the passes.
static void gather_cells(const GridHeader* header, const GridPass* passes, const u32* cells, u32* own) {
  for (const GridPass* pass = passes; pass < passes + header->pass_count; pass++) {
    const i64 length = pass->row_length, stride = pass->jumps[GRID_AXES - 1];
    for (u32 at = pass->first; at < pass->end; at += length) {
      const u32* row = cells + grid_locate(pass, at - pass->first).cell;
      u32* restrict to = own + at;
      if (stride == 1)  // only a constant stride is vectorised
        for (i64 i = 0; i < length; i++) to[i] |= row[i];
      else if (stride == 2)
        for (i64 i = 0; i < length; i++) to[i] |= row[2 * i];
      else
        for (i64 i = 0; i < length; i++) to[i] |= row[i * stride];
    }
  }
}

// The decoder has the codes in `own`, and any kinds in `cells`. The encoder has zeros there, and the cells of the
// originals, and gets `codes`. Both get the final `cells`. Returns false if the passes do not suit the shape.
INLINE bool interpolate(const GridHeader* header, u32* cells, u32* spare, u32* own, i32* codes, bool encodes) {
  GridPass passes[GRID_MAX_PASSES];
  for (u32 number = 0; number < header->pass_count; number++)
    if (!grid_lay_out_pass(header, number, passes + number)) return false;
  if (encodes || header->special_count) gather_cells(header, passes, cells, own);
  u32* const arrays[2] = {cells, spare};
  arrays[header->pass_count % 2][0] =
      header->anchor << GRID_KIND_BITS | (header->special_count ? cells[0] & GRID_MAX_SPECIALS : 0);
  for (u32 number = 0, left = header->pass_count; left; number++, left--)
    weave_pass(header, passes[number], arrays[left % 2], own, codes, arrays[(left - 1) % 2], encodes);
  return true;
}
