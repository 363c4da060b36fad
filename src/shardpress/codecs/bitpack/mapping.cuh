#pragma once
#include "../numeric/floats.cuh"
#include "../numeric/magnitudes.cuh"

namespace shardpress::bitpack {

using namespace numeric;

// How a chunk's latents stand for its items. All lanes make every call together.
template <class Word>
struct Mapping {
  using Real = typename FullFloat<Word>::Real;

  MappingKind kind;
  ItemType type;
  u32 dropped_bits = 0;
  Real step = 0;

  SP_DEVICE LatentSize<Word> size() const { return {type.nbytes()}; }
  SP_DEVICE Magnitudes<Word> magnitudes() const { return {size(), dropped_bits}; }

  SP_DEVICE void write(Writer& out) const {
    if (kind == MappingKind::magnitudes) magnitudes().write(out);
    if (kind == MappingKind::quantised) out.put_number(FullFloat<Word>::bits_of(step), sizeof(Real));
  }

  SP_DEVICE bool read(Reader& in) {
    if (kind == MappingKind::magnitudes) {
      Magnitudes<Word> stated{size()};
      const bool is_sound = stated.read(in, type);
      dropped_bits = stated.dropped_bits;
      return is_sound;
    }
    if (kind == MappingKind::quantised) {
      const Word bits = Word(in.take_number(sizeof(Real)));
      const Word sign_and_exponent = bits >> FullFloat<Word>::MANTISSA_BITS;
      const Word infinite = ~Word(0) >> (FullFloat<Word>::MANTISSA_BITS + 1);
      step = FullFloat<Word>::value_of(bits);
      return type.is_float() && type.nbytes() > 1 && sign_and_exponent > 0 && sign_and_exponent < infinite;
    }
    return kind == MappingKind::identity;
  }

  template <class Float>
  SP_DEVICE Word multiple_of_step(Word latent) const {
    return Float::bits_of(product(Real(as_signed(latent) >> size().spare_bits()), step));
  }

  template <class Float>
  SP_DEVICE void convert(Group<Word>& values) const {
    SP_FOR_GROUP(j) values.at[j] = multiple_of_step<Float>(values.at[j]);
  }

  SP_DEVICE void to_items(Group<Word>& values) const {
    if (kind == MappingKind::magnitudes) {
      SP_FOR_GROUP(j) values.at[j] = magnitudes().item_of(values.at[j]);
    } else if (kind == MappingKind::quantised) {
      convert_as<Word>(type, *this, values);
    }
  }
};

}  // namespace shardpress::bitpack
