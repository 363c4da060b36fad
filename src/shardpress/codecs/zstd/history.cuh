// Offset values and distances, for many sequences at once, a thread each.
//
// A sequence's distance moves to the front of the history. So a place in the history is rewritten, from the place
// before it, by every sequence that did not take its distance from an earlier place. A ballot finds the last of those.
#pragma once
#include "../primitives/team.cuh"
#include "format.cuh"

namespace shardpress {
namespace zstd {

// A sequence without literals cannot mean the latest distance, so its values name the places one further on.
// The place past the last stands for the latest distance less one.
constexpr u32 LATEST_LESS_ONE = RECENT_DISTANCES;
constexpr u32 NOT_RECENT = RECENT_DISTANCES + 1;

// One more than the last of `lanes` below `lane`, or 0.
SP_DEVICE u32 past_last_below(u32 lanes, u32 lane) { return 32 - __clz(lanes & low_bits(lane)); }

// What a place holds, before each lane and after all, if lanes write their `distance` to it in turn. 0 is no write.
SP_DEVICE Scanned written_by_lanes(u32 distance, u32 at_first) {
  const u32 writers = ballot(distance), past_writer = past_last_below(writers, lane_id());
  const u32 written = from_lane(distance, past_writer - 1), last_written = from_lane(distance, 31 - __clz(writers));
  return {past_writer ? written : at_first, writers ? last_written : at_first};
}

// The same for a team. A barrier must pass before `of_warps` is used again.
template <class Team>
SP_DEVICE Scanned written_by_team(u32 distance, u32 at_first, u32 (&of_warps)[Team::WARPS]) {
  if (Team::WARPS == 1) return written_by_lanes(distance, at_first);
  const Scanned lanes = written_by_lanes(distance, 0);
  if (lane_id() == 0) of_warps[Team::warp()] = lanes.total;
  Team::sync();
  const Scanned warps = written_by_lanes(lane_id() < Team::WARPS ? of_warps[lane_id()] : 0, at_first);
  const u32 before_warp = from_lane(warps.before, Team::warp());
  return {lanes.before ? lanes.before : before_warp, warps.total};
}

// All threads call it; the first `count` bring a sequence and get its offset value. The history moves on.
template <class Team>
SP_DEVICE u32 offset_value_of(u32 distance, bool has_literals, u32 count, History& history,
                              u32 (&of_warps)[RECENT_DISTANCES][Team::WARPS]) {
  u32 place = NOT_RECENT, latest = 0;
  u32 moving = distance;  // what this sequence would write to the next place
#pragma unroll
  for (u32 i = 0; i < RECENT_DISTANCES; i++) {
    const bool writes = Team::thread() < count && place == NOT_RECENT;
    const Scanned held = written_by_team<Team>(writes ? moving : 0, history.distances[i], of_warps[i]);
    moving = held.before;
    history.distances[i] = held.total;
    if (i == 0) latest = moving;
    if (place == NOT_RECENT && moving == distance && (i || has_literals)) place = i;
  }
  if (place == NOT_RECENT && !has_literals && distance == latest - 1) place = LATEST_LESS_ONE;
  return place == NOT_RECENT ? distance + RECENT_DISTANCES : place + has_literals;
}

// All lanes call it; the first `count` bring a sequence and get its distance, which may be 0. The history moves on.
SP_DEVICE u32 distance_of(u32 offset_value, bool has_literals, u32 count, History& history) {
  // A source is a lane, or from OLD_HISTORY on a place in the history before these sequences.
  constexpr u32 OLD_HISTORY = WARP_SIZE, DECREMENT = 1 << 8;
  const bool is_recent = lane_id() < count && offset_value <= RECENT_DISTANCES;
  const u32 place = is_recent ? offset_value - has_literals : NOT_RECENT;
  const u32 writers[RECENT_DISTANCES] = {ALL_LANES, ballot(place > 0), ballot(place > 1)};

  const auto source_of = [&](u32 wanted_place, u32 before_lane) {
#pragma unroll
    for (u32 i = RECENT_DISTANCES; i--;) {
      if (i > wanted_place) continue;
      const u32 past_writer = past_last_below(writers[i], before_lane);
      if (!past_writer) return OLD_HISTORY + i;
      before_lane = past_writer - 1;
    }
    return before_lane;
  };
  const auto distance_at = [&](u32 source, u32 lane_distances) {
    const u32 old = source == OLD_HISTORY ? history.distances[0] : history.distances[1];
    const u32 from_sequence = from_lane(lane_distances, source);
    return source < OLD_HISTORY ? from_sequence : source == OLD_HISTORY + 2 ? history.distances[2] : old;
  };

  // Follow each chain of sources to its end, adding up the decrements on the way.
  u32 link =
      is_recent ? source_of(place % LATEST_LESS_ONE, lane_id()) + (place == LATEST_LESS_ONE) * DECREMENT : lane_id();
#pragma unroll
  for (u32 reach = 1; reach < WARP_SIZE; reach *= 2) {
    const u32 further = from_lane(link, link);
    if (link % DECREMENT < OLD_HISTORY) link = link / DECREMENT * DECREMENT + further;
  }
  const u32 distance = distance_at(link % DECREMENT, offset_value - RECENT_DISTANCES) - link / DECREMENT;

  const u32 next_history = distance_at(source_of(lane_id(), count), distance);
#pragma unroll
  for (u32 i = 0; i < RECENT_DISTANCES; i++) history.distances[i] = from_lane(next_history, i);
  return distance;
}

}  // namespace zstd
}  // namespace shardpress
