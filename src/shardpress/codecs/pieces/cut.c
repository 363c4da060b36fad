// Finds the candidates for cuts: the positions at which the gear hash of the 32 bytes before is small.
#include "../numeric/on_cpu/words.h"

enum { GEAR_WINDOW_NBYTES = 32, GEAR_TILE_NBYTES = 32 << 10, GEAR_LIMIT = 1 << 14 };

// The finaliser of MurmurHash3, of one more than the byte.
INLINE u32 gear_of(u32 byte) {
  u32 value = (byte + 1) * 0x85ebca6bu;
  value = (value ^ value >> 13) * 0xc2b2ae35u;
  return value ^ value >> 16;
}

// Returns the tile's first candidate, and 16 bits higher its last, from the tile's start; or 0 for none.
// A tile holds the positions that follow its bytes.
i64 find_candidates(const Bytes* in, i64 tile) {
  u32 gears[256], hash = 0;
  for (int byte = 0; byte < 256; byte++) gears[byte] = gear_of(byte);
  const u8* bytes = in->data + tile * GEAR_TILE_NBYTES;
  const i64 nbytes = smaller(in->size - tile * GEAR_TILE_NBYTES, GEAR_TILE_NBYTES);
  i64 at = tile ? 1 - GEAR_WINDOW_NBYTES : 0, first = 0, last = 0;
  for (const i64 end = smaller(at + GEAR_WINDOW_NBYTES - 1, nbytes); at < end; at++) hash = 2 * hash + gears[bytes[at]];
#pragma GCC unroll 8
  for (; at < nbytes; at++) {
    hash = 2 * hash + gears[bytes[at]];
    if (__builtin_expect(hash < GEAR_LIMIT, 0)) {
      last = at + 1;
      if (!first) first = last;
    }
  }
  return first | last << 16;
}
