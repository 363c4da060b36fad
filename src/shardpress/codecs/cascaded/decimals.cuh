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
    reciprocal_ = 1 / power_;
  }

  SP_DEVICE Word item_of(Word integer) const {
    return Float::bits_of(typename Float::Real(divided(double(as_signed(integer)))));
  }

  // It stands for the item only if `item_of` gives that back.
  SP_DEVICE Word integer_near(Word item) const {
    return Word(nearest_integer(product(double(Float::value_of(item)), power_)));
  }

 private:
  using Float = FullFloat<Word>;

  // Rounded exactly as a division is, in a fraction of its code. The first correction leaves less than a unit in the
  // last place, and from there one more is exact (Markstein, 1990).
  SP_DEVICE double divided(double whole) const {
    double quotient = product(whole, reciprocal_);
#pragma unroll
    for (u32 correction = 0; correction < 2; correction++)
      quotient = __fma_rn(__fma_rn(-quotient, power_, whole), reciprocal_, quotient);
    return quotient;
  }

  double power_ = 1, reciprocal_;
};

}  // namespace shardpress::cascaded
