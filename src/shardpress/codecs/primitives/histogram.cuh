#pragma once
#include "bytes.cuh"
#include "team.cuh"

namespace shardpress {

// All threads call it with the same arguments. `bytes` is aligned. Counts past the values of a byte become 0.
template <class Team, u32 SYMBOLS>
SP_DEVICE void count_bytes(u32 (&counts)[SYMBOLS], const u8* bytes, u32 nbytes) {
  for (u32 symbol = Team::thread(); symbol < SYMBOLS; symbol += Team::THREADS) counts[symbol] = 0;
  Team::sync();
  const u32 vectors = nbytes / VECTOR_NBYTES, tail = vectors * VECTOR_NBYTES + Team::thread();
#pragma unroll 2
  for (u32 i = Team::thread(); i < vectors; i += Team::THREADS) {
    const uint4 vector = reinterpret_cast<const uint4*>(bytes)[i];
    const u32 words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (u32 at = 0; at < VECTOR_NBYTES; at++) atomicAdd(&counts[u8(words[at / 4] >> 8 * (at % 4))], 1u);
  }
  if (tail < nbytes) atomicAdd(&counts[bytes[tail]], 1u);
  Team::sync();
}

}  // namespace shardpress
