// What the two kernels share. A block takes a tile, whose cells lie in global memory.
#pragma once
#include "../numeric/chunk.cuh"
#include "passes.h"

namespace shardpress::grid {

using namespace numeric;

using Team = Block<512>;

// A thread loads all that so many points need before it stores any, so that their loads overlap.
constexpr u32 POINTS = 4;
constexpr u32 ROUND_POINTS = Team::THREADS * POINTS;

// A warp's points are consecutive.
SP_DEVICE u32 own_point(u32 round_start, u32 which) {
  return round_start + (Team::warp() * POINTS + which) * WARP_SIZE + lane_id();
}

SP_DEVICE u64 in_byte_order(u64 bits, bool is_wide, bool is_big_endian) {
  if (!is_big_endian) return bits;
  return is_wide ? u64(reverse_bytes(u32(bits))) << 32 | reverse_bytes(u32(bits >> 32)) : reverse_bytes(u32(bits));
}

template <class Table>
SP_DEVICE void copy_table(Table& to, const Table& from) {
  for (u32 i = Team::thread(); i < sizeof(Table) / sizeof(uint4); i += Team::THREADS)
    reinterpret_cast<uint4*>(&to)[i] = reinterpret_cast<const uint4*>(&from)[i];
}

struct Passes {
  GridPass at[GRID_MAX_PASSES], whole;
  GridWeights weights[2][GRID_NEIGHBOUR_SETS];

  // Returns whether the passes suit the shape. It ends with a barrier.
  SP_DEVICE bool lay_out(const GridHeader& header) {
    const u32 own = Team::thread();
    if (own == WARP_SIZE) grid_lay_out_whole(&header, &whole);
    if (Team::warp() == 2) weights[lane_id() % 2][lane_id() / 2] = grid_weights(lane_id() / 2, lane_id() % 2);
    return !Team::any(header.interpolates && own < header.pass_count && !grid_lay_out_pass(&header, own, at + own));
  }
};

// A point of a pass, with the cells of its neighbours.
struct Neighbourhood {
  u32 at, place;
  u32 cells[4];

  template <class Cells>
  SP_DEVICE static Neighbourhood of(const GridPass& pass, u32 number, Cells all) {
    const GridPoint point = grid_locate(&pass, number);
    Neighbourhood found{point.cell, point.place};
    const u32 inside = grid_neighbours_at(point.place, pass.known);
#pragma unroll
    for (u32 which = 0; which < 4; which++)
      found.cells[which] = all[point.cell + grid_distance_to(which, inside, pass.reach)];
    return found;
  }

  template <class Cells>
  SP_DEVICE i32 predict(const Passes& passes, const GridPass& pass, Cells all, u32 top, bool has_specials,
                        u32 kind) const {
    const u32 inside = grid_neighbours_at(place, pass.known),
              usable = has_specials ? grid_usable(inside, cells, kind) : inside;
    const i32 predicted = grid_predict(passes.weights[pass.smoothness != GRID_ROUGH][usable], cells, top);
    if (usable == GRID_NEIGHBOUR_SETS - 1) return predicted;
    const i32 third = grid_distance_to_third(&pass, place, usable, kind);
    return third ? grid_extrapolate(predicted, cells, all[at + third], third < 0, top) : predicted;
  }
};

}  // namespace shardpress::grid
