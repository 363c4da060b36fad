// A buffer, and a table of pieces in it. The host has checked the table.
#pragma once
#include "../primitives/vectors.cuh"

namespace shardpress {

// The 16 bytes from `at` on, with zeros for those outside the buffer.
SP_OUTLINED uint4 load_edge_vector(const u8* data, u64 nbytes, i64 at) {
  Words<VECTOR_WORDS> words{};
#pragma unroll
  for (u32 i = 0; i < VECTOR_NBYTES; i++)
    if (u64(at + i) < nbytes) words.at[i / WORD_NBYTES] |= u32(data[at + i]) << 8 * (i % WORD_NBYTES);
  return vector_of(words, 0);
}

struct Buffer {
  const u8* data;
  u64 nbytes;

  // COUNT vectors from `data + at`, which is a multiple of 16. Bytes outside the buffer are not read, and count as 0.
  template <u32 COUNT>
  SP_DEVICE Words<VECTOR_WORDS * COUNT> load(i64 at) const {
    Words<VECTOR_WORDS * COUNT> words;
    if (at >= 0 && u64(at) + COUNT * VECTOR_NBYTES <= nbytes) {
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) set_vector(words, i, reinterpret_cast<const uint4*>(data + at)[i]);
    } else {
#pragma unroll
      for (u32 i = 0; i < COUNT; i++) set_vector(words, i, load_edge_vector(data, nbytes, at + i * VECTOR_NBYTES));
    }
    return words;
  }
};

// Mirrors `_upload` in engine/pieces.py. Pieces are split into parts of one size, which are numbered through all of
// them, so that a kernel can share out its work evenly.
struct Pieces {
  u64 count, part_count;
  const u64* part_ends;  // the number of parts up to the end of each piece
  const u64* starts;
  const u64* sizes;

  SP_DEVICE u64 first_part(u64 piece) const { return piece ? part_ends[piece - 1] : 0; }

  SP_DEVICE u64 piece_of(u64 part) const {
    u64 low = 0, high = count - 1;
    while (low < high) {
      const u64 middle = (low + high) / 2;
      if (part_ends[middle] <= part)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  }
};

}  // namespace shardpress
