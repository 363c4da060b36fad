// The same check as in fletcher32.cu.
#include "../numeric/on_cpu/words.h"

enum { FLETCHER_MODULUS = 65535, FLETCHER_STEP = 256 };

typedef struct {
  Buffers chunks;
  Numbers sizes;
} FletcherCall;

i64 fletcher32_holds(const FletcherCall* call, i64 row) {
  const u8* data = call->chunks[row];
  const i64 nbytes = call->sizes[row] - 4;
  if (nbytes < 0) return false;
  u64 first = 0, second = 0;
  for (i64 at = 0; at < nbytes / 2; at += FLETCHER_STEP) {  // a step's sums fit 32 bits, and are independent
    const u32 count = smaller(nbytes / 2 - at, FLETCHER_STEP);
    const u8* words = data + 2 * at;
    u32 sum = 0, weighted = 0;
    for (i64 i = 0; i < count; i++) {
      const u32 word = words[2 * i] << 8 | words[2 * i + 1];
      sum += word, weighted += (count - (u32)i) * word;
    }
    second = (second + count * first + weighted) % FLETCHER_MODULUS, first = (first + sum) % FLETCHER_MODULUS;
  }
  if (nbytes % 2)
    first = (first + (data[nbytes - 1] << 8)) % FLETCHER_MODULUS, second = (second + first) % FLETCHER_MODULUS;
  const u16 low = load(data + nbytes, 2), high = load(data + nbytes + 2, 2);
  return (low % FLETCHER_MODULUS == first && high % FLETCHER_MODULUS == second) ||
         (__builtin_bswap16(low) % FLETCHER_MODULUS == first && __builtin_bswap16(high) % FLETCHER_MODULUS == second);
}
