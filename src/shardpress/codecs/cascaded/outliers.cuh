// Latents that lie so far from the others in their tile that they are cheaper as exceptions.
#pragma once
#include "../numeric/tile.cuh"

namespace shardpress::cascaded {

using namespace numeric;

// All lanes call these together.

// Of 27 lanes, as medians of medians of three.
template <class Word>
SP_DEVICE Word rough_median(Word value) {
#pragma unroll
  for (u32 distance = 1; distance <= 9; distance *= 3) {
    const auto a = as_signed(value), b = as_signed(from_lane(value, lane_id() + distance));
    const auto c = as_signed(from_lane(value, lane_id() + 2 * distance));
    value = Word(max(min(a, b), min(max(a, b), c)));
  }
  return from_lane(value, 0);
}

// The least number that three quarters of the lanes do not exceed; each lane's is under 128.
SP_DEVICE u32 upper_quartile(u32 number) {
  u32 quartile = 0;
#pragma unroll
  for (u32 bit = 64; bit; bit /= 2)
    if (u32(__popc(ballot(number < quartile + bit))) < WARP_SIZE * 3 / 4) quartile += bit;
  return quartile;
}

// The mask of this lane's outliers. The top `symbol_bits` of a width cost nothing, as an entropy stage takes them.
template <class Word>
SP_DEVICE u32 find_outliers(const Group<Word>& latents, LatentSize<Word> size, u32 symbol_bits) {
  constexpr u32 TAIL_BITS = 2, MASK_BITS = GROUP_LENGTH;
  const Word own = latents.at[GROUP_LENGTH / 2], middle = rough_median(own);
  Word spread = 0;
  SP_FOR_GROUP(j) spread |= signed_spread(latents.at[j] - middle);
  const u32 free_bits = warp_min(trailing_zeros(spread)) + symbol_bits, width = bit_length(spread);
  const u32 usual_width = max(upper_quartile(bit_length(signed_spread(own - middle))) + TAIL_BITS, free_bits);
  if (!any_lane(width > usual_width)) return 0;

  const Word limit = low_mask<Word>(usual_width);
  Word usual_spread = 0;
  u32 outliers = 0;
  SP_FOR_GROUP(j) {
    const Word distance = signed_spread(latents.at[j] - middle);
    if (distance > limit)
      outliers |= 1u << j;
    else
      usual_spread |= distance;
  }
  const u32 saved_bits = GROUP_LENGTH * (width - min(width, max(bit_length(usual_spread), free_bits)));
  return saved_bits > MASK_BITS + __popc(outliers) * size.bits() ? outliers : 0;
}

}  // namespace shardpress::cascaded
