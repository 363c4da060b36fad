// The CRC-32C that ends a chunk of a Zarr array. One warp takes a chunk.
#include "../primitives/batch.cuh"
#include "../primitives/crc32.cuh"

using namespace shardpress;

constexpr u32 WARPS = 2, THREADS = WARPS * WARP_SIZE, CRC_NBYTES = 4;
constexpr u32 RESIDUE = 0x48674BC7;  // the CRC-32C of anything that ends in its own

struct StripCall {
  Batch records;
  Batch payloads;
};

// Each chunk's slot has room for its checksum.
extern "C" __global__ void __launch_bounds__(THREADS) zarr_chunks_append(const Batch chunks) {
  const u64 index = u64(blockIdx.x) * WARPS + warp_id();
  if (index >= chunks.count) return;
  const u64 nbytes = chunks.sizes[index];
  const u32 checksum = crc::warp_checksum<crc::CASTAGNOLI>(chunks.chunk(index), nbytes);
  __syncwarp();
  if (lane_id() != 0) return;
  for (u32 at = 0; at < CRC_NBYTES; ++at) chunks.chunk(index)[nbytes + at] = u8(checksum >> 8 * at);
  chunks.sizes[index] = nbytes + CRC_NBYTES;
}

// A record that fails its checksum gets an empty payload, which no codec decodes to a chunk.
extern "C" __global__ void __launch_bounds__(THREADS) zarr_chunks_strip(const StripCall call) {
  const u64 index = u64(blockIdx.x) * WARPS + warp_id();
  if (index >= call.records.count) return;
  const u64 nbytes = call.records.sizes[index];
  const bool is_valid = call.records.in_bounds(index) && nbytes >= CRC_NBYTES &&
                        crc::warp_checksum<crc::CASTAGNOLI>(call.records.chunk(index), nbytes) == RESIDUE;
  if (lane_id() != 0) return;
  call.payloads.offsets[index] = call.records.offsets[index];
  call.payloads.sizes[index] = is_valid ? nbytes - CRC_NBYTES : 0;
}
