// The CRC-32C that ends a chunk of a Zarr array.
#include "../primitives/batch.cuh"
#include "../primitives/crc32.cuh"

using namespace shardpress;

constexpr u32 CRC_NBYTES = 4;
constexpr u32 RESIDUE = 0x48674BC7;  // the CRC-32C of anything that ends in its own

struct StripCall {
  Batch records;
  Batch payloads;
};

// Each chunk's slot has room for its checksum.
template <class Team>
SP_DEVICE void append(const Batch& chunks, u64 index) {
  if (index >= chunks.count) return;
  const u64 nbytes = chunks.sizes[index];
  const u32 checksum = crc::team_checksum<crc::CASTAGNOLI, Team>(chunks.chunk(index), nbytes);
  Team::sync();
  if (Team::thread() != 0) return;
  for (u32 at = 0; at < CRC_NBYTES; ++at) chunks.chunk(index)[nbytes + at] = u8(checksum >> 8 * at);
  chunks.sizes[index] = nbytes + CRC_NBYTES;
}

// A record that fails its checksum gets an empty payload, which no codec decodes to a chunk.
template <class Team>
SP_DEVICE void strip(const StripCall& call, u64 index) {
  if (index >= call.records.count) return;
  const u64 nbytes = call.records.sizes[index];
  const bool is_valid = call.records.in_bounds(index) && nbytes >= CRC_NBYTES &&
                        crc::team_checksum<crc::CASTAGNOLI, Team>(call.records.chunk(index), nbytes) == RESIDUE;
  if (Team::thread() != 0) return;
  call.payloads.offsets[index] = call.records.offsets[index];
  call.payloads.sizes[index] = is_valid ? nbytes - CRC_NBYTES : 0;
}

SP_CHECKSUM_KERNELS(zarr_chunks_append, append, Batch)
SP_CHECKSUM_KERNELS(zarr_chunks_strip, strip, StripCall)
