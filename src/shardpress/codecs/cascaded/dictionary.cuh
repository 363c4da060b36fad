#pragma once
#include "../numeric/items.cuh"

namespace shardpress::cascaded {

using namespace numeric;

// A chunk's distinct items, in shared memory. Ours is sorted, so that near items have near latents.
// All lanes make every call together, but for the look-ups.
template <class Word>
struct Dictionary {
  static constexpr u32 CAPACITY = 256;

  Word entries[CAPACITY];

  SP_DEVICE Word item_of(u32 index) const { return entries[index % CAPACITY]; }

  // Of the first entry that is no less. CUDA 13.0 miscompiles this search if it moves a pointer instead.
  SP_DEVICE u32 index_of(Word item) const {
    u32 index = 0;
#pragma unroll
    for (u32 step = CAPACITY / 2; step; step /= 2)
      index += step * (as_signed(entries[index + step - 1]) < as_signed(item));
    return index;
  }

  // Returns the number of entries, or 0 if there are too many.
  SP_DEVICE u32 collect(const Items<Word>& items) {
    fill(~Word(0) >> 1);  // so that unused entries sort last
    __syncwarp();
    u32 length = 0;
    for (u32 first = 0; first < items.count; first += TILE_LENGTH) {
      const Group<Word> values = items.load_tile(first);
      items.prefetch_tile(first + TILE_LENGTH);
      u32 missing = 0;
      SP_FOR_GROUP(j) {
        const u32 index = index_of(values.at[j]);
        missing |= u32(index >= length || entries[index] != values.at[j]) << j;
      }
      missing &= present_in_group(items.tile_length(first));
      while (const u32 lanes = ballot(missing)) {
        if (length == CAPACITY) return 0;
        const Word item = items.at(first + from_lane(group_start() + trailing_zeros(missing), lowest_bit(lanes)));
        insert(item, length++);
        SP_FOR_GROUP(j) missing &= ~(u32(values.at[j] == item) << j);
      }
    }
    return length;
  }

  SP_DEVICE void write(Writer& out, u32 length, LatentSize<Word> size) const {
    out.put_number(length - 1, 1);
    u8* room = out.reserve(length * size.nbytes());
    for (u32 index = lane_id(); index < length && out.fits(); index += WARP_SIZE)
      store_number(room + index * size.nbytes(), entries[index] >> size.spare_bits(), size.nbytes());
  }

  SP_DEVICE void read(Reader& in, LatentSize<Word> size) {
    const u32 length = u32(in.take_number(1)) + 1;
    const u8* stored = in.take(length * size.nbytes());
    fill(0);
    for (u32 index = lane_id(); index < length && !in.has_failed; index += WARP_SIZE)
      entries[index] = Word(load_number(stored + index * size.nbytes(), size.nbytes())) << size.spare_bits();
    __syncwarp();
  }

 private:
  SP_DEVICE void fill(Word value) {
    for (u32 index = lane_id(); index < CAPACITY; index += WARP_SIZE) entries[index] = value;
  }

  // From the top down, each entry becomes the median of itself, the one before it and the item.
  SP_DEVICE void insert(Word item, u32 length) {
#pragma unroll 1
    for (u32 row = length / WARP_SIZE + 1; row-- > 0;) {
      const u32 index = row * WARP_SIZE + lane_id();
      const auto least = min(as_signed(entries[index]), as_signed(item));
      const auto median = index ? max(as_signed(entries[index - 1]), least) : least;
      __syncwarp();
      entries[index] = Word(median);
    }
    __syncwarp();
  }
};

}  // namespace shardpress::cascaded
