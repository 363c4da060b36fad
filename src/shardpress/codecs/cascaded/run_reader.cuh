#pragma once
#include "../numeric/value_reader.cuh"

namespace shardpress::cascaded {

using namespace numeric;

// Reads tiles of lengths, and repeats staged values that often. All lanes make every call together.
template <class Word>
class RunReader {
 public:
  // Where each of a tile's runs ends in the chunk. `repeat` looks up to a warp past the tile.
  struct alignas(VECTOR_NBYTES) Ends {
    u32 at[TILE_LENGTH + WARP_SIZE];
  };

  // The list of ends is also where the lengths are unpacked.
  union Shared {
    Fields<u32> fields;
    Ends ends;
  };

  SP_DEVICE RunReader(Shared& shared, const Items<Word, u8>& items)
      : shared_(shared), items_(items), lengths_({sizeof(u32)}) {}

  SP_DEVICE bool has_filled_chunk() const { return end_ == items_.count; }

  SP_DEVICE bool read_lengths(Reader& in, u32 runs) {
    if (!lengths_.read(shared_.fields, in, runs) || lengths_.exceptions != ExceptionKind::none) return false;
    Group<u32>& ends = lengths_.latents;
    const u32 present = present_in_group(runs);
    u32 sum = 0;
    // Cut down to one more than the chunk holds, a tile's lengths cannot overflow.
    SP_FOR_GROUP(j) ends.at[j] = sum += present >> j & 1 ? min(ends.at[j], items_.count) + 1 : 0;
    const Share share = share_of(sum);
    start_ = end_;
    end_ += share.total;
    __syncwarp();
    SP_FOR_GROUP(j) shared_.ends.at[group_start() + j] = present >> j & 1 ? start_ + share.start + ends.at[j] : NEVER;
    shared_.ends.at[TILE_LENGTH + lane_id()] = NEVER;
    __syncwarp();
    return end_ <= items_.count;
  }

  SP_DEVICE void repeat(StagedItems<Word>& values) const {
    const u32 item_nbytes = items_.size().nbytes();
    if (item_nbytes == sizeof(Word))
      repeat_as<Word>(values);
    else if constexpr (sizeof(Word) == sizeof(u32))
      item_nbytes == sizeof(u16) ? repeat_as<u16>(values) : repeat_as<u8>(values);
  }

 private:
  static constexpr u32 NEVER = ~0u;

  // For each 32 items, the next 32 runs mark where they end, and a lane counts the marks before its item.
  template <class Item>
  SP_DEVICE void repeat_as(StagedItems<Word>& values) const {
    const bool is_aligned = !misalignment(items_.data, sizeof(Item));
    for (u32 first = start_, run = 0; first < end_; first += WARP_SIZE) {
      const u32 last_items = warp_or(shift_left_or_zero(1, shared_.ends.at[run + lane_id()] - 1 - first));
      const u32 index = first + lane_id(), own_run = run + __popc(last_items & low_bits(lane_id()));
      run += __popc(last_items);
      if (index >= end_) continue;
      const Item item = *reinterpret_cast<const Item*>(values.address(own_run * sizeof(Item)));
      if (is_aligned)
        reinterpret_cast<Item*>(items_.data)[index] = item;
      else
        store_number(items_.address(index), item, sizeof(Item));
    }
  }

  Shared& shared_;
  const Items<Word, u8>& items_;
  TileReader<u32> lengths_;
  u32 start_ = 0, end_ = 0;
};

}  // namespace shardpress::cascaded
