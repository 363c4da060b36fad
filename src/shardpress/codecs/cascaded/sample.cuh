// What a few items say about a chunk. All lanes make every call together.
#pragma once
#include "dictionary_writer.cuh"
#include "mapping.cuh"

namespace shardpress::cascaded {

template <class Word>
class Sample {
 public:
  SP_DEVICE explicit Sample(const Items<Word>& items) : size_(items.size()) {
    u32 repeats = 0;
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) {
      // A cubic, since evenly spaced items of a counter would have their spacing as a common divisor.
      const u32 number = i * WARP_SIZE + lane_id();
      const u32 index = __umulhi((number * number + 1) * number * GOLDEN_RATIO, items.count);
      values_[i] = items.at(index);
      repeats += index && items.at(index - 1) == values_[i];
    }
    repeats_ = warp_sum(repeats);
  }

  SP_DEVICE bool has_runs() const { return repeats_ >= LENGTH / 4; }
  SP_DEVICE bool is_mostly_runs() const { return repeats_ >= LENGTH / 2; }

  // With 256 equally common items, about eight lanes are expected to hold what an earlier one holds.
  SP_DEVICE bool may_fit_dictionary() const {
    u32 duplicates = 0;
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) duplicates += (lanes_with_same(values_[i]) & low_bits(lane_id())) != 0;
    return warp_sum(duplicates) >= 2;
  }

  // Of the mantissas, as in floats that were widened. A tile cannot shift them out, since its signs lie below them.
  SP_DEVICE u32 common_trailing_zeros() const {
    Word bits = 0;
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) bits |= values_[i] << 1;
    const u32 zeros = warp_min(trailing_zeros(bits));
    return zeros < WORD_BITS<Word> ? zeros - 1 - size_.spare_bits() : 0;
  }

  // Each lane finds the divisor of its own items, and the commonest wins. So outliers spoil nothing.
  SP_DEVICE Scale<Word> common_scale() const {
    Word divisor = 0;
#pragma unroll
    for (u32 i = 1; i < PER_LANE; i++) {
      const Word difference = values_[i] - values_[0];
      divisor = odd_gcd(divisor, (as_signed(difference) < 0 ? -difference : difference) >> size_.spare_bits());
    }
    const u32 votes = __popc(lanes_with_same(divisor));
    const u32 winner = warp_max(divisor ? votes * WARP_SIZE + lane_id() : 0);
    if (winner / WARP_SIZE < LEAST_VOTES) return {};
    return {from_lane(values_[0], winner), from_lane(divisor, winner)};
  }

  // Weighs the bits of one more place against those of the exceptions. Past the maximum if none is worth trying.
  SP_DEVICE u32 decimal_places() const {
    constexpr u32 EXCEPTION_BITS = WORD_BITS<Word> + 8, PLACE_BITS = LENGTH * 10 / 3;
    u32 best = MAX_DECIMAL_PLACES + 1, least_bits = LENGTH * WORD_BITS<Word> * 3 / 4;
#pragma unroll 1
    for (u32 places = 0; places <= MAX_DECIMAL_PLACES && places * PLACE_BITS < least_bits; places++) {
      const Decimals<Word> decimals(places);
      u32 misses = 0;
#pragma unroll
      for (u32 i = 0; i < PER_LANE; i++) misses += decimals.item_of(decimals.integer_near(values_[i])) != values_[i];
      const u32 bits = places * PLACE_BITS + warp_sum(misses) * EXCEPTION_BITS;
      if (bits < least_bits) best = places, least_bits = bits;
    }
    return best;
  }

  SP_DEVICE void convert_to_integers(u32 decimal_places) {
    const Decimals<Word> decimals(decimal_places);
#pragma unroll
    for (u32 i = 0; i < PER_LANE; i++) values_[i] = decimals.integer_near(values_[i]);
  }

 private:
  static constexpr u32 PER_LANE = 4, LENGTH = PER_LANE * WARP_SIZE;
  static constexpr u32 LEAST_VOTES = 4;

  // By a hash, so a lane may rarely be counted that holds something else.
  SP_DEVICE static u32 lanes_with_same(Word value) { return __match_any_sync(ALL_LANES, hash_of(value)); }

  // `odd` is odd or 0. Stein's algorithm, without the factors of two.
  SP_DEVICE static Word odd_gcd(Word odd, Word other) {
#pragma unroll 1
    while (other && odd != 1) {
      other >>= trailing_zeros(other);
      if (!odd) return other;
      const Word smaller = min(odd, other);
      other = max(odd, other) - smaller;
      odd = smaller;
    }
    return odd;
  }

  const LatentSize<Word> size_;
  Word values_[PER_LANE];
  u32 repeats_;
};

}  // namespace shardpress::cascaded
