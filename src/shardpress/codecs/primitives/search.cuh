#pragma once
#include "types.cuh"

namespace shardpress {

// How many of the `count` ascending `values` are at most `value`. `count` is less than 2 * TOP_STEP, a power of two.
template <u32 TOP_STEP, class T>
SP_DEVICE u32 count_at_most(const T* values, u32 count, u32 value) {
  u32 found = 0;
#pragma unroll
  for (u32 step = TOP_STEP; step; step /= 2)
    if (found + step <= count && values[found + step - 1] <= value) found += step;
  return found;
}

}  // namespace shardpress
