// The steps of the byte shuffle. A shuffled chunk has a row for each byte of an item.
#pragma once
#include "../primitives/planes.cuh"
#include "filter.cuh"

namespace shardpress::filters {

template <u32 ITEM_NBYTES>
struct Shuffle {
  static constexpr u32 GROUP_NBYTES = ITEM_NBYTES, IN_ROWS = 1, OUT_ROWS = ITEM_NBYTES;

  SP_DEVICE void convert(Shared& shared) {
    shared.out.set_share<ITEM_NBYTES>(split_planes<ITEM_NBYTES>(shared.in.share()));
  }
};

template <u32 ITEM_NBYTES>
struct Unshuffle {
  static constexpr u32 GROUP_NBYTES = ITEM_NBYTES, IN_ROWS = ITEM_NBYTES, OUT_ROWS = 1;

  SP_DEVICE void convert(Shared& shared) {
    shared.out.set_share(join_planes<ITEM_NBYTES>(shared.in.share<ITEM_NBYTES>()));
  }
};

}  // namespace shardpress::filters
