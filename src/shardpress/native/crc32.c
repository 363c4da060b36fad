// The CRC-32 of zlib and gzip.
#include "steps.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

static const u32 POLYNOMIAL = 0xEDB88320;  // reflected: the highest bit stands for x^0
static u32 tables[8][256];                 // for a byte that so many zeros follow

static u32 times_x(u32 remainder, int times) {
  while (times--) remainder = remainder >> 1 ^ (remainder & 1 ? POLYNOMIAL : 0);
  return remainder;
}

static u32 by_tables(u32 remainder, const u8* data, i64 nbytes) {
  for (; nbytes >= 8; data += 8, nbytes -= 8) {
    u32 next = 0;
    for (int at = 0; at < 8; at++) next ^= tables[7 - at][data[at] ^ (u8)(at < 4 ? remainder >> 8 * at : 0)];
    remainder = next;
  }
  while (nbytes--) remainder = remainder >> 8 ^ tables[0][(u8)remainder ^ *data++];
  return remainder;
}

static u32 (*update)(u32 remainder, const u8* data, i64 nbytes) = by_tables;

#ifdef __x86_64__
enum { STRANDS = 8, STRAND_NBYTES = 16, ROUND_NBYTES = STRANDS * STRAND_NBYTES };
static __m128i over_a_round, over_a_strand;

// The factors that move each half of 16 bytes forward by so many. A reflected product comes out 33 bits further on.
static __m128i factors_for(int nbytes) {
  return _mm_set_epi64x(times_x(1u << 31, 8 * nbytes - 33), times_x(1u << 31, 8 * nbytes + 64 - 33));
}

__attribute__((target("pclmul"))) static inline __m128i folded(__m128i earlier, __m128i factors, __m128i later) {
  return _mm_clmulepi64_si128(earlier, factors, 0x00) ^ _mm_clmulepi64_si128(earlier, factors, 0x11) ^ later;
}

// Carry-less products fold the data into 16 bytes that have the same remainder.
__attribute__((target("pclmul"))) static u32 by_folding(u32 remainder, const u8* data, i64 nbytes) {
  if (nbytes < ROUND_NBYTES) return by_tables(remainder, data, nbytes);
  __m128i strands[STRANDS];
  memcpy(strands, data, ROUND_NBYTES);
  strands[0] ^= _mm_cvtsi32_si128(remainder);
  while (data += ROUND_NBYTES, (nbytes -= ROUND_NBYTES) >= ROUND_NBYTES)
    _Pragma("GCC unroll 8") for (int at = 0; at < STRANDS; at++) strands[at] =
        folded(strands[at], over_a_round, _mm_loadu_si128((const __m128i*)data + at));
  __m128i all = strands[0];
  for (int at = 1; at < STRANDS; at++) all = folded(all, over_a_strand, strands[at]);
  return by_tables(by_tables(0, (const u8*)&all, STRAND_NBYTES), data, nbytes);
}
#endif

__attribute__((constructor)) static void prepare(void) {
  for (int zeros = 0; zeros < 8; zeros++)
    for (u32 byte = 0; byte < 256; byte++) tables[zeros][byte] = times_x(zeros ? tables[zeros - 1][byte] : byte, 8);
#ifdef __x86_64__
  u32 a, b, features, d;
  over_a_round = factors_for(ROUND_NBYTES), over_a_strand = factors_for(STRAND_NBYTES);
  if (__get_cpuid(1, &a, &b, &features, &d) && features & bit_PCLMUL) update = by_folding;
#endif
}

typedef struct {
  Buffers chunks;
  Numbers sizes;
} ChecksumCall;

// It returns the checksum in the place of an error.
i64 checksum_chunk(const ChecksumCall* call, i64 row) { return ~update(~0u, call->chunks[row], call->sizes[row]); }
