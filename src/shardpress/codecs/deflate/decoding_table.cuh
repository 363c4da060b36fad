// From the next bits of a stream to what their code means.
#pragma once
#include "format.cuh"

namespace shardpress {
namespace deflate {

constexpr u32 ENTRY_LENGTH_BITS = 4;

// It lies in shared memory. An entry is Meaning::of(symbol), of 12 bits, above the length of the symbol's code.
// Codes of up to DIRECT_BITS take one load. Bits that are no code give Meaning::NONE.
template <class Meaning, u32 SYMBOLS, u32 DIRECT_BITS>
class DecodingTable {
 public:
  // All lanes call it. False if the code has too many symbols, or too few but more than one of one bit.
  SP_DEVICE bool build(const u8 (&lengths)[SYMBOLS], u16 (&counters)[WARP_SIZE]) {
    constexpr u32 ALL_PATTERNS = 1u << MAX_CODE_BITS;
    const CodeCensus census = CodeCensus::of(lengths, counters);
    const u32 patterns = from_lane(census.first_pattern, WARP_SIZE - 1);
    if (patterns > ALL_PATTERNS || (patterns < ALL_PATTERNS && any_lane(census.symbols && lane_id() > 1))) return false;

    const u32 first_rank = warp_scan<Sum>(census.symbols) - census.symbols;
    counters[lane_id()] = first_rank;
    if (lane_id() <= MAX_CODE_BITS) {
      pattern_ends_[lane_id()] = census.first_pattern + census.patterns;
      rank_shifts_[lane_id()] = first_rank - (census.first_pattern >> (MAX_CODE_BITS - lane_id()));
    }
    __syncwarp();
#pragma unroll 1
    for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) {
      const u32 bits = lengths[symbol], rank = take_ticket(counters, bits);
      if (bits) by_rank_[rank] = Meaning::of(symbol) << ENTRY_LENGTH_BITS | bits;
    }
    __syncwarp();
#pragma unroll 2
    for (u32 bits = lane_id(); bits < 1u << DIRECT_BITS; bits += WARP_SIZE)
      direct_[bits] = search<1, DIRECT_BITS>(bits, LONGER);
    __syncwarp();
    return true;
  }

  // Above every entry if the code is longer.
  SP_DEVICE u32 direct_entry_for(u32 bits) const { return direct_[bits % (1u << DIRECT_BITS)]; }

  SP_DEVICE u32 entry_for(u32 bits, u32 direct_entry) const {
    if (direct_entry != LONGER) return direct_entry;
    return search<DIRECT_BITS + 1, MAX_CODE_BITS>(bits, Meaning::NONE << ENTRY_LENGTH_BITS | 1);
  }
  SP_DEVICE u32 entry_for(u32 bits) const { return entry_for(bits, direct_entry_for(bits)); }

  SP_DEVICE static u32 code_bits(u32 entry) { return entry % (1u << ENTRY_LENGTH_BITS); }
  SP_DEVICE static u32 meaning(u32 entry) { return entry >> ENTRY_LENGTH_BITS; }

 private:
  static constexpr u32 LONGER = 0xffff;

  // Among the codes of FEWEST to MOST bits. No shorter one may fit.
  template <u32 FEWEST, u32 MOST>
  SP_DEVICE u32 search(u32 bits, u32 otherwise) const {
    const u32 pattern = reversed(bits, MAX_CODE_BITS);
    u32 length = FEWEST;
#pragma unroll
    for (u32 shorter = FEWEST; shorter <= MOST; shorter++) length += pattern >= pattern_ends_[shorter];
    return length > MOST ? otherwise : by_rank_[u16(rank_shifts_[length] + (pattern >> (MAX_CODE_BITS - length)))];
  }

  alignas(16) u32 pattern_ends_[MAX_CODE_BITS + 1];  // of the codes up to each length
  u16 rank_shifts_[MAX_CODE_BITS + 1];               // from a code of each length to its rank
  u16 by_rank_[SYMBOLS];
  u16 direct_[1u << DIRECT_BITS];
};

}  // namespace deflate
}  // namespace shardpress
