#include "batch.cuh"
#include "crc32.cuh"

using namespace shardpress;

constexpr u64 NO_CHECKSUM = ~0ull;  // equals no CRC-32

struct ChecksumCall {
  Batch in;
  u64* checksums;
};

template <class Team>
SP_DEVICE void checksum_chunk(const ChecksumCall& call, u64 index) {
  if (index >= call.in.count) return;
  u64 checksum = NO_CHECKSUM;
  if (call.in.in_bounds(index))
    checksum = crc::team_checksum<crc::IEEE, Team>(call.in.chunk(index), call.in.sizes[index]);
  if (Team::thread() == 0) call.checksums[index] = checksum;
}

SP_CHECKSUM_KERNELS(crc32, checksum_chunk, ChecksumCall)
