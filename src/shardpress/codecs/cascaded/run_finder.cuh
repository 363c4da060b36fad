#pragma once
#include "../numeric/items.cuh"

namespace shardpress::cascaded {

using namespace numeric;

// Finds where runs start, a tile of runs at a time. All lanes make every call together.
template <class Word>
class RunFinder {
 public:
  // Up to a tile waits while the next tile of items is scanned, and the chunk's end counts as a start.
  struct alignas(VECTOR_NBYTES) Starts {
    u32 at[2 * TILE_LENGTH + 1];
  };

  SP_DEVICE RunFinder(Starts& starts, const Items<Word>& items) : starts_(starts.at), items_(items) {}

  // How many runs the next tile has. Their starts, and that of the run after them, then come first in the list.
  SP_DEVICE u32 next_tile() {
    __syncwarp();
    listed_ -= taken_;
#pragma unroll 1
    for (u32 i = lane_id(); i < listed_; i += WARP_SIZE) starts_[i] = starts_[taken_ + i];
    __syncwarp();
    while (listed_ <= TILE_LENGTH && scanned_ < items_.count) scan_tile();
    __syncwarp();
    return taken_ = min(listed_ - 1, TILE_LENGTH);
  }

  // Of this lane's run `j`, which must be in the tile.
  SP_DEVICE u32 start(u32 j) const { return starts_[group_start() + j]; }

  // Of this lane's runs. Past the tile's end, 0.
  SP_DEVICE Group<u32> starts() const {
    Group<u32> starts = listed_group();
    SP_FOR_GROUP(j) starts.at[j] = group_start() + j < taken_ ? starts.at[j] : 0;
    return starts;
  }

  // Their lengths less 1. Past the tile's end, that of its last run.
  SP_DEVICE Group<u32> repeats() const {
    Group<u32> repeats = listed_group();
    const u32 last_length = starts_[taken_] - starts_[taken_ - 1];
    const u32 next_lanes_start = starts_[group_start() + GROUP_LENGTH];
    SP_FOR_GROUP(j) {
      const u32 end = j + 1 < GROUP_LENGTH ? repeats.at[(j + 1) % GROUP_LENGTH] : next_lanes_start;
      repeats.at[j] = (group_start() + j < taken_ ? end - repeats.at[j] : last_length) - 1;
    }
    return repeats;
  }

 private:
  // As vectors, since the lanes' words lie in only two banks.
  SP_DEVICE Group<u32> listed_group() const {
    Words<GROUP_LENGTH> words;
#pragma unroll
    for (u32 i = 0; i < GROUP_LENGTH / VECTOR_WORDS; i++)
      set_vector(words, i, reinterpret_cast<const uint4*>(starts_ + group_start())[i]);
    Group<u32> group;
    SP_FOR_GROUP(j) group.at[j] = words.at[j];
    return group;
  }

  SP_DEVICE void scan_tile() {
    const Group<Word> values = items_.load_tile(scanned_);
    items_.prefetch_tile(scanned_ + TILE_LENGTH);
    Word previous = from_previous_lane(values.at[GROUP_LENGTH - 1], scanned_ ? last_ : ~values.at[0]);
    last_ = from_lane(values.at[GROUP_LENGTH - 1], WARP_SIZE - 1);
    u32 changes = 0;
    SP_FOR_GROUP(j) {
      changes |= u32(values.at[j] != previous) << j;
      previous = values.at[j];
    }
    changes &= present_in_group(items_.tile_length(scanned_));
    const Share share = share_of(__popc(changes));
#pragma unroll 1
    for (u32* next = starts_ + listed_ + share.start; changes; changes &= changes - 1)
      *next++ = scanned_ + group_start() + lowest_bit(changes);
    listed_ += share.total;
    scanned_ += TILE_LENGTH;
    if (scanned_ < items_.count) return;
    if (lane_id() == 0) starts_[listed_] = items_.count;
    listed_++;
  }

  u32* const starts_;
  const Items<Word>& items_;
  u32 scanned_ = 0, listed_ = 0, taken_ = 0;
  Word last_ = 0;
};

}  // namespace shardpress::cascaded
