#pragma once
#include "../numeric/items.cuh"

namespace shardpress::cascaded {

using namespace numeric;

constexpr u32 MAX_ENTRIES = 256;

// A chunk's dictionary, in shared memory.
template <class Word>
class DictionaryReader {
 public:
  // All lanes call it together.
  SP_DEVICE void read(Reader& in, LatentSize<Word> size) {
    const u32 length = u32(in.take_number(1)) + 1;
    const u8* stored = in.take(length * size.nbytes());
    for (u32 index = lane_id(); index < MAX_ENTRIES; index += WARP_SIZE) entries_[index] = 0;
    for (u32 index = lane_id(); index < length && !in.has_failed; index += WARP_SIZE)
      entries_[index] = Word(load_number(stored + index * size.nbytes(), size.nbytes())) << size.spare_bits();
    __syncwarp();
  }

  SP_DEVICE Word item_of(u32 index) const { return entries_[index % MAX_ENTRIES]; }

 private:
  Word entries_[MAX_ENTRIES];
};

}  // namespace shardpress::cascaded
