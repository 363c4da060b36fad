// A part of a chunk in shared memory. It comes and goes in aligned vectors, wherever its rows lie in the chunk.
#pragma once
#include "../primitives/bytes.cuh"

namespace shardpress::filters {

constexpr u32 WARPS = 8, THREADS = WARPS * WARP_SIZE;  // mirrors THREADS in filter.py
constexpr u32 SHARE_WORDS = 8, SHARE_NBYTES = SHARE_WORDS * WORD_NBYTES, SHARE_VECTORS = SHARE_NBYTES / VECTOR_NBYTES;
constexpr u32 TILE_NBYTES = THREADS * SHARE_NBYTES;

// What one thread converts at a time.
using Share = Words<SHARE_WORDS>;

// Where the rows of a tile lie in a chunk. In shared memory they divide the tile equally, even if they are short.
struct Rows {
  u32 start;
  u32 stride;
  u32 nbytes;  // of each
};

// The 16 bytes that begin `skew` bytes into `low`.
SP_DEVICE uint4 straddling(uint4 low, uint4 high, u32 skew) {
  u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 i = 0; i < 6; i++) words[i] = skew & 2 * WORD_NBYTES ? words[i + 2] : words[i];
#pragma unroll
  for (u32 i = 0; i < 5; i++) words[i] = skew & WORD_NBYTES ? words[i + 1] : words[i];
#pragma unroll
  for (u32 i = 0; i < 4; i++) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return make_uint4(words[0], words[1], words[2], words[3]);
}

// All threads of a block call each method together, and put barriers between writing and reading.
union Tile {
  uint4 vectors[TILE_NBYTES / VECTOR_NBYTES];
  u32 words[TILE_NBYTES / WORD_NBYTES];
  u8 bytes[TILE_NBYTES];

  // What lies past the end of a short row is of no use.
  template <u32 ROWS>
  SP_DEVICE void load(const u8* chunk, u32 chunk_nbytes, Rows rows) {
    constexpr u32 ROW_VECTORS = TILE_NBYTES / ROWS / VECTOR_NBYTES;
    uint4 low[SHARE_VECTORS] = {}, high[SHARE_VECTORS] = {};
    u32 at[SHARE_VECTORS];
    bool is_at_edge[SHARE_VECTORS];
#pragma unroll
    for (u32 i = 0; i < SHARE_VECTORS; i++) {  // every load is under way before any is used
      const u32 vector = i * THREADS + threadIdx.x, column = vector % ROW_VECTORS * VECTOR_NBYTES;
      at[i] = rows.start + vector / ROW_VECTORS * rows.stride + column;
      const u32 skew = misalignment(chunk + at[i], VECTOR_NBYTES), reach = (skew ? 2 : 1) * VECTOR_NBYTES - skew;
      const bool is_wanted = column < rows.nbytes, is_inside = skew <= at[i] && at[i] + reach <= chunk_nbytes;
      const uint4* aligned = reinterpret_cast<const uint4*>(chunk + at[i] - skew);
      if (is_wanted && is_inside) low[i] = aligned[0];
      if (is_wanted && is_inside && skew) high[i] = aligned[1];
      is_at_edge[i] = is_wanted && !is_inside;
    }
#pragma unroll
    for (u32 i = 0; i < SHARE_VECTORS; i++) {
      const u32 vector = i * THREADS + threadIdx.x;
      vectors[vector] = straddling(low[i], high[i], misalignment(chunk + at[i], VECTOR_NBYTES));
      if (is_at_edge[i]) load_bytes(vector, chunk + at[i], min(chunk_nbytes - at[i], VECTOR_NBYTES));
    }
  }

  template <u32 ROWS>
  SP_DEVICE void store(u8* chunk, Rows rows) const {
    constexpr u32 ROW_VECTORS = TILE_NBYTES / ROWS / VECTOR_NBYTES;
#pragma unroll
    for (u32 i = 0; i < SHARE_VECTORS; i++) {
      const u32 vector = i * THREADS + threadIdx.x;
      u8* row = chunk + (rows.start + vector / ROW_VECTORS * rows.stride);
      const u32 head = until_aligned(row, VECTOR_NBYTES), column = head + vector % ROW_VECTORS * VECTOR_NBYTES;
      if (column + VECTOR_NBYTES > rows.nbytes) continue;
      const uint4 low = vectors[vector];
      *reinterpret_cast<uint4*>(row + column) = head ? straddling(low, vectors[vector + 1], head) : low;
    }
    if (misalignment(chunk + rows.start, VECTOR_NBYTES) || (rows.stride | rows.nbytes) % VECTOR_NBYTES)
      store_edges<ROWS>(chunk, rows);
  }

  // The share of thread `rank`, in ROWS equal pieces: one from each row of that part of the tile which is its own.
  // The tile has PARTS equal parts, and as many threads work on each.
  template <u32 ROWS = 1, u32 PARTS = 1>
  SP_DEVICE Share share(u32 rank = threadIdx.x) const {
    Share share;
#pragma unroll
    for (u32 i = 0; i < SHARE_WORDS; i++) share.at[i] = words[word_index<ROWS, PARTS>(rank, i)];
    return share;
  }

  template <u32 ROWS = 1, u32 PARTS = 1>
  SP_DEVICE void set_share(const Share& share) {
#pragma unroll
    for (u32 i = 0; i < SHARE_WORDS; i++) words[word_index<ROWS, PARTS>(threadIdx.x, i)] = share.at[i];
  }

 private:
  template <u32 ROWS, u32 PARTS>
  SP_DEVICE static u32 word_index(u32 rank, u32 word) {
    constexpr u32 PART_THREADS = THREADS / PARTS, PIECE_WORDS = SHARE_WORDS / ROWS;
    const u32 row = rank / PART_THREADS * ROWS + word / PIECE_WORDS;
    return (row * PART_THREADS + rank % PART_THREADS) * PIECE_WORDS + word % PIECE_WORDS;
  }

  SP_DEVICE void load_bytes(u32 vector, const u8* from, u32 nbytes) {
#pragma unroll
    for (u32 i = 0; i < VECTOR_NBYTES; i++) bytes[vector * VECTOR_NBYTES + i] = i < nbytes ? from[i] : 0;
  }

  // A warp takes a row: half of its lanes the bytes before the first aligned vector, and half those after the last.
  template <u32 ROWS>
  SP_DEVICE void store_edges(u8* chunk, Rows rows) const {
    for (u32 number = warp_id(); number < ROWS; number += WARPS) {
      u8* row = chunk + (rows.start + number * rows.stride);
      const u32 head = min(until_aligned(row, VECTOR_NBYTES), rows.nbytes);
      const u32 tail = rows.nbytes - (rows.nbytes - head) % VECTOR_NBYTES;
      const bool takes_head = lane_id() < VECTOR_NBYTES;
      const u32 column = (takes_head ? 0 : tail) + lane_id() % VECTOR_NBYTES;
      if (column < (takes_head ? head : rows.nbytes)) row[column] = bytes[number * (TILE_NBYTES / ROWS) + column];
    }
  }
};

}  // namespace shardpress::filters
