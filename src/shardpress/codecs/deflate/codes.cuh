// The codes that an encoder writes with.
#pragma once
#include "../primitives/bit_writer.cuh"
#include "../primitives/huffman.cuh"
#include "format.cuh"

namespace shardpress {
namespace deflate {

// As it goes into the stream.
struct alignas(WORD_NBYTES) Code {
  u16 value;
  u16 bits;

  SP_DEVICE Bits with_extra(u32 extra, u32 extra_bits) const { return {value | extra << bits, bits + extra_bits}; }
};

// All threads call it. Some decoders refuse a code of one symbol, so the first two make up for missing ones.
template <class Builder, u32 SYMBOLS>
SP_DEVICE void choose_lengths(typename Builder::Shared& shared, u32 (&counts)[SYMBOLS], u8 (&lengths)[SYMBOLS]) {
  using Team = typename Builder::Team;
  const bool stands_in = huffman::count_used(counts) < 2 && Team::thread() < 2 && !counts[Team::thread()];
  Team::sync();
  if (stands_in) counts[Team::thread()] = 1;
  Team::sync();
  Builder::build(shared, counts, lengths);
  if (stands_in) counts[Team::thread()] = 0;
  Team::sync();
}

// All lanes call it.
template <u32 SYMBOLS>
SP_DEVICE void deal_codes(const u8 (&lengths)[SYMBOLS], u16 (&counters)[WARP_SIZE], Code (&codes)[SYMBOLS]) {
  const u32 first_pattern = CodeCensus::of(lengths, counters).first_pattern;
  counters[lane_id()] = first_pattern >> (MAX_CODE_BITS - min(lane_id(), MAX_CODE_BITS));
  __syncwarp();
#pragma unroll 1
  for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) {
    const u32 bits = lengths[symbol], code = take_ticket(counters, bits);
    codes[symbol] = {u16(bits ? reversed(code, bits) : 0), u16(bits)};
  }
  __syncwarp();
}

// A length or a distance, split into its symbol and its extra bits.
struct CodedNumber {
  u32 symbol;
  u32 extra;
  u32 extra_bits;

  template <class Scale>
  SP_DEVICE static CodedNumber of(u32 value, u32 first_symbol) {
    const u32 extra_bits = Scale::extra_bits_of_value(value);
    return {first_symbol + Scale::symbol_of(value), value & low_bits(extra_bits), extra_bits};
  }
  SP_DEVICE static CodedNumber of_length(u32 nbytes) {
    if (nbytes == LONGEST_MATCH_NBYTES) return {LONGEST_LENGTH, 0, 0};
    return of<LengthScale>(nbytes - SHORTEST_MATCH_NBYTES, FIRST_LENGTH);
  }
  SP_DEVICE static CodedNumber of_distance(u32 distance) { return of<DistanceScale>(distance - 1, 0); }

  SP_DEVICE Bits in(const Code* codes) const { return codes[symbol].with_extra(extra, extra_bits); }
};

}  // namespace deflate
}  // namespace shardpress
