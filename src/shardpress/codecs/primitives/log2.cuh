// A logarithm in integers, so that every device agrees on it.
#pragma once
#include "warp.cuh"

namespace shardpress {

// In 256ths, to within 0.01. `value` is from 1 to 2^23.
SP_DEVICE u32 approximate_log2(u32 value) {
  const u32 whole = highest_bit(value), fraction = (value << 8 >> whole) - 256;
  return 256 * whole + fraction + (89 * fraction * (256 - fraction) >> 16);
}

}  // namespace shardpress
