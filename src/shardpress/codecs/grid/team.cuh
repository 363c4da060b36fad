// What the two kernels share. A block takes a tile, whose cells lie in global memory.
//
// The tiles of all blocks are far more than the L2 cache holds. So the steps on a tile go in stages, each of which
// finds in the cache what the one before left. Each step is a function of its own, so that it has all the registers.
#pragma once
#include "../numeric/chunk.cuh"
#include "passes.h"

namespace shardpress::grid {

using namespace numeric;

using Team = Block<384>;
constexpr u32 WARPS_PER_SM = 24;

// A thread loads all that so many points need before it stores any, so that their loads overlap.
constexpr u32 POINTS = 4;
constexpr u32 ROUND_POINTS = Team::THREADS * POINTS;
constexpr u32 STAGE_ROUNDS = 8, STAGE_CELLS = STAGE_ROUNDS * ROUND_POINTS;
constexpr u32 LEVEL_FIELD = ~0u << GRID_KIND_BITS;

struct Tile {
  GridHeader header;
  GridPass passes[GRID_MAX_PASSES], whole;
  GridWeights weights[2][GRID_NEIGHBOUR_SETS];
  bool is_big_endian;
};

__shared__ Tile tile;

// Returns whether the header's passes suit its shape. It ends with a barrier.
SP_DEVICE bool lay_out_passes() {
  const u32 own = Team::thread();
  if (own == WARP_SIZE) grid_lay_out_whole(&tile.header, &tile.whole);
  if (Team::warp() == 2) tile.weights[lane_id() % 2][lane_id() / 2] = grid_weights(lane_id() / 2, lane_id() % 2);
  const bool has_pass = tile.header.interpolates && own < tile.header.pass_count;
  return !Team::any(has_pass && !grid_lay_out_pass(&tile.header, own, tile.passes + own));
}

template <class Table>
SP_DEVICE void copy_table(Table& to, const Table& from) {
  for (u32 i = Team::thread(); i < sizeof(Table) / sizeof(uint4); i += Team::THREADS)
    reinterpret_cast<uint4*>(&to)[i] = reinterpret_cast<const uint4*>(&from)[i];
}

// A warp's points are consecutive.
SP_DEVICE u32 own_point(u32 round_start, u32 which) {
  return round_start + (Team::warp() * POINTS + which) * WARP_SIZE + lane_id();
}

SP_DEVICE u64 in_byte_order(u64 bits, bool is_wide, bool is_big_endian) {
  if (!is_big_endian) return bits;
  return is_wide ? reverse_bytes(bits) : reverse_bytes(u32(bits));
}

// Prefetches the stage of items from `first` on, as far as the tile goes.
SP_DEVICE void prefetch_stage(const u8* items, u32 item_nbytes, u32 first) {
  constexpr u32 FETCHED_NBYTES = 64;
  const u32 end = min(first + STAGE_CELLS, tile.header.count) * item_nbytes;
  for (u32 at = first * item_nbytes + Team::thread() * FETCHED_NBYTES; at < end; at += Team::THREADS * FETCHED_NBYTES)
    prefetch(items + at);
}

// A cell is the first four bytes of the room for its item.
template <class OwnItem, bool IS_ALIGNED = true>
struct Cells {
  using Item = OwnItem;
  static constexpr bool IS_WIDE = sizeof(Item) == sizeof(u64);

  u8* data;

  SP_DEVICE Cells in_global_memory() const { return {settled(data)}; }
  SP_DEVICE u8* address(u32 index) const { return data + u64(index) * sizeof(Item); }

  SP_DEVICE u32 operator[](u32 index) const {
    return IS_ALIGNED ? *reinterpret_cast<const u32*>(address(index)) : u32(load_number(address(index), sizeof(u32)));
  }

  template <class Number>
  SP_DEVICE void store(u32 index, Number number) const {
    if (IS_ALIGNED)
      *reinterpret_cast<Number*>(address(index)) = number;
    else
      store_number(address(index), number, sizeof(Number));
  }

  // The atomic needs no answer, so the thread does not wait for the cell.
  SP_DEVICE void add_bits(u32 index, u32 bits) const {
    if (IS_ALIGNED)
      atomicOr(reinterpret_cast<u32*>(address(index)), bits);
    else
      store(index, (*this)[index] | bits);
  }
};

// Turns the cells from `begin` to `end` into their items.
template <class Cells>
SP_OUTLINED void finish(Cells cells, u32 begin, u32 end) {
  constexpr u32 LOADS = 16;
  cells = cells.in_global_memory();
  const GridHeader& header = tile.header;
  const GridScale scale = grid_scale_of(&header);
  const bool is_plain = !header.special_count && !header.avoids && !tile.is_big_endian;
  for (u32 first = begin + Team::thread(); first < end; first += LOADS * Team::THREADS) {
    u32 found[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) found[i] = first + i * Team::THREADS < end ? cells[first + i * Team::THREADS] : 0;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      u64 bits = grid_float_of(scale, found[i], Cells::IS_WIDE);
      if (!is_plain)
        bits = in_byte_order(grid_item_of(&header, found[i], bits, Cells::IS_WIDE), Cells::IS_WIDE, tile.is_big_endian);
      if (first + i * Team::THREADS < end) cells.store(first + i * Team::THREADS, typename Cells::Item(bits));
    }
  }
}

// Calls work(first, end) for stages of `stage` cells, and finishes those that are `lag` behind the next stage.
template <class Cells, class Work>
SP_DEVICE void finish_in_stages(Cells cells, u32 stage, u32 lag, Work work) {
  const u32 count = tile.header.count;
  for (u32 first = 0, done = 0; first < count; first += stage) {
    const u32 end = min(first + stage, count), ready = end < count ? max(end, lag) - lag : count;
    work(first, end);
    Team::sync();
    finish(cells, done, ready);
    done = ready;
  }
}

SP_DEVICE u32 points_in(const GridPass& pass) { return pass.end - pass.first; }

// How far from its own cell a point's neighbours may lie.
SP_DEVICE u32 lag_of(const GridPass& pass) { return (pass.smoothness < GRID_VERY_SMOOTH ? 3 : 5) * pass.reach; }

// Lane p of each warp has how many points pass p has done, and gets how many it will have after the next stage. The
// last pass goes on by a few rounds, and each other by as many as the later ones need.
SP_OUTLINED u32 next_stage(u32 own_done) {
  u32 own_target = own_done, needed = 0;
  for (u32 number = tile.header.pass_count, rounds = STAGE_ROUNDS / 2; number--; rounds = 0) {
    const GridPass& pass = tile.passes[number];
    const u32 done = from_lane(own_done, number);
    u32 target = done + rounds * ROUND_POINTS;
    if (done == points_in(pass)) break;
    while (target < points_in(pass) && grid_locate(&pass, target).cell <= needed) target += ROUND_POINTS;
    if (target >= points_in(pass))
      target = points_in(pass), needed = tile.header.count;
    else if (target > done)
      needed = max(needed, grid_locate(&pass, target - 1).cell + lag_of(pass));
    if (lane_id() == number) own_target = target;
  }
  return own_target;
}

// Calls work(pass, first, end) for the points of all passes, and finishes the cells. The passes move through the tile
// together, since each of the last few touches nearly every line of it.
template <class Cells, class Work>
SP_DEVICE void interpolate_and_finish(Cells cells, Work work) {
  const u32 count = tile.header.count;
  for (u32 own_done = 0, finished = 0; finished < count;) {
    const u32 own_target = next_stage(own_done);
    for (u32 moving = ballot(own_target > own_done); moving; moving &= moving - 1) {
      const u32 number = lowest_bit(moving);
      Team::sync();
      work(number, from_lane(own_done, number), from_lane(own_target, number));
    }
    own_done = own_target;
    u32 own_ready = count;
    if (const GridPass& pass = tile.passes[lane_id() % GRID_MAX_PASSES];
        lane_id() < tile.header.pass_count && own_done < points_in(pass))
      own_ready = max(grid_locate(&pass, own_done).cell, lag_of(pass)) - lag_of(pass);
    const u32 ready = warp_min(own_ready);
    Team::sync();
    finish(cells, finished, ready);
    finished = ready;
  }
}

// A point of a pass, with the cells of its neighbours.
struct Neighbourhood {
  u32 at, place;
  u32 cells[4];

  template <class Cells>
  SP_DEVICE static Neighbourhood of(const GridPass& pass, u32 number, Cells all) {
    const GridPoint point = grid_locate(&pass, number);
    const u32 inside = grid_neighbours_at(point.place, pass.known);
    Neighbourhood found{point.cell, point.place};
#pragma unroll
    for (u32 which = 0; which < 4; which++)
      found.cells[which] = all[point.cell + grid_distance_to(which, inside, pass.reach)];
    return found;
  }

  template <bool HAS_SPECIALS, class Cells>
  SP_DEVICE i32 predict(const GridPass& pass, Cells all, u32 top, u32 kind) const {
    const u32 inside = grid_neighbours_at(place, pass.known),
              usable = HAS_SPECIALS ? grid_usable(inside, cells, kind) : inside;
    const i32 predicted = grid_predict(tile.weights[pass.smoothness != GRID_ROUGH][usable], cells, top);
    if (pass.smoothness < GRID_VERY_SMOOTH || (usable & GRID_BEFORE && usable & GRID_AFTER)) return predicted;
    const i32 third = grid_distance_to_third(&pass, place, usable, kind);
    return third ? grid_extrapolate(predicted, cells, all[at + third], third < 0, top) : predicted;
  }
};

}  // namespace shardpress::grid
