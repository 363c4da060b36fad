// The data blocks of an LZ4 frame. A record is a little-endian word, then the payload: the word holds
// the payload's size, and its top bit says that the chunk did not shrink and is stored as it was.
#include "../primitives/bytes.cuh"
#include "records.cuh"

using namespace shardpress;

constexpr u32 WARPS = 8;
constexpr u32 THREADS = WARPS * WARP_SIZE;
constexpr u32 HEADER_NBYTES = 4;
constexpr u32 STORED_FLAG = 1u << 31;

struct PackCall {
  Batch chunks;
  Batch encoded;
  Batch records;  // has room for every chunk stored as it is

  SP_DEVICE bool shrank(u64 index) const { return encoded.sizes[index] < chunks.sizes[index]; }
};

struct UnpackCall {
  Batch records;
  Batch payloads;  // the same buffer, with tables of its own
  Output out;
};

struct Header {
  bool is_valid;
  bool is_stored;
  u32 payload_nbytes;
};

SP_DEVICE Header read_header(const Batch& records, u64 index) {
  if (!records.in_bounds(index) || records.sizes[index] < HEADER_NBYTES) return {};
  const u8* bytes = records.chunk(index);
  const u32 word = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | u32(bytes[3]) << 24;
  const u32 payload_nbytes = word & ~STORED_FLAG;
  return {payload_nbytes == records.sizes[index] - HEADER_NBYTES, word != payload_nbytes, payload_nbytes};
}

// One block in all: lays the records end to end.
extern "C" __global__ void __launch_bounds__(THREADS) lz4_frame_place(const PackCall call) {
  __shared__ u32 warp_sizes[WARPS];
  place_records(call.records, warp_sizes, [&](u64 index) {
    return HEADER_NBYTES + u32(min(call.encoded.sizes[index], call.chunks.sizes[index]));
  });
}

// One block a record.
extern "C" __global__ void __launch_bounds__(THREADS) lz4_frame_pack(const PackCall call) {
  const u64 index = blockIdx.x;
  const bool shrank = call.shrank(index);
  const u8* payload = shrank ? call.encoded.chunk(index) : call.chunks.chunk(index);
  const u32 nbytes = u32(call.records.sizes[index]) - HEADER_NBYTES;
  const u32 header = shrank ? nbytes : nbytes | STORED_FLAG;

  u8* record = call.records.chunk(index);
  if (threadIdx.x < HEADER_NBYTES) record[threadIdx.x] = header >> 8 * threadIdx.x;
  copy_bytes<THREADS>(record + HEADER_NBYTES, payload, nbytes, threadIdx.x);
}

// One thread a record, before the codec. Stored and broken records get no payload, which the codec refuses.
extern "C" __global__ void __launch_bounds__(THREADS) lz4_frame_locate(const UnpackCall call) {
  const u64 index = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= call.records.count) return;
  const Header header = read_header(call.records, index);
  const bool is_encoded = header.is_valid && !header.is_stored;
  call.payloads.offsets[index] = is_encoded ? call.records.offsets[index] + HEADER_NBYTES : 0;
  call.payloads.sizes[index] = is_encoded ? header.payload_nbytes : 0;
}

// One block a record, after the codec, whose refusal it replaces.
extern "C" __global__ void __launch_bounds__(THREADS) lz4_frame_copy_stored(const UnpackCall call) {
  const u64 index = blockIdx.x;
  const Header header = read_header(call.records, index);
  if (!header.is_valid || !header.is_stored) return;
  if (!call.out.in_bounds(index) || header.payload_nbytes > call.out.capacities[index]) return;
  const u8* payload = call.records.chunk(index) + HEADER_NBYTES;
  copy_bytes<THREADS>(call.out.chunks.chunk(index), payload, header.payload_nbytes, threadIdx.x);
  if (threadIdx.x == 0) call.out.report(index, {Status::ok, header.payload_nbytes});
}
