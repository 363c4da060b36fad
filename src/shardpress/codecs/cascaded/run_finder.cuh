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
    for (u32 i = lane_id(); i < listed_; i += WARP_SIZE) starts_[i] = starts_[taken_ + i];
    __syncwarp();
    while (listed_ <= TILE_LENGTH && scanned_ < items_.count) scan_tile();
    __syncwarp();
    return taken_ = min(listed_ - 1, TILE_LENGTH);
  }

  // Of this lane's run `j` in the tile. Past the tile's end, those of its last run.
  SP_DEVICE u32 start(u32 j) const { return starts_[min(group_start() + j, taken_ - 1)]; }
  SP_DEVICE u32 length(u32 j) const { return starts_[min(group_start() + j + 1, taken_)] - start(j); }

 private:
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
