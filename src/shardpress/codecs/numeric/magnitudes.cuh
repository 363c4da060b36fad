#pragma once
#include "cursors.cuh"
#include "item_type.cuh"
#include "tile.cuh"

namespace shardpress::numeric {

// A float's sign moves to the bottom, so that a change of sign is a small step.
template <class Word>
struct Magnitudes {
  LatentSize<Word> size;
  u32 dropped_bits = 0;

  // The bits that are dropped must be 0.
  SP_DEVICE Word latent_of(Word item) const { return item << 1 >> dropped_bits | item >> SIGN << size.spare_bits(); }

  SP_DEVICE Word item_of(Word latent) const {
    const Word magnitude = latent & ~(Word(1) << size.spare_bits());
    return magnitude << dropped_bits >> 1 | latent << (SIGN - size.spare_bits()) >> SIGN << SIGN;
  }

  // All lanes call these together.
  SP_DEVICE void write(Writer& out) const { out.put_number(dropped_bits, 1); }

  SP_DEVICE bool read(Reader& in, ItemType type) {
    dropped_bits = u32(in.take_number(1));
    return type.is_float() && dropped_bits < size.bits() - 1;
  }

 private:
  static constexpr u32 SIGN = WORD_BITS<Word> - 1;
};

}  // namespace shardpress::numeric
