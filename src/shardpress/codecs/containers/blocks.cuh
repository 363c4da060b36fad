// Records that put a header, and perhaps a trailer, around an encoded chunk, or around the chunk itself if it did
// not shrink.
//
// A Framing has HEADER_NBYTES and TRAILER_NBYTES; read_header(record); and, for a whole warp,
// write_around(record, payload, content, is_stored) and is_intact(record, payload, content).
#pragma once
#include "../primitives/input.cuh"
#include "records.cuh"

namespace shardpress {
namespace blocks {

constexpr u32 WARPS = 8, THREADS = WARPS * WARP_SIZE;

struct PackCall {
  Batch chunks;
  Batch encoded;
  Batch records;  // has room for every chunk stored as it is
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

SP_DEVICE Input chunk_of(const Batch& batch, u64 index) { return {batch.chunk(index), u32(batch.sizes[index])}; }

template <class Framing>
SP_DEVICE Header checked_header(const Batch& records, u64 index) {
  constexpr u64 AROUND_NBYTES = Framing::HEADER_NBYTES + Framing::TRAILER_NBYTES;
  if (!records.in_bounds(index)) return {};
  const Header header = Framing::read_header(chunk_of(records, index));
  return header.payload_nbytes + AROUND_NBYTES == records.sizes[index] ? header : Header{};
}

// One block in all: lays the records end to end.
template <class Framing>
SP_DEVICE void place(const PackCall& call, u32 (&warp_sizes)[WARPS]) {
  place_records(call.records, warp_sizes, [&](u64 index) {
    const u32 payload_nbytes = u32(min(call.encoded.sizes[index], call.chunks.sizes[index]));
    return Framing::HEADER_NBYTES + payload_nbytes + Framing::TRAILER_NBYTES;
  });
}

// One block a record.
template <class Framing>
SP_DEVICE void pack(const PackCall& call) {
  const u64 index = blockIdx.x;
  const Input content = chunk_of(call.chunks, index), encoded = chunk_of(call.encoded, index);
  const bool is_stored = encoded.nbytes >= content.nbytes;
  const Input payload = is_stored ? content : encoded;
  u8* const record = call.records.chunk(index);
  copy_bytes<THREADS>(record + Framing::HEADER_NBYTES, payload.bytes, payload.nbytes, threadIdx.x);
  if (warp_id() == 0) Framing::write_around(record, payload, content, is_stored);
}

// One thread a record, before the codec. Stored and broken records get no payload, which the codec refuses.
template <class Framing>
SP_DEVICE void locate(const UnpackCall& call) {
  const u64 index = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= call.records.count) return;
  const Header header = checked_header<Framing>(call.records, index);
  const bool is_encoded = header.is_valid && !header.is_stored;
  call.payloads.offsets[index] = is_encoded ? call.records.offsets[index] + Framing::HEADER_NBYTES : 0;
  call.payloads.sizes[index] = is_encoded ? header.payload_nbytes : 0;
}

// One block a record, after the codec: copies what is stored, and gives the last word on each record.
template <class Framing>
SP_DEVICE void finish(const UnpackCall& call) {
  const u64 index = blockIdx.x;
  const Header header = checked_header<Framing>(call.records, index);
  if (!header.is_valid || !call.out.in_bounds(index)) return;
  const Input record = chunk_of(call.records, index);
  const Input payload{record.bytes + Framing::HEADER_NBYTES, header.payload_nbytes};
  if (header.is_stored) {
    if (payload.nbytes > call.out.capacities[index]) return;
    copy_bytes<THREADS>(call.out.chunks.chunk(index), payload.bytes, payload.nbytes, threadIdx.x);
  }
  if (warp_id() != 0 || (!header.is_stored && Status(call.out.statuses[index]) != Status::ok)) return;

  const Input content = header.is_stored ? payload : chunk_of(call.out.chunks, index);
  const bool is_intact = Framing::is_intact(record, payload, content);
  __syncwarp();
  if (lane_id() == 0)
    call.out.report(index, is_intact ? Result{Status::ok, content.nbytes} : Result{Status::corrupt, 0});
}

}  // namespace blocks
}  // namespace shardpress

// Defines NAME_place, NAME_pack, NAME_locate and NAME_finish.
#define SP_BLOCK_CONTAINER_KERNELS(NAME, FRAMING)                                                           \
  extern "C" __global__ void __launch_bounds__(blocks::THREADS) NAME##_place(const blocks::PackCall call) { \
    __shared__ u32 warp_sizes[blocks::WARPS];                                                               \
    blocks::place<FRAMING>(call, warp_sizes);                                                               \
  }                                                                                                         \
  SP_BLOCK_CONTAINER_KERNEL(NAME, FRAMING, pack, PackCall)                                                  \
  SP_BLOCK_CONTAINER_KERNEL(NAME, FRAMING, locate, UnpackCall)                                              \
  SP_BLOCK_CONTAINER_KERNEL(NAME, FRAMING, finish, UnpackCall)

#define SP_BLOCK_CONTAINER_KERNEL(NAME, FRAMING, STEP, CALL)                                             \
  extern "C" __global__ void __launch_bounds__(blocks::THREADS) NAME##_##STEP(const blocks::CALL call) { \
    blocks::STEP<FRAMING>(call);                                                                         \
  }
