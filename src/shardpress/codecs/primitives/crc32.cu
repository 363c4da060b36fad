#include "batch.cuh"
#include "crc32.cuh"

using namespace shardpress;

constexpr u32 WARPS = 2, THREADS = WARPS * WARP_SIZE;
constexpr u64 NO_CHECKSUM = ~0ull;  // equals no CRC-32

struct ChecksumCall {
  Batch in;
  u64* checksums;
};

// One warp a chunk.
extern "C" __global__ void __launch_bounds__(THREADS) crc32(const ChecksumCall call) {
  const u64 index = u64(blockIdx.x) * WARPS + warp_id();
  if (index >= call.in.count) return;
  u64 checksum = NO_CHECKSUM;
  if (call.in.in_bounds(index)) checksum = crc::warp_checksum<crc::IEEE>(call.in.chunk(index), call.in.sizes[index]);
  if (lane_id() == 0) call.checksums[index] = checksum;
}
