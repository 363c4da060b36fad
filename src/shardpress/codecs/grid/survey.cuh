// The encoder's first look at a tile: its range and its special values, and then the samples that choose its predictor.
#pragma once
#include "plan.h"
#include "team.cuh"

GRID_FUNCTION u64 grid_load_item(GridItems items, u32 index) {
  const u32 nbytes = items.is_wide ? sizeof(u64) : sizeof(u32);
  const u8* at = items.data + index * nbytes;
  const u64 bits = !items.is_aligned ? numeric::load_number(at, nbytes)
                   : items.is_wide   ? *reinterpret_cast<const u64*>(at)
                                     : *reinterpret_cast<const u32*>(at);
  return grid::in_byte_order(bits, items.is_wide, items.is_big_endian);
}

namespace shardpress::grid {

// It lies in shared memory, and the whole team makes each call.
class Survey {
 public:
  // Completes a header that has its shape. Returns false if the tile cannot be coded.
  SP_DEVICE bool find_scale(GridHeader& header, GridItems items, const GridLoss& loss) {
    constexpr u32 LOADS = 8;
    u64 vacant = 1;
    while (grid_is_special(&loss, vacant, items.is_wide)) vacant++;
    if (Team::thread() <= GRID_MAX_SPECIALS) specials_[Team::thread()] = vacant;
    Team::sync();

    const u32 count = header.count;
    double least = grid_value_of(0x7F800000, false), most = -least;
    u64 last_special = vacant;
    for (u32 first = Team::thread(); first < count; first += LOADS * Team::THREADS) {
      u64 found[LOADS];
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) found[i] = grid_load_item(items, min(first + i * Team::THREADS, count - 1));
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) {
        const double value = grid_value_of(found[i], items.is_wide);
        if (!grid_is_special(&loss, found[i], items.is_wide))
          least = fmin(least, value), most = fmax(most, value);
        else if (found[i] != last_special)
          remember(last_special = found[i], vacant);
      }
    }
    least = least_in_warp(least), most = -least_in_warp(-most);
    if (lane_id() == 0) least_[Team::warp()] = least, most_[Team::warp()] = most;
    Team::sync();
    return !Team::any(Team::thread() == 0 && !choose_scale(header, loss, vacant));
  }

  // Chooses the predictor. A warp takes the samples of one trial. It ends with a barrier.
  SP_DEVICE void plan(GridHeader& header, GridItems items) {
    const u32 samples = grid_samples_for(header.count);
    if (Team::thread() == 0) lorenzo_ = {};
    if (Team::thread() < GRID_MAX_PASSES) trials_[Team::thread()] = {};
    if (Team::thread() < GRID_MEDIAN_SAMPLES)
      some_[Team::thread()] = cell_at(header, items, grid_sampled_cell(Team::thread(), header.count));
    Team::sync();
    if (Team::thread() == Team::THREADS - 1) grid_choose_anchor(&header, some_);
    const u32 parts = (samples - 1) / PART_SAMPLES + 1;
    for (u32 task = Team::agreed_warp(); task < parts * header.pass_count; task += Team::WARPS) {
      GridTrial trial{};
      const u32 first = task % parts * PART_SAMPLES, end = min(first + PART_SAMPLES, samples);
      for (u32 sample = first + lane_id(); sample < end; sample += WARP_SIZE)
        grid_sample_pass(&header, items, task / parts, sample, &trial);
      add_up(trials_[task / parts], trial);
    }
    Team::sync();
    GridLorenzoTrial lorenzo{};
    for (u32 sample = Team::thread(); sample < GRID_LORENZO_SAMPLE_FACTOR * samples; sample += Team::THREADS)
      grid_sample_lorenzo(&header, items, sample, &lorenzo);
    add_up(lorenzo_, lorenzo);
    Team::sync();
    if (Team::thread() == 0) grid_plan(&header, trials_, &lorenzo_, cell_at(header, items, 0));
    Team::sync();
  }

 private:
  static constexpr u32 PART_SAMPLES = 128;

  SP_DEVICE static u32 cell_at(const GridHeader& header, GridItems items, u32 at) {
    return grid_cell_of(&header, grid_leveller_of(&header), grid_load_item(items, at), items.is_wide);
  }

  SP_DEVICE static double least_in_warp(double value) {
    for (u32 distance = 1; distance < WARP_SIZE; distance *= 2)
      value = fmin(value, grid_value_of(wide_from_lane(grid_bits_of(value, true), lane_id() ^ distance), true));
    return value;
  }

  // For a struct of 32-bit sums.
  template <class Sums>
  SP_DEVICE static void add_up(Sums& total, const Sums& own) {
#pragma unroll
    for (u32 i = 0; i < sizeof(Sums) / sizeof(u32); i++) {
      const u32 sum = warp_sum(reinterpret_cast<const u32*>(&own)[i]);
      if (lane_id() == 0) atomicAdd(reinterpret_cast<u32*>(&total) + i, sum);
    }
  }

  // The last place is only taken if there are too many.
  SP_DEVICE void remember(u64 special, u64 vacant) {
#pragma unroll 1
    for (u32 i = 0; i <= GRID_MAX_SPECIALS; i++) {
      const u64 found = atomicCAS(specials_ + i, vacant, special);
      if (found == vacant || found == special) return;
    }
  }

  SP_DEVICE bool choose_scale(GridHeader& header, const GridLoss& loss, u64 vacant) const {
    if (specials_[GRID_MAX_SPECIALS] != vacant) return false;
    for (u32& count = header.special_count; specials_[count] != vacant; count++)
      header.specials[count] = specials_[count];
    grid_sort_specials(&header);
    double least = least_[0], most = most_[0];
    for (u32 warp = 1; warp < Team::WARPS; warp++) least = fmin(least, least_[warp]), most = fmax(most, most_[warp]);
    return grid_choose_scale(&header, &loss, least, most);
  }

  u64 specials_[GRID_MAX_SPECIALS + 1];
  double least_[Team::WARPS], most_[Team::WARPS];
  u32 some_[GRID_MEDIAN_SAMPLES];
  GridTrial trials_[GRID_MAX_PASSES];
  GridLorenzoTrial lorenzo_;
};

}  // namespace shardpress::grid
