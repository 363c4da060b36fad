// The first stage of match finding where chains are followed: for each position of a tile, the nearest earlier one
// with the same hash.
//
// HashTable keeps one position of each step, so a chain through it would miss the others, and those are the near ones.
// Here a warp links the positions of a row among themselves, and the warps take turns at the table.
#pragma once
#include "candidates.cuh"

namespace shardpress {
namespace lz {

// The whole team calls each method.
template <class Team, u32 HASHED_NBYTES, u32 SLOTS = SLOTS_FOR<Team>>
class ChainTable {
  static constexpr u32 NO_SLOT = SLOTS;
  static constexpr u32 TURN_ROWS = 8, TURN_NBYTES = TURN_ROWS * WARP_SIZE;
  static constexpr u32 HASHED_WORDS = (HASHED_NBYTES + WORD_NBYTES - 1) / WORD_NBYTES;
  static constexpr u32 REACH_NBYTES = (HASHED_WORDS + 1) * WORD_NBYTES;

 public:
  SP_DEVICE void clear() { clear_slots<Team>(latest_); }

  // Calls store(position, distance) for the tile's positions. The distance is 0 where there is no earlier one.
  template <class Store>
  SP_DEVICE void enter_tile(const Tile& tile, Store store) {
    const u32 warp = Team::agreed_warp(), end = min(tile.start + TILE_NBYTES<Team>, tile.nbytes);
#pragma unroll 1
    for (u32 step = tile.start; step < end; step += Team::WARPS * TURN_NBYTES) {
      const u32 first = step + warp * TURN_NBYTES + lane_id();
      Entry entries[TURN_ROWS];
#pragma unroll
      for (u32 row = 0; row < TURN_ROWS; row++) entries[row] = link_in_row(tile, first + row * WARP_SIZE);
#pragma unroll 1
      for (u32 turn = 0; turn < Team::WARPS; turn++) {
        if (turn == warp) take_turn(entries, first);
        Team::sync();
      }
#pragma unroll
      for (u32 row = 0; row < TURN_ROWS; row++) {
        const u32 position = first + row * WARP_SIZE, earlier = entries[row].earlier;
        if (position < end) store(position, earlier ? position - earlier : 0);
      }
    }
  }

 private:
  struct Entry {
    u32 slot;
    u32 earlier;   // a position, or 0
    bool is_last;  // of its slot in the row
  };

  SP_DEVICE static Entry link_in_row(const Tile& tile, u32 position) {
    const bool is_hashable = position >= FIRST_POSITION && position + REACH_NBYTES <= tile.nbytes;
    const u32 slot =
        is_hashable ? __umulhi(hash_at<HASHED_NBYTES>(tile.in.load<HASHED_WORDS>(position), 0), SLOTS) : NO_SLOT;
    const u32 alike = __match_any_sync(ALL_LANES, slot) & (is_hashable ? ALL_LANES : 0);
    const u32 earlier_lanes = alike & low_bits(lane_id());
    return {slot, earlier_lanes ? position - lane_id() + highest_bit(earlier_lanes) : 0, alike >> lane_id() == 1};
  }

  SP_DEVICE void take_turn(Entry (&entries)[TURN_ROWS], u32 first) {
#pragma unroll
    for (u32 row = 0; row < TURN_ROWS; row++) {
      Entry& entry = entries[row];
      if (!entry.earlier && entry.slot != NO_SLOT) entry.earlier = latest_[entry.slot];
      __syncwarp();
      if (entry.is_last) latest_[entry.slot] = first + row * WARP_SIZE;
      __syncwarp();
    }
  }

  alignas(VECTOR_NBYTES) u32 latest_[SLOTS];
};

}  // namespace lz
}  // namespace shardpress
