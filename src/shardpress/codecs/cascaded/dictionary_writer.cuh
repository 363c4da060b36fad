#pragma once
#include "dictionary_reader.cuh"

namespace shardpress::cascaded {

constexpr u32 GOLDEN_RATIO = 2654435769u;

// Its top bits are the best.
template <class Word>
SP_DEVICE u32 hash_of(Word word) {
  return (u32(word) ^ u32(u64(word) >> 32) * GOLDEN_RATIO) * GOLDEN_RATIO;
}

// A chunk's distinct items, in a hash table in shared memory. A binary search is slower: its steps share banks.
// The dictionary is written sorted, so that near items have near latents.
// All lanes make every call together, but for `index_of`.
template <class Word>
class DictionaryWriter {
 public:
  // Fails if there are too many.
  SP_DEVICE bool collect(const Items<Word>& items) {
#pragma unroll 1
    for (u32 slot = lane_id(); slot < SLOTS; slot += WARP_SIZE) slots_[slot] = EMPTY;
    __syncwarp();
    u32 length = 0;
    for (u32 first = 0; first < items.count; first += TILE_LENGTH) {
      const Group<Word> values = items.load_tile(first);
      items.prefetch_tile(first + TILE_LENGTH);
      u32 doubtful = 0;
      SP_FOR_GROUP(j) doubtful |= u32(!holds(home_of(values.at[j]), values.at[j])) << j;
      doubtful &= present_in_group(items.tile_length(first));
      while (any_lane(doubtful)) {
        const Word item = items.at(first + (doubtful ? group_start() + lowest_bit(doubtful) : 0));
        if (try_to_add(item, length)) doubtful &= doubtful - 1;
        if (length > MAX_ENTRIES) return false;
      }
    }
    sort(length);
    return true;
  }

  // In the sorted dictionary. For an item that was not collected, it is any.
  SP_DEVICE u32 index_of(Word item) const { return ranks_[slots_[find(item)] % MAX_ENTRIES]; }

  SP_DEVICE void write(Writer& out, LatentSize<Word> size) const {
    out.put_number(length_ - 1, 1);
    u8* room = out.reserve(length_ * size.nbytes());
    for (u32 entry = lane_id(); entry < length_ && out.fits(); entry += WARP_SIZE)
      store_number(room + ranks_[entry] * size.nbytes(), entries_[entry] >> size.spare_bits(), size.nbytes());
  }

 private:
  static constexpr u32 SLOT_BITS = 10, SLOTS = 1 << SLOT_BITS, EMPTY = MAX_ENTRIES;

  SP_DEVICE static u32 home_of(Word item) { return hash_of(item) >> (32 - SLOT_BITS); }

  SP_DEVICE bool holds(u32 slot, Word item) const {
    const u32 entry = slots_[slot];
    return (entry != EMPTY) & (entries_[entry % MAX_ENTRIES] == item);
  }

  // The slot that holds the item, or the empty one where it belongs.
  SP_DEVICE u32 find(Word item) const {
    u32 slot = home_of(item);
#pragma unroll 1
    while (slots_[slot] != EMPTY && entries_[slots_[slot]] != item) slot = (slot + 1) % SLOTS;
    return slot;
  }

  // Of the lanes that want the same empty slot, all but the first must try again. `length` counts past the limit.
  SP_DEVICE bool try_to_add(Word item, u32& length) {
    const u32 slot = find(item), earlier_lanes = low_bits(lane_id());
    const bool is_known = slots_[slot] != EMPTY, is_first = !(__match_any_sync(ALL_LANES, slot) & earlier_lanes);
    const u32 adders = ballot(!is_known && is_first), entry = length + __popc(adders & earlier_lanes);
    length += __popc(adders);
    __syncwarp();
    if (!is_known && is_first && entry < MAX_ENTRIES) slots_[slot] = entry, entries_[entry] = item;
    __syncwarp();
    return is_known || is_first;
  }

  SP_DEVICE void sort(u32 length) {
#pragma unroll 1
    for (u32 entry = lane_id(); entry < length; entry += WARP_SIZE) {
      u32 rank = 0;
#pragma unroll 4
      for (u32 other = 0; other < length; other++) rank += as_signed(entries_[other]) < as_signed(entries_[entry]);
      ranks_[entry] = rank;
    }
    if (lane_id() == 0) length_ = length;
    __syncwarp();
  }

  Word entries_[MAX_ENTRIES];  // in the order in which they were found
  u16 slots_[SLOTS];
  u8 ranks_[MAX_ENTRIES];
  u32 length_;
};

}  // namespace shardpress::cascaded
