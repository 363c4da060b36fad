// The states that sequences are encoded from. Each field's states are a chain: one follows from the last.
#pragma once
#include "fse_encoder.cuh"

namespace shardpress {
namespace zstd {

using Transitions = Transition[FIELDS][TABLE_SYMBOLS];

// It lies in shared memory, and all threads call it in step. It takes up to STEPS sequences at a time, in batches of
// one for each thread.
//
// In a block, a warp takes a field, and each lane a run of steps from a guessed state. Two states that take the same
// steps mostly become one within some hundreds. So lanes begin anew where the run before theirs ended, until they meet
// the states that they had. At worst that is as slow as one lane.
template <class Team>
class StateChains {
  static constexpr u32 BATCHES = 8, GROUP_STEPS = 8;
  static_assert(Team::WARPS >= FIELDS, "");

 public:
  static constexpr u32 STEPS = BATCHES * Team::THREADS;

  // own_in(batch) gives this thread's coded sequence, or any valid one past `count`.
  template <class OwnIn>
  SP_DEVICE void follow(OwnIn own_in, u32 count, bool opens_stream, const Transitions& transitions) {
#pragma unroll 2
    for (u32 batch = 0; batch < BATCHES; batch++) {
      const auto coded = own_in(batch);
#pragma unroll
      for (u32 field = 0; field < FIELDS; field++)
        at(codes_[field], batch * Team::THREADS + Team::thread()) = coded.fields[field].code;
    }
    Team::sync();
    if (const u32 field = Team::agreed_warp(); field < FIELDS) {
      const u32 opening_state = transitions[field][at(codes_[field], 0)].opening_state();
      follow_field(field, opens_stream ? opening_state : states_after_[field], count, transitions);
    }
    Team::sync();
  }

  SP_DEVICE u32 own_state_before(u32 field, u32 batch) {
    return at(states_before_[field], batch * Team::THREADS + Team::thread());
  }
  SP_DEVICE u32 state_after(u32 field) const { return states_after_[field]; }

 private:
  static constexpr u32 RUN_STEPS = STEPS / WARP_SIZE;

  // What a lane loads or stores at once.
  template <class T>
  struct alignas(GROUP_STEPS * sizeof(T)) Group {
    T of[GROUP_STEPS];
  };

  template <class T>
  using Runs = Group<T>[RUN_STEPS / GROUP_STEPS][WARP_SIZE];

  template <class T>
  SP_DEVICE static T& at(Runs<T>& runs, u32 step) {
    return runs[step % RUN_STEPS / GROUP_STEPS][step / RUN_STEPS].of[step % GROUP_STEPS];
  }

  // It takes a step past `count` where there is room, since the state before that one is the last.
  SP_DEVICE void follow_field(u32 field, u32 first_state, u32 count, const Transitions& transitions) {
    const u32 steps = min(max(count + 1, lane_id() * RUN_STEPS) - lane_id() * RUN_STEPS, RUN_STEPS);
    u32 end = 0;
    for (u32 start = first_state, has_guessed = 0;; has_guessed = 1) {
      u32 state = start, group = 0;
      for (; group * GROUP_STEPS < steps; group++) {
        if (has_guessed && state == states_before_[field][group][lane_id()].of[0]) break;
        state = follow_group(field, group, state, transitions);
      }
      const bool ends_anew = group * GROUP_STEPS >= RUN_STEPS && state != end;
      if (ends_anew) end = state;
      const u32 earlier_end = __shfl_up_sync(ALL_LANES, end, 1);
      if (lane_id()) start = earlier_end;
      if (!any_lane(ends_anew)) break;
    }
    __syncwarp();
    if (lane_id() == WARP_SIZE - 1) states_after_[field] = count < STEPS ? at(states_before_[field], count) : end;
  }

  SP_DEVICE u32 follow_group(u32 field, u32 group, u32 state, const Transitions& transitions) {
    const Group<u8> codes = codes_[field][group][lane_id()];
    Transition steps[GROUP_STEPS];
#pragma unroll
    for (u32 i = 0; i < GROUP_STEPS; i++) steps[i] = transitions[field][codes.of[i]];
    Group<u16> before;
    state = follow_transitions<1>(state, steps, GROUP_STEPS, before.of);
    states_before_[field][group][lane_id()] = before;
    return state;
  }

  Runs<u8> codes_[FIELDS];
  Runs<u16> states_before_[FIELDS];
  u32 states_after_[FIELDS];
};

// In a warp, three lanes follow the three chains.
template <>
class StateChains<Warp> {
  static constexpr u32 BANK_PADDING = 2;

 public:
  static constexpr u32 STEPS = WARP_SIZE;

  template <class OwnIn>
  SP_DEVICE void follow(OwnIn own_in, u32 count, bool opens_stream, const Transitions& transitions) {
#pragma unroll
    for (u32 field = 0; field < FIELDS; field++)
      steps_[field][lane_id()] = transitions[field][own_in(0).fields[field].code];
    __syncwarp();
    if (const u32 field = lane_id(); field < FIELDS) {
      const u32 state = opens_stream ? steps_[field][0].opening_state() : states_after_[field];
      states_after_[field] = follow_transitions<1>(state, steps_[field], count, states_before_[field]);
    }
    __syncwarp();
  }

  SP_DEVICE u32 own_state_before(u32 field, u32) const { return states_before_[field][lane_id()]; }
  SP_DEVICE u32 state_after(u32 field) const { return states_after_[field]; }

 private:
  Transition steps_[FIELDS][STEPS + BANK_PADDING];
  u16 states_before_[FIELDS][STEPS + BANK_PADDING];
  u32 states_after_[FIELDS];
};

}  // namespace zstd
}  // namespace shardpress
