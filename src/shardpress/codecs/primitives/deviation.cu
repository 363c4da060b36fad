// How far some items are from their originals, if each has the same bits or is a float within a bound.
#include "warp.cuh"

using namespace shardpress;

constexpr u32 THREADS = 256, LOADS = 4;

// Mirrors deviation.py.
struct DeviationCall {
  const u8 *before, *after;  // aligned to their items
  u64 count, item_nbytes;
  double bound, share, fill_values[2];
  u64 blocks;
  double* found;  // for each warp its largest error, or infinity if it met any other difference
};

SP_DEVICE double value_of(u8 bits) { return bits; }
SP_DEVICE double value_of(u32 bits) { return __uint_as_float(bits); }
SP_DEVICE double value_of(u64 bits) { return __longlong_as_double(bits); }

template <class Word>
SP_DEVICE double largest_error(const DeviationCall& call) {
  const double infinity = value_of(0x7F800000u);
  const Word *before = reinterpret_cast<const Word*>(call.before), *after = reinterpret_cast<const Word*>(call.after);
  double largest = 0;
  for (u64 at = u64(blockIdx.x) * THREADS * LOADS + threadIdx.x; at < call.count; at += call.blocks * THREADS * LOADS) {
    Word olds[LOADS], news[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const u64 own = min(at + i * THREADS, call.count - 1);
      olds[i] = before[own], news[i] = after[own];
    }
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const double old = value_of(olds[i]), now = value_of(news[i]), error = fabs(now - old);
      bool is_allowed = error <= call.bound + __dmul_rn(call.share, fabs(old));
      for (const double fill_value : call.fill_values) is_allowed &= old != fill_value && now != fill_value;
      if (olds[i] != news[i]) largest = fmax(largest, is_allowed ? error : infinity);
    }
  }
  return largest;
}

extern "C" __global__ void __launch_bounds__(THREADS) find_deviation(const DeviationCall call) {
  const double own = call.item_nbytes == 8   ? largest_error<u64>(call)
                     : call.item_nbytes == 4 ? largest_error<u32>(call)
                                             : largest_error<u8>(call);
  const u64 bits = __double_as_longlong(own);  // they order as the errors do
  const u32 high = warp_max(u32(bits >> 32)), low = warp_max(bits >> 32 == high ? u32(bits) : 0);
  if (lane_id() == 0) call.found[blockIdx.x * (THREADS / WARP_SIZE) + warp_id()] = value_of(u64(high) << 32 | low);
}
