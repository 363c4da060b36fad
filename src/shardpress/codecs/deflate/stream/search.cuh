// Looks for places where decoding could start, without knowing what comes before. Each thread tries 32 bits.
//
// What it finds is only likely: about one random bit in five billion passes for the start of a dynamic block.
#pragma once
#include "walker.cuh"

namespace shardpress {
namespace deflate {

class WordSearch {
  static constexpr u32 MAIN_COUNT_AT = BLOCK_HEADER_BITS, DISTANCE_COUNT_AT = MAIN_COUNT_AT + MAIN_COUNT_BITS;
  static constexpr u32 HEADER_COUNT_AT = DISTANCE_COUNT_AT + DISTANCE_COUNT_BITS;
  static constexpr u32 LENGTHS_AT = HEADER_COUNT_AT + HEADER_COUNT_BITS;
  static constexpr u32 ALL_PATTERNS = 1u << MAX_CODE_BITS;

 public:
  // The input is aligned, and so is `at`.
  SP_DEVICE WordSearch(const Input& in, u32 at) : in_(in), first_(8 * at) {
#pragma unroll
    for (u32 i = 0; i < 4; i++) words_[i] = in.aligned_word(at + i * WORD_NBYTES);
  }

  // A mask of the bits at which a header may start, going by its type, its counts and its own code. About one random
  // bit in a thousand passes.
  SP_DEVICE u32 likely_headers() const {
    u32 passed = 0;
    for (u32 left = typed_and_counted(); left; left &= left - 1)
      if (is_complete(own_lengths(lowest_bit(left)))) passed |= left & -left;
    return passed;
  }

  // Of one of those. Random lengths overfill the main code after a few symbols, so nearly every call is short.
  SP_DEVICE bool lists_complete_codes(u32 shift) const {
    const OwnCode code(own_lengths(shift));
    const u32 header = u32(low_words() >> shift);
    const u32 main_count = FIRST_LENGTH + (header >> MAIN_COUNT_AT & low_bits(MAIN_COUNT_BITS));
    const u32 count = main_count + 1 + (header >> DISTANCE_COUNT_AT & low_bits(DISTANCE_COUNT_BITS));
    u32 position = first_ + shift + LENGTHS_AT + HEADER_LENGTH_BITS * count_own_lengths(shift);
    u32 at = 0, length = 0, main_patterns = 0, distance_patterns = 0;
    while (at < count) {
      u32 nbits = 0;
      const u32 bits = in_.bits(position, 2 * MAX_HEADER_CODE_BITS), symbol = code.read(bits, nbits);
      const u32 run = shortest_run(symbol) + (bits >> nbits & low_bits(run_extra_bits(symbol)));
      position += nbits + run_extra_bits(symbol);
      if (symbol != REPEAT) length = symbol < REPEAT ? symbol : 0;
      const u32 patterns = length ? ALL_PATTERNS >> length : 0,
                of_main = min(at + run, main_count) - min(at, main_count);
      main_patterns += of_main * patterns;
      distance_patterns += (run - of_main) * patterns;
      if (main_patterns > ALL_PATTERNS || (END_OF_BLOCK - at < run && !length)) return false;
      at += run;
    }
    const bool has_one_distance = distance_patterns == ALL_PATTERNS / 2;
    return at == count && main_patterns == ALL_PATTERNS &&
           (distance_patterns == ALL_PATTERNS || has_one_distance || !distance_patterns);
  }

  // The last member or stored block that starts at one of the next four bytes. The byte before the sizes of a stored
  // block ends in zeros, of its header or of padding.
  SP_DEVICE State last_aligned_start() const {
    State found{};
#pragma unroll
    for (u32 shift = 8; shift <= 32; shift += 8) {
      const u64 bits = low_words() >> (shift - 8);
      const u32 word = u32(bits >> 8);
      if (u8(bits) >> (8 - BLOCK_HEADER_BITS) == 0 && u16(word) == ~word >> 16)
        found = {first_ + shift, State::STORED_BLOCK};
      if ((word & (RESERVED_FLAGS << 24 | 0xffffff)) == GZIP_MAGIC) found = {first_ + shift, State::FILE};
    }
    return found;
  }

 private:
  SP_DEVICE u64 low_words() const { return u64(words_[1]) << 32 | words_[0]; }

  // A mask of the bits where the type says dynamic, and neither count of symbols is 30 or 31.
  SP_DEVICE u32 typed_and_counted() const {
    const u64 bits = low_words(), pairs = bits & bits >> 1, fours = pairs & pairs >> 2;
    return u32(~bits >> 1 & bits >> 2 & ~fours >> (MAIN_COUNT_AT + 1) & ~fours >> (DISTANCE_COUNT_AT + 1));
  }

  SP_DEVICE u32 count_own_lengths(u32 shift) const {
    return FEWEST_HEADER_SYMBOLS + (u32(low_words() >> (shift + HEADER_COUNT_AT)) & low_bits(HEADER_COUNT_BITS));
  }

  // The lengths of the header's own code, as they are listed.
  SP_DEVICE u64 own_lengths(u32 shift) const {
    const u32 low = __funnelshift_r(words_[0], words_[1], shift), middle = __funnelshift_r(words_[1], words_[2], shift);
    const u32 high = __funnelshift_r(words_[2], words_[3], shift);
    const u64 lengths = u64(__funnelshift_r(middle, high, LENGTHS_AT)) << 32 | __funnelshift_r(low, middle, LENGTHS_AT);
    return lengths & ((1ull << HEADER_LENGTH_BITS * count_own_lengths(shift)) - 1);
  }

  // Four lengths at a time are spread to nibbles, which pick the share of the patterns that each length takes.
  SP_DEVICE static bool is_complete(u64 lengths) {
    u32 patterns = 0;
#pragma unroll
    for (u32 first = 0; first < HEADER_SYMBOLS; first += 4) {
      const u32 four = u32(lengths >> first * HEADER_LENGTH_BITS);
      const u32 pairs = (four & 0x3f) | (four & 0xfc0) << 2, nibbles = (pairs & 0x0707) | (pairs & 0x3838) << 1;
      patterns = __dp4a(__byte_perm(0x10204000, 0x01020408, nibbles), 0x01010101u, patterns);
    }
    return patterns == 1u << MAX_HEADER_CODE_BITS;
  }

  // The header's own code with no table: for each bit of a length, the symbols whose length has it.
  struct OwnCode {
    u32 planes[HEADER_LENGTH_BITS] = {};

    SP_DEVICE explicit OwnCode(u64 lengths) {
#pragma unroll
      for (u32 place = 0; place < HEADER_SYMBOLS; place++)
#pragma unroll
        for (u32 bit = 0; bit < HEADER_LENGTH_BITS; bit++)
          planes[bit] |= (u32(lengths >> (place * HEADER_LENGTH_BITS + bit)) & 1) << header_symbol_at(place);
    }

    // The code is complete, so it ends.
    SP_DEVICE u32 read(u32 bits, u32& nbits) const {
      for (u32 rank = 0;; bits >>= 1) {
        nbits++;
        u32 alike = ~0u;
#pragma unroll
        for (u32 bit = 0; bit < HEADER_LENGTH_BITS; bit++) alike &= nbits >> bit & 1 ? planes[bit] : ~planes[bit];
        rank = 2 * rank + bits % 2;
        if (rank < u32(__popc(alike))) {
          for (; rank; rank--) alike &= alike - 1;
          return lowest_bit(alike);
        }
        rank -= __popc(alike);
      }
    }
  };

  const Input in_;
  const u32 first_;
  u32 words_[4];
};

}  // namespace deflate
}  // namespace shardpress
