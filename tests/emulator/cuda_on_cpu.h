// Enough of CUDA C++ for the kernels to compile, unchanged, with a host compiler. See scheduler.cpp.
#pragma once
#include <math.h>

#include <cstdint>
#include <cstring>
#include <limits>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// Blocks run one after another, so a static serves. The scheduler fills this section with noise before each.
#define __shared__ static __attribute__((section("emulated_shared")))

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

struct Index {
  unsigned x, y = 1, z = 1;  // only x is emulated, so the others suit only blockDim and gridDim
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Posts `value`, waits for the rest of the warp and returns all 32 values. Lanes that meet at different
// kinds of collective are an error, as is any mask but the full one.
enum class Collective { sync, shuffle, vote, match, reduce };
const unsigned* exchange(Collective kind, unsigned mask, unsigned value);
void block_barrier();

inline unsigned lane() { return threadIdx.x % 32; }
inline unsigned shuffle(unsigned mask, unsigned value, unsigned from) {
  return exchange(Collective::shuffle, mask, value)[from % 32];
}
template <class Combine>
unsigned reduce(unsigned mask, unsigned value, Combine combine) {
  const unsigned* values = exchange(Collective::reduce, mask, value);
  value = values[0];
  for (unsigned lane = 1; lane < 32; lane++) value = combine(value, values[lane]);
  return value;
}

// As on a GPU: it saturates, and NaN gives no particular value.
template <class Integer>
Integer nearest_integer(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (!(value > double(Limits::min()))) return Limits::min();
  return value >= double(Limits::max()) ? Limits::max() : Integer(__builtin_rint(value));
}

}  // namespace emulator

// A library's statics lie close together.
inline size_t __cvta_generic_to_shared(const void* pointer) { return uintptr_t(pointer) - uintptr_t(&threadIdx); }
inline void* __cvta_shared_to_generic(unsigned address) { return (void*)(uintptr_t(&threadIdx) + int(address)); }

inline void __syncthreads() { emulator::block_barrier(); }
inline void __barrier_sync(unsigned) { emulator::block_barrier(); }
inline bool __syncthreads_or(bool vote) {
  static bool has_vote;
  has_vote = false;
  __syncthreads();
  has_vote |= vote;
  __syncthreads();
  const bool result = has_vote;
  __syncthreads();
  return result;
}
inline void __syncwarp(unsigned mask = ~0u) { emulator::exchange(emulator::Collective::sync, mask, 0); }

inline unsigned __shfl_sync(unsigned mask, unsigned value, unsigned from) {
  return emulator::shuffle(mask, value, from);
}
inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned bits) {
  return emulator::shuffle(mask, value, emulator::lane() ^ bits);
}
inline unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned distance) {
  const unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, lane >= distance ? lane - distance : lane);
}
inline unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned distance) {
  const unsigned lane = emulator::lane();
  return emulator::shuffle(mask, value, lane + distance < 32 ? lane + distance : lane);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned* votes = emulator::exchange(emulator::Collective::vote, mask, vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < 32; lane++) bits |= votes[lane] << lane;
  return bits;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline unsigned __match_any_sync(unsigned mask, unsigned value) {
  const unsigned* values = emulator::exchange(emulator::Collective::match, mask, value);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < 32; lane++) bits |= unsigned(values[lane] == value) << lane;
  return bits;
}

template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value) {
  return emulator::reduce(mask, value, [](unsigned a, unsigned b) { return a + b; });
}
inline unsigned __reduce_or_sync(unsigned mask, unsigned value) {
  return emulator::reduce(mask, value, [](unsigned a, unsigned b) { return a | b; });
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value) {
  return emulator::reduce(mask, value, [](unsigned a, unsigned b) { return min(a, b); });
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  return emulator::reduce(mask, value, [](unsigned a, unsigned b) { return max(a, b); });
}

// Threads switch only at collectives, so a plain update is atomic.
template <class T>
T atomicExch(T* address, T value) {
  const T old = *address;
  *address = value;
  return old;
}
template <class T>
T atomicCAS(T* address, T expected, T value) {
  return atomicExch(address, *address == expected ? value : *address);
}
template <class T>
T atomicAdd(T* address, T value) {
  return atomicExch(address, T(*address + value));
}
template <class T>
T atomicOr(T* address, T value) {
  return atomicExch(address, T(*address | value));
}
template <class T>
T atomicXor(T* address, T value) {
  return atomicExch(address, T(*address ^ value));
}
template <class T>
T atomicMin(T* address, T value) {
  return atomicExch(address, min(*address, value));
}
template <class T>
T atomicMax(T* address, T value) {
  return atomicExch(address, max(*address, value));
}

inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __ffs(unsigned value) { return __builtin_ffs(value); }
inline int __clz(unsigned value) { return value ? __builtin_clz(value) : 32; }
inline int __clzll(unsigned long long value) { return value ? __builtin_clzll(value) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (unsigned shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xff) * (b >> shift & 0xff);
  return sum;
}
inline int __dp4a(int a, int b, int sum) {
  for (unsigned shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
inline unsigned __brev(unsigned value) {
  value = (value & 0x55555555) << 1 | (value >> 1 & 0x55555555);
  value = (value & 0x33333333) << 2 | (value >> 2 & 0x33333333);
  return __builtin_bswap32((value & 0x0f0f0f0f) << 4 | (value >> 4 & 0x0f0f0f0f));
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline int __float2int_rn(float value) { return emulator::nearest_integer<int>(value); }
inline long long __double2ll_rn(double value) { return emulator::nearest_integer<long long>(value); }

inline uint64_t joined(unsigned low, unsigned high) { return uint64_t(high) << 32 | low; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) { return joined(low, high) >> shift % 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return joined(low, high) << shift % 32 >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return joined(low, high) << min(shift, 32u) >> 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (unsigned i = 0; i < 4; i++)
    result |= unsigned(joined(low, high) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
