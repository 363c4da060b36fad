// Moves records from the codec's slots to where they lie end to end.
#include "../primitives/bytes.cuh"
#include "records.cuh"

using namespace shardpress;

constexpr u32 PLACE_WARPS = 4;  // few enough for records of 16 MiB
constexpr u32 PLACE_THREADS = PLACE_WARPS * WARP_SIZE, PACK_THREADS = 256;

struct PackCall {
  Batch encoded;
  Batch records;  // has room for every slot's worth
  u64 parts;      // of each record
};

// One block in all.
extern "C" __global__ void __launch_bounds__(PLACE_THREADS) end_to_end_place(const PackCall call) {
  __shared__ u32 warp_sizes[PLACE_WARPS];
  place_records(call.records, warp_sizes, [&](u64 index) { return u32(call.encoded.sizes[index]); });
}

// One block for each part of a record.
extern "C" __global__ void __launch_bounds__(PACK_THREADS) end_to_end_pack(const PackCall call) {
  const u32 parts = call.parts, index = blockIdx.x / parts, nbytes = u32(call.records.sizes[index]);
  const u32 part_nbytes = (nbytes + parts - 1) / parts, start = min(blockIdx.x % parts * part_nbytes, nbytes);
  copy_bytes<PACK_THREADS>(call.records.chunk(index) + start, call.encoded.chunk(index) + start,
                           min(part_nbytes, nbytes - start), threadIdx.x);
}
