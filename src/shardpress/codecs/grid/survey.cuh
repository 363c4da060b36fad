// The encoder's first look at a tile: its range and its special values, and then the samples that choose its predictor.
#pragma once
#include "lattice.h"
#include "team.cuh"

// Here they are aligned and little-endian.
GRID_FUNCTION u64 grid_load_item(GridItems items, u32 index) {
  return items.is_wide ? reinterpret_cast<const u64*>(items.data)[index]
                       : reinterpret_cast<const u32*>(items.data)[index];
}

namespace shardpress::grid {

template <class Item>
SP_DEVICE GridItems items_at(const Item* items) {
  return {reinterpret_cast<const u8*>(settled(items)), sizeof(Item) == sizeof(u64), false};
}

struct Survey {
  GridLoss loss;
  u64 specials[GRID_MAX_SPECIALS + 1];  // the last place is only taken if there are too many
  double least[Team::WARPS], most[Team::WARPS];
  u32 some_cells[GRID_MEDIAN_SAMPLES];
  GridTrial trials[GRID_MAX_PASSES];
  GridLorenzoTrial lorenzo;
};

__shared__ Survey survey;

SP_DEVICE u32 cell_at(GridItems items, u32 at) {
  return grid_cell_of(&tile.header, grid_leveller_of(&tile.header), grid_load_item(items, at), items.is_wide);
}

SP_DEVICE double least_in_warp(double value) {
  for (u32 distance = 1; distance < WARP_SIZE; distance *= 2)
    value = fmin(value, grid_value_of(wide_from_lane(grid_bits_of(value, true), lane_id() ^ distance), true));
  return value;
}

SP_OUTLINED void remember_special(u64 special, u64 vacant) {
  for (u32 i = 0; i <= GRID_MAX_SPECIALS; i++) {
    const u64 found = atomicCAS(survey.specials + i, vacant, special);
    if (found == vacant || found == special) return;
  }
}

SP_OUTLINED bool choose_scale(u64 vacant) {
  GridHeader& header = tile.header;
  if (survey.specials[GRID_MAX_SPECIALS] != vacant) return false;
  for (u32& count = header.special_count; survey.specials[count] != vacant; count++)
    header.specials[count] = survey.specials[count];
  grid_sort_specials(&header);
  double least = survey.least[0], most = survey.most[0];
  for (u32 warp = 1; warp < Team::WARPS; warp++)
    least = fmin(least, survey.least[warp]), most = fmax(most, survey.most[warp]);
  return grid_choose_scale(&header, &survey.loss, least, most);
}

// Completes a header that has its shape. Returns false if the tile cannot be coded.
template <class Item>
SP_OUTLINED bool find_scale(const Item* items) {
  constexpr u32 LOADS = 64 / sizeof(Item);
  const GridItems known = items_at(items);
  Item vacant = 1;  // an ordinary value marks a free place. The bound is a normal number, so subnormals have one
  while (grid_is_special(&survey.loss, vacant, known.is_wide)) vacant++;
  if (Team::thread() <= GRID_MAX_SPECIALS) survey.specials[Team::thread()] = vacant;
  Team::sync();

  const u32 count = tile.header.count;
  double least = grid_value_of(0x7F800000, false), most = -least;
  Item last_special = vacant;
  for (u32 first = Team::thread(); first < count; first += LOADS * Team::THREADS) {
    Item found[LOADS];
    bool has_news = false;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) found[i] = grid_load_item(known, min(first + i * Team::THREADS, count - 1));
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const bool is_special = grid_is_special(&survey.loss, found[i], known.is_wide);
      const double value = grid_value_of(found[i], known.is_wide);
      if (!is_special & (value < least)) least = value;
      if (!is_special & (value > most)) most = value;
      has_news |= is_special & (found[i] != last_special);
    }
#pragma unroll 1
    for (u32 i = 0; has_news && i < LOADS; i++) {
      const Item item = grid_load_item(known, min(first + i * Team::THREADS, count - 1));
      if (item != last_special && grid_is_special(&survey.loss, item, known.is_wide))
        remember_special(last_special = item, vacant);
    }
  }
  least = least_in_warp(least), most = -least_in_warp(-most);
  if (lane_id() == 0) survey.least[Team::warp()] = least, survey.most[Team::warp()] = most;
  Team::sync();
  return !Team::any(Team::thread() == 0 && !choose_scale(vacant));
}

// Gives the header the scale of a lattice, if all items fit one. It ends with a barrier.
template <class Item>
SP_OUTLINED void try_lattice(const Item* items) {
  static_assert(GRID_GAP_SAMPLES == Team::THREADS);
  GridHeader& header = tile.header;
  const GridItems known = items_at(items);
  double gap = least_in_warp(grid_sample_gap(&header, &survey.loss, known, Team::thread()));
  if (lane_id() == 0) survey.least[Team::warp()] = gap;
  Team::sync();
  for (u32 warp = 0; warp < Team::WARPS; warp++) gap = fmin(gap, survey.least[warp]);
  const u32 top = header.top, step = header.step, lattice = grid_lattice_for(&header, gap);
  Team::sync();
  if (!lattice) return;
  if (Team::thread() == 0) grid_set_scale(&header, lattice, 1);
  Team::sync();
  bool fits = true;
  for (u32 first = 0; fits && first < header.count; first += STAGE_CELLS) {
    const u32 end = min(first + STAGE_CELLS, header.count);
    prefetch_stage(known.data, sizeof(Item), end);
#pragma unroll 4
    for (u32 i = first + Team::thread(); i < end; i += Team::THREADS)
      fits &= grid_fits_lattice(&header, &survey.loss, grid_load_item(known, i), known.is_wide);
    fits = !Team::any(!fits);
  }
  if (!fits && Team::thread() == 0) grid_set_scale(&header, top, step);
  Team::sync();
}

// For a struct of 32-bit sums.
template <class Sums>
SP_DEVICE void add_up(Sums& total, const Sums& own) {
#pragma unroll
  for (u32 i = 0; i < sizeof(Sums) / sizeof(u32); i++) {
    const u32 sum = warp_sum(reinterpret_cast<const u32*>(&own)[i]);
    if (lane_id() == 0) atomicAdd(reinterpret_cast<u32*>(&total) + i, sum);
  }
}

SP_OUTLINED void choose_predictor(u32 first_cell) {
  grid_plan(&tile.header, survey.trials, &survey.lorenzo, first_cell);
}

// Samples the tile, and then the first thread chooses its predictor. A warp takes a part of one trial at a time.
template <class Item>
SP_OUTLINED void plan(const Item* items) {
  constexpr u32 PARTS = 2;
  static_assert(GRID_MEDIAN_SAMPLES == WARP_SIZE);
  GridHeader& header = tile.header;
  const GridItems known = items_at(items);
  if (Team::thread() == 0) survey.lorenzo = {};
  if (Team::thread() < GRID_MAX_PASSES) survey.trials[Team::thread()] = {};
  if (Team::agreed_warp() == 0) {
    survey.some_cells[lane_id()] = cell_at(known, grid_sampled_cell(lane_id(), header.count));
    __syncwarp();
    const u32 anchor = warp_max(grid_steps_up_to_median(&header, survey.some_cells, lane_id()));
    if (lane_id() == 0) header.anchor = anchor;
  }
  Team::sync();
  for (u32 task = Team::agreed_warp(); task < PARTS * header.pass_count; task += Team::WARPS) {
    GridTrial trial{};
    grid_try_pass(&header, known, task / PARTS, task % PARTS * WARP_SIZE + lane_id(), PARTS * WARP_SIZE, &trial);
    add_up(survey.trials[task / PARTS], trial);
  }
  GridLorenzoTrial lorenzo{};
  for (u32 sample = Team::thread(); sample < grid_lorenzo_samples(header.count); sample += Team::THREADS)
    grid_sample_lorenzo(&header, known, sample, &lorenzo);
  add_up(survey.lorenzo, lorenzo);
  Team::sync();
  if (Team::thread() == 0) choose_predictor(cell_at(known, 0));
}

}  // namespace shardpress::grid
