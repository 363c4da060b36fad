// The two sums are of big-endian 16-bit words, modulo 65,535. The second weighs each word by its distance from the end.
#include "batch.cuh"
#include "vectors.cuh"

using namespace shardpress;

using Team = Block<256>;

constexpr u32 MODULUS = 65535, CHECKSUM_NBYTES = 4;

struct CheckCall {
  Batch chunks, kept;
  u64 dropped_nbytes;
};

// One block a chunk. `kept` may be `chunks` itself.
SP_TEAM_KERNEL(fletcher32_check, Team, 32)(const CheckCall call) {
  __shared__ u32 totals[2][Team::WARPS];
  const u64 index = blockIdx.x, offset = call.chunks.offsets[index], size = call.chunks.sizes[index];
  const bool has_checksum = call.chunks.in_bounds(index) && size >= CHECKSUM_NBYTES && size >> 31 == 0;
  const u8* data = call.chunks.chunk(index);
  const u32 nbytes = has_checksum ? u32(size) - CHECKSUM_NBYTES : 0, word_count = (nbytes + 1) / 2;
  u64 plain = 0, weighted = 0;
#pragma unroll 4
  for (u32 at = threadIdx.x * VECTOR_NBYTES; at < nbytes; at += Team::THREADS * VECTOR_NBYTES) {
    const Words<VECTOR_WORDS> pairs = load_vectors<1>(data, nbytes, at);
    u32 sum = 0, by_place = 0;
#pragma unroll
    for (u32 i = 0; i < 2 * VECTOR_WORDS; i++) {
      const u32 word = __byte_perm(pairs.at[i / 2], 0, i % 2 ? 0x4423 : 0x4401);
      sum += word, by_place += i * word;
    }
    plain += sum;
    weighted += u64((word_count - at / 2) % MODULUS + MODULUS) * sum - by_place;
  }
  const u32 first = team_scan<Sum, Team>(u32(plain % MODULUS), totals[0]).total % MODULUS;
  const u32 second = team_scan<Sum, Team>(u32(weighted % MODULUS), totals[1]).total % MODULUS;
  if (threadIdx.x) return;
  const u32 stored = has_checksum ? u32(load_integer<CHECKSUM_NBYTES>(data + nbytes)) : 0;
  const auto equals = [&](u32 both) { return both % 65536 % MODULUS == first && both / 65536 % MODULUS == second; };
  // Releases of HDF5 before 1.6.3 swapped the bytes of each sum.
  const bool holds = has_checksum && (equals(stored) || equals(__byte_perm(stored, 0, 0x2301)));
  call.kept.offsets[index] = offset;
  call.kept.sizes[index] = holds ? size - call.dropped_nbytes : 0;
}
