// The states that a batch of sequences is encoded from. Each field's states are a chain: one follows from the last.
#pragma once
#include "fse_encoder.cuh"

namespace shardpress {
namespace zstd {

// It lies in shared memory, and all threads call it in step. A batch has a sequence for each thread.
//
// In a warp, three lanes follow the three chains. In a block, three warps do, and each lane takes a run of steps from
// a guessed state. A step sheds a state's low bits, so a wrong state soon turns into the right one; the lanes repeat
// their runs until each began where the one before it ended.
template <class Team>
class StateChains {
  static constexpr u32 RUN_STEPS = Team::WARPS == 1 ? WARP_SIZE : Team::WARPS;
  static constexpr u32 RUN_STRIDE = RUN_STEPS + 1,
                       PLACES = Team::THREADS / RUN_STEPS * RUN_STRIDE + 1;  // for the banks
  static_assert(Team::WARPS == 1 || Team::WARPS >= FIELDS, "");

 public:
  // The first `count` threads' steps are taken.
  SP_DEVICE void follow(const Transition (&own_steps)[FIELDS], u32 count, bool opens_stream, const u16* next_states) {
#pragma unroll
    for (u32 field = 0; field < FIELDS; field++) steps_[field][own_place()] = own_steps[field];
    Team::sync();
    if (const u32 field = Team::WARPS == 1 ? lane_id() : Team::agreed_warp(); field < FIELDS) {
      const u32 state = opens_stream ? steps_[field][0].opening_state() : states_[field];
      if constexpr (Team::WARPS == 1)
        states_[field] = follow_transitions<1>(state, steps_[field], count, next_states, states_before_[field]);
      else
        follow_in_runs(field, state, count, next_states);
    }
    Team::sync();
  }

  SP_DEVICE u32 own_state_before(u32 field) const { return states_before_[field][own_place()]; }
  SP_DEVICE u32 state_after(u32 field) const { return states_[field]; }

 private:
  SP_DEVICE static u32 own_place() { return Team::thread() + Team::thread() / RUN_STEPS; }

  SP_DEVICE void follow_in_runs(u32 field, u32 state, u32 count, const u16* next_states) {
    const u32 first = lane_id() * RUN_STRIDE, steps = min(count - min(lane_id() * RUN_STEPS, count), RUN_STEPS);
    u32 guess, end;
    do {
      guess = state;
      end = follow_transitions<1>(guess, steps_[field] + first, steps, next_states, states_before_[field] + first);
      const u32 earlier_end = __shfl_up_sync(ALL_LANES, end, 1);
      if (lane_id() && steps) state = earlier_end;
    } while (any_lane(state != guess));
    __syncwarp();
    if (lane_id() == (count - 1) / RUN_STEPS) states_[field] = end;
  }

  Transition steps_[FIELDS][PLACES];
  u16 states_before_[FIELDS][PLACES];
  u32 states_[FIELDS];
};

}  // namespace zstd
}  // namespace shardpress
