// Finds the candidates for cuts: the positions at which the gear hash of the 32 bytes before is small.
#include "pieces.cuh"

using namespace shardpress;

constexpr u32 WARPS = 8, THREADS = WARPS * WARP_SIZE;
constexpr u32 WINDOW_NBYTES = 32, ROW_NBYTES = WARP_SIZE * WINDOW_NBYTES, TILE_NBYTES = 32 << 10;
constexpr u32 WINDOW_VECTORS = WINDOW_NBYTES / VECTOR_NBYTES;
constexpr u32 CANDIDATE_LIMIT = 1 << 14;

struct CutCall {
  Buffer in;
  u32* tiles;  // the first candidate of each, and 16 bits higher the last, from the tile's start; or 0 for none
};

// The finaliser of MurmurHash3, of one more than the byte.
SP_DEVICE u32 gear_of(u32 byte) {
  u32 value = (byte + 1) * 0x85ebca6bu;
  value = (value ^ value >> 13) * 0xc2b2ae35u;
  return value ^ value >> 16;
}

// A warp takes a tile, and each lane 32 bytes of each row. Tiles start at multiples of 16 in memory, so the first may
// start before the buffer. A tile holds the positions that follow its bytes.
extern "C" __global__ void __launch_bounds__(THREADS) find_candidates(const CutCall call) {
  // Each lane has a copy of the table in a bank of its own, so no look-up waits for another.
  __shared__ u32 gears[256 * WARP_SIZE];
  for (u32 i = threadIdx.x; i < 256 * WARP_SIZE; i += THREADS) gears[i] = gear_of(i / WARP_SIZE);
  __syncthreads();

  const Buffer in = call.in;
  const u32 lane = lane_id();
  const u64 tile = u64(blockIdx.x) * WARPS + agreed_warp_id();
  const i64 start = i64(tile * TILE_NBYTES) - misalignment(in.data, VECTOR_NBYTES);
  if (start >= i64(in.nbytes)) return;
  const u32 nbytes = u32(min(i64(in.nbytes) - start, i64(TILE_NBYTES)));

  u32 hash_before_row = warp_sum(tile ? gear_of(in.data[start - 1 - lane]) << lane : 0);
  u32 first = ~0u, last = 0;
  auto next = in.load<WINDOW_VECTORS>(start + lane * WINDOW_NBYTES);
  for (u32 row = 0; row < nbytes; row += ROW_NBYTES) {
    const u32 at = row + lane * WINDOW_NBYTES;
    const auto words = next;
    if (row + ROW_NBYTES < nbytes) next = in.load<WINDOW_VECTORS>(start + at + ROW_NBYTES);

    // A lane hashes its own bytes from zero. The last of those hashes is whole, and is what the next lane lacks.
    u32 hashes[WINDOW_NBYTES], hash = 0;
#pragma unroll
    for (u32 i = 0; i < WINDOW_NBYTES; i++) {
      // One dot product picks the byte, scales it to a row of the table, and adds the lane's column.
      const u32 scale = WARP_SIZE * WORD_NBYTES << 8 * (i % WORD_NBYTES);
      const u32 offset = __dp4a(words.at[i / WORD_NBYTES], scale, lane * WORD_NBYTES);
      hashes[i] = hash = 2 * hash + *reinterpret_cast<const u32*>(reinterpret_cast<const u8*>(gears) + offset);
    }
    const u32 passed_on = from_lane(hash, lane + WARP_SIZE - 1), hash_before = lane ? passed_on : hash_before_row;
    hash_before_row = passed_on;
    u32 least = hash;
#pragma unroll
    for (u32 i = 0; i < WINDOW_NBYTES - 1; i++) least = min(least, hashes[i] += hash_before << (i + 1));
    if (least >= CANDIDATE_LIMIT) continue;

#pragma unroll
    for (u32 i = 0; i < WINDOW_NBYTES; i++) {
      const u32 position = at + i + 1;
      if (hashes[i] < CANDIDATE_LIMIT && position <= nbytes && start + position >= WINDOW_NBYTES)
        first = min(first, position), last = position;
    }
  }
  first = warp_min(first), last = warp_max(last);
  if (lane == 0) call.tiles[tile] = last ? first | last << 16 : 0;
}
