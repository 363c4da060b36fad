// One vocabulary for words of 32 and 64 bits. Narrower numbers sit at the top of a 32-bit word, above zeros, so that
// they wrap and compare as they should.
#pragma once
#include "../primitives/bytes.cuh"

namespace shardpress::numeric {

template <class Word>
constexpr u32 WORD_BITS = 8 * sizeof(Word);

SP_DEVICE i32 as_signed(u32 word) { return i32(word); }
SP_DEVICE i64 as_signed(u64 word) { return i64(word); }

SP_DEVICE u32 bit_length(u32 word) { return 32 - __clz(word); }
SP_DEVICE u32 bit_length(u64 word) { return 64 - __clzll(word); }

using shardpress::trailing_zeros;
SP_DEVICE u32 trailing_zeros(u64 word) {
  return u32(word) ? trailing_zeros(u32(word)) : 32 + trailing_zeros(u32(word >> 32));
}

// The lowest `count` bits, up to all of them.
template <class Word>
SP_DEVICE Word low_mask(u32 count) {
  return count < WORD_BITS<Word> ? (Word(1) << count) - 1 : ~Word(0);
}

// 0, -1, 1, -2 and so on become 0, 1, 2, 3.
template <class Word>
SP_DEVICE Word zigzag(Word word) {
  return word << 1 ^ Word(as_signed(word) >> (WORD_BITS<Word> - 1));
}

template <class Word>
SP_DEVICE Word unzigzag(Word word) {
  return word >> 1 ^ -(word & 1);
}

// It has the bit length of the zigzag, and the trailing zeros of the word itself.
template <class Word>
SP_DEVICE Word signed_spread(Word word) {
  return word ^ (word + word);
}

// All lanes must call the rest together.

using shardpress::from_lane;
SP_DEVICE u64 from_lane(u64 word, u32 lane) { return wide_from_lane(word, lane); }

// The first lane gets `first`.
template <class Word>
SP_DEVICE Word from_previous_lane(Word word, Word first) {
  const Word previous = from_lane(word, lane_id() - 1);
  return lane_id() ? previous : first;
}

// The sum of the earlier lanes' words.
template <class Word>
SP_DEVICE Word sum_of_earlier_lanes(Word word) {
  Word sum = word;
#pragma unroll
  for (u32 distance = 1; distance < WARP_SIZE; distance *= 2) {
    const Word earlier = from_lane(sum, lane_id() - distance);
    if (lane_id() >= distance) sum += earlier;
  }
  return sum - word;
}

SP_DEVICE i32 warp_signed_min(i32 value) { return i32(warp_min(u32(value) ^ 1u << 31) ^ 1u << 31); }

SP_DEVICE i64 warp_signed_min(i64 value) {
  const i32 high = i32(value >> 32), least_high = warp_signed_min(high);
  return i64(u64(least_high) << 32 | warp_min(high == least_high ? u32(value) : ~0u));
}

}  // namespace shardpress::numeric
