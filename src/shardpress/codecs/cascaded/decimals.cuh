// Floats that were written with a few decimal places.
#pragma once
#include "../numeric/floats.cuh"

namespace shardpress::cascaded {

using namespace numeric;

constexpr u32 MAX_DECIMAL_PLACES = 22;  // the last power of ten that a double holds exactly

SP_DEVICE bool may_be_decimal(ItemType type) {
  return type.kind() == Kind::ieee_float && type.nbytes() >= sizeof(float);
}

template <class Word>
class Decimals {
 public:
  SP_DEVICE explicit Decimals(u32 places) {
#pragma unroll 1
    for (u32 place = 0; place < places; place++) power_ *= 10;
  }

  SP_DEVICE Word item_of(Word integer) const {
    return Float::bits_of(typename Float::Real(double(as_signed(integer)) / power_));
  }

  // It stands for the item only if `item_of` gives that back.
  SP_DEVICE Word integer_near(Word item) const {
    return Word(nearest_integer(product(double(Float::value_of(item)), power_)));
  }

 private:
  using Float = FullFloat<Word>;

  double power_ = 1;
};

}  // namespace shardpress::cascaded
