// What every filter's kernels do alike: a block takes a chunk through shared memory, a tile at a time.
#pragma once
#include "../primitives/batch.cuh"
#include "tile.cuh"

namespace shardpress::filters {

constexpr u64 MAX_CHUNK_NBYTES = 1 << 30;  // mirrors filter.py

// Mirrors Filter._run() in filter.py.
struct FilterCall {
  Batch in;
  u8* out;  // each chunk goes to the offset that it came from
  u64 out_nbytes;
  u64 item_nbytes;
  u64 phase;
  u64 is_big_endian;
};

struct Shared {
  Tile in, out;
};

// A Step converts `shared.in` to `shared.out` in its convert(shared, options...), for one tile after another. It takes
// groups of GROUP_NBYTES, which lie in IN_ROWS rows of the chunk before it and in OUT_ROWS rows after it.
template <class Step, class... Options>
SP_DEVICE void filter_bytes(Shared& shared, const u8* in, u8* out, u32 nbytes, u32 phase, Options... options) {
  static_assert(Step::GROUP_NBYTES <= THREADS, "the leftovers are copied in one step");
  const u32 start = min(phase, nbytes), end = nbytes - (nbytes - start) % Step::GROUP_NBYTES;
  Step step;
  for (u32 at = start; at < end; at += TILE_NBYTES) {
    const auto rows = [&](u32 count) {
      return Rows{start + (at - start) / count, (end - start) / count, min(end - at, TILE_NBYTES) / count};
    };
    shared.in.load<Step::IN_ROWS>(in, nbytes, rows(Step::IN_ROWS));
    __syncthreads();
    step.convert(shared, options...);
    __syncthreads();
    shared.out.store<Step::OUT_ROWS>(out, rows(Step::OUT_ROWS));
  }
  if (threadIdx.x < start) out[threadIdx.x] = in[threadIdx.x];
  if (end + threadIdx.x < nbytes) out[end + threadIdx.x] = in[end + threadIdx.x];
}

// The body of a kernel with one block a chunk. The tables are not trusted.
template <template <u32 ITEM_NBYTES> class Step, class... Options>
SP_DEVICE void filter_chunk(const FilterCall& call, Shared& shared, Options... options) {
  const u64 offset = call.in.offsets[blockIdx.x], size = call.in.sizes[blockIdx.x];
  if (!call.in.contains(offset, size) || offset + size > call.out_nbytes || size > MAX_CHUNK_NBYTES) return;
  const u8* in = settled(call.in.data + offset);
  u8* out = settled(call.out + offset);
  const u32 nbytes = u32(size), phase = u32(call.phase);
  switch (call.item_nbytes) {
    case 1:
      return filter_bytes<Step<1>>(shared, in, out, nbytes, phase, options...);
    case 2:
      return filter_bytes<Step<2>>(shared, in, out, nbytes, phase, options...);
    case 4:
      return filter_bytes<Step<4>>(shared, in, out, nbytes, phase, options...);
    case 8:
      return filter_bytes<Step<8>>(shared, in, out, nbytes, phase, options...);
  }
}

}  // namespace shardpress::filters
