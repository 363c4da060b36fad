// The least and the greatest of some floats, leaving out NaN, infinities and a list of magnitudes.
#include "bytes.cuh"

using namespace shardpress;

constexpr u32 THREADS = 256, LOADS = 8;
constexpr u32 IGNORED = 128;  // mirrors extremes.py

struct ExtremesCall {
  const u8* items;  // aligned to their size
  u64 count, item_nbytes, is_big_endian;
  u64 infinity;        // its bits
  const u64* ignored;  // the bits of IGNORED magnitudes, rising
  u64 blocks;
  i64* found;  // for each block its least and its greatest rank: the magnitude's bits, with the float's sign
};

SP_DEVICE bool is_listed(const u64* ignored, u64 magnitude) {
  u32 at = 0;
#pragma unroll
  for (u32 step = IGNORED / 2; step; step /= 2) at += ignored[at + step] <= magnitude ? step : 0;
  return ignored[at] == magnitude;
}

// Only a value that would widen the range is looked up, and a run of one fill value only once.
template <class Word, class Rank>
SP_DEVICE void scan(const ExtremesCall& call, const u64* ignored, i64& least, i64& greatest) {
  constexpr Word MAGNITUDE = Word(~Word(0)) >> 1;
  const Word* items = reinterpret_cast<const Word*>(call.items);
  const Word infinity = Word(call.infinity), first_ignored = Word(ignored[0]);
  const Word absent = call.is_big_endian ? reverse_bytes(infinity) : infinity;
  Rank low = Rank(infinity), high = -low;
  Word last_ignored = infinity;
  for (u64 at = u64(blockIdx.x) * THREADS * LOADS + threadIdx.x; at < call.count; at += call.blocks * THREADS * LOADS) {
    Word words[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) words[i] = at + i * THREADS < call.count ? items[at + i * THREADS] : absent;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const Word word = call.is_big_endian ? reverse_bytes(words[i]) : words[i], magnitude = word & MAGNITUDE;
      const Rank rank = word == magnitude ? Rank(magnitude) : -Rank(magnitude);
      if (magnitude >= infinity || magnitude == last_ignored || (rank >= low && rank <= high)) continue;
      if (magnitude >= first_ignored && is_listed(ignored, magnitude))
        last_ignored = magnitude;
      else
        low = rank < low ? rank : low, high = rank > high ? rank : high;
    }
  }
  least = low, greatest = high;
}

extern "C" __global__ void __launch_bounds__(THREADS) find_extremes(const ExtremesCall call) {
  __shared__ u64 ignored[IGNORED];
  __shared__ i64 least[THREADS], greatest[THREADS];
  const u32 own = threadIdx.x;
  if (own < IGNORED) ignored[own] = call.ignored[own];
  __syncthreads();
  if (call.item_nbytes == 2) scan<u16, i32>(call, ignored, least[own], greatest[own]);
  if (call.item_nbytes == 4) scan<u32, i32>(call, ignored, least[own], greatest[own]);
  if (call.item_nbytes == 8) scan<u64, i64>(call, ignored, least[own], greatest[own]);
  for (u32 half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (own < half && least[own + half] < least[own]) least[own] = least[own + half];
    if (own < half && greatest[own + half] > greatest[own]) greatest[own] = greatest[own + half];
  }
  if (own == 0) call.found[2 * blockIdx.x] = least[0], call.found[2 * blockIdx.x + 1] = greatest[0];
}
