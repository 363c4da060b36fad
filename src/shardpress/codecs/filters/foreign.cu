// Undoes filters of Zarr and HDF5. The tables are our own, and each chunk has room at the same offset of `out`.
#include "any_width.cuh"

using namespace shardpress;
using namespace shardpress::filters;

struct UnshuffleCall {
  Batch in;
  u8* out;
  u64 item_nbytes;
};

extern "C" __global__ void __launch_bounds__(THREADS) unshuffle_any(const UnshuffleCall call) {
  __shared__ Shared shared;
  u8* out = settled(call.out + call.in.offsets[blockIdx.x]);
  unshuffle<Unshuffle, BytePlanes>(shared, call.in.chunk(blockIdx.x), out, u32(call.in.sizes[blockIdx.x]),
                                   u32(call.item_nbytes));
}

enum class Kind : u64 { unsigned_integer, signed_integer, real };

struct Type {
  u64 nbytes, is_big_endian;

  SP_DEVICE u32 place_of(u32 byte) const { return is_big_endian ? u32(nbytes) - 1 - byte : byte; }

  SP_DEVICE u64 load(const u8* at) const {
    u64 value = 0;
#pragma unroll
    for (u32 byte = 0; byte < sizeof(u64); byte++)
      if (byte < nbytes) value |= u64(at[place_of(byte)]) << 8 * byte;
    return value;
  }

  SP_DEVICE void store(u8* at, u64 value) const {
#pragma unroll
    for (u32 byte = 0; byte < sizeof(u64); byte++)
      if (byte < nbytes) at[place_of(byte)] = u8(value >> 8 * byte);
  }
};

struct SumCall {
  Batch in;
  u8* out;
  Type differences, sums;
  Kind kind;
};

// Every lane adds all 32 differences in order, and keeps the sum that is its own. The next 32 are loaded meanwhile.
// A parallel scan would round floats differently from Zarr.
template <class Sum, class Widen, class Bits>
SP_DEVICE void sum_in_order(const SumCall& call, Sum zero, Widen widen, Bits bits_of) {
  const u8* in = call.in.chunk(blockIdx.x);
  u8* out = settled(call.out + call.in.offsets[blockIdx.x]);
  const u64 count = call.in.sizes[blockIdx.x] / call.differences.nbytes;
  const auto load = [&](u64 item) {
    return item < count ? call.differences.load(in + item * call.differences.nbytes) : 0;
  };
  Sum sum = zero;
  for (u64 first = 0, next = load(lane_id()); first < count; first += WARP_SIZE) {
    const u64 item = first + lane_id(), difference = next;
    next = load(item + WARP_SIZE);
    Sum own = zero;
#pragma unroll
    for (u32 lane = 0; lane < WARP_SIZE; lane++) {
      sum += widen(wide_from_lane(difference, lane));
      if (lane == lane_id()) own = sum;
    }
    if (item < count) call.sums.store(out + item * call.sums.nbytes, bits_of(own));
  }
}

// One warp a chunk. A sum of floats starts from -0, which leaves any first item as it is.
extern "C" __global__ void __launch_bounds__(WARP_SIZE) sum_differences(const SumCall call) {
  const auto as_float = [](u64 bits) { return __uint_as_float(u32(bits)); };
  const auto of_double = [](double sum) { return u64(__double_as_longlong(sum)); };
  const u32 spare_bits = call.kind == Kind::signed_integer ? 64 - 8 * u32(call.differences.nbytes) : 0;
  if (call.kind != Kind::real)
    sum_in_order(
        call, u64(0), [=](u64 bits) { return u64(i64(bits << spare_bits) >> spare_bits); },
        [](u64 sum) { return sum; });
  else if (call.sums.nbytes == sizeof(float))
    sum_in_order(call, -0.0f, as_float, [](float sum) { return __float_as_uint(sum); });
  else if (call.differences.nbytes == sizeof(float))
    sum_in_order(call, -0.0, as_float, of_double);
  else
    sum_in_order(call, -0.0, [](u64 bits) { return __longlong_as_double(i64(bits)); }, of_double);
}
