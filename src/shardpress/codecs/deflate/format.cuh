// The constants of RFC 1951, and its canonical codes.
#pragma once
#include "../primitives/warp.cuh"

namespace shardpress {
namespace deflate {

// Mirrors Deflate in Python. The bound has room for any wrapper, and also covers what libdeflate writes.
struct Limits {
  static constexpr u32 MAX_CHUNK_NBYTES = 16u << 20;
  __host__ __device__ static constexpr u32 max_encoded_nbytes(u32 nbytes) { return nbytes + nbytes / 256 + 64; }
};

enum class BlockType : u32 { stored, fixed, dynamic, reserved };
constexpr u32 BLOCK_HEADER_BITS = 3;  // whether it is the last, then its type
constexpr u32 MAX_STORED_NBYTES = 0xffff, STORED_SIZES_BITS = 32;

constexpr u32 SHORTEST_MATCH_NBYTES = 3, LONGEST_MATCH_NBYTES = 258, WINDOW_NBYTES = 32768;
constexpr u32 MAX_CODE_BITS = 15;

// The main alphabet has the literals, the end of the block and the lengths. Each alphabet's last two symbols have
// fixed codes, and no meaning.
constexpr u32 MAIN_SYMBOLS = 288, DISTANCE_SYMBOLS = 32, ALL_SYMBOLS = MAIN_SYMBOLS + DISTANCE_SYMBOLS;
constexpr u32 END_OF_BLOCK = 256, FIRST_LENGTH = 257, LONGEST_LENGTH = 285, LAST_DISTANCE = 29;

// The lengths of a block's two codes, as its header gives them.
struct CodeLengths {
  u8 main[MAIN_SYMBOLS];
  u8 distance[DISTANCE_SYMBOLS];
};

constexpr u32 FIXED_DISTANCE_BITS = 5;
SP_DEVICE u32 fixed_main_bits(u32 symbol) { return symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : 8; }

// All lanes call it.
SP_DEVICE void set_fixed(CodeLengths& lengths) {
  for (u32 symbol = lane_id(); symbol < MAIN_SYMBOLS; symbol += WARP_SIZE)
    lengths.main[symbol] = fixed_main_bits(symbol);
  lengths.distance[lane_id()] = FIXED_DISTANCE_BITS;
  __syncwarp();
}

// Lengths and distances are coded like floating point: a symbol for the highest bits, then extra bits.
// There are 2^MANTISSA_BITS symbols for each number of extra bits.
template <u32 MANTISSA_BITS>
struct Scale {
  SP_DEVICE static u32 extra_bits_of_symbol(u32 symbol) { return max(symbol >> MANTISSA_BITS, 1u) - 1; }
  SP_DEVICE static u32 extra_bits_of_value(u32 value) {
    return highest_bit(value | 1u << MANTISSA_BITS) - MANTISSA_BITS;
  }

  SP_DEVICE static u32 symbol_of(u32 value) {
    const u32 extra_bits = extra_bits_of_value(value);
    return (extra_bits << MANTISSA_BITS) + (value >> extra_bits);
  }

  SP_DEVICE static u32 first_value_of(u32 symbol) {
    const u32 extra_bits = extra_bits_of_symbol(symbol);
    return (symbol - (extra_bits << MANTISSA_BITS)) << extra_bits;
  }
};
using LengthScale = Scale<2>;    // from SHORTEST_MATCH_NBYTES; the longest has a symbol of its own
using DistanceScale = Scale<1>;  // from 1

// A dynamic block's header codes the code lengths, with a third code that also has symbols for runs.
constexpr u32 MAIN_COUNT_BITS = 5, DISTANCE_COUNT_BITS = 5, HEADER_COUNT_BITS = 4;
constexpr u32 HEADER_SYMBOLS = 19, FEWEST_HEADER_SYMBOLS = 4, HEADER_LENGTH_BITS = 3, MAX_HEADER_CODE_BITS = 7;
constexpr u32 REPEAT = 16, FEW_ZEROS = 17, MANY_ZEROS = 18;

SP_DEVICE u32 run_extra_bits(u32 symbol) { return symbol < REPEAT ? 0 : symbol == MANY_ZEROS ? 7 : symbol - 14; }
SP_DEVICE u32 shortest_run(u32 symbol) { return symbol < REPEAT ? 1 : symbol == MANY_ZEROS ? 11 : 3; }

// The symbol whose length is listed at that place: 16, 17, 18, 0, 8, 7, 9, 6 and so on outwards. Places past the
// list keep their own number.
SP_DEVICE u32 header_symbol_at(u32 place) {
  if (place < FEWEST_HEADER_SYMBOLS) return (REPEAT + place) % HEADER_SYMBOLS;
  return place >= HEADER_SYMBOLS ? place : place % 2 ? 9 - place / 2 : 6 + place / 2;
}

// Codes go to the symbols in order of length, then of value. Lane n holds what concerns the length n.
struct CodeCensus {
  u32 symbols;
  u32 patterns;       // that those cover, of the 2^MAX_CODE_BITS
  u32 first_pattern;  // the first code, padded with zeros

  // All lanes call it. SYMBOLS is a multiple of 32.
  template <u32 SYMBOLS>
  SP_DEVICE static CodeCensus of(const u8 (&lengths)[SYMBOLS], u16 (&counters)[WARP_SIZE]) {
    counters[lane_id()] = 0;
    __syncwarp();
#pragma unroll 1
    for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) take_ticket(counters, lengths[symbol]);
    const u32 symbols = lane_id() ? counters[lane_id()] : 0, patterns = symbols << MAX_CODE_BITS >> lane_id();
    return {symbols, patterns, warp_scan<Sum>(patterns) - patterns};
  }
};

// Codes are written from their highest bit, into a stream that starts at the lowest.
SP_DEVICE u32 reversed(u32 code, u32 bits) { return __brev(code) >> (32 - bits); }

}  // namespace deflate
}  // namespace shardpress
