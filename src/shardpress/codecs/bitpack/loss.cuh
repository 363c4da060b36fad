// From floats to latents within a bound. Whatever would break the bound becomes an exception.
// A chunk's checksum is that of its decoded bytes, so back ends that rounded differently would be caught.
#pragma once
#include "mapping.cuh"

namespace shardpress::bitpack {

// Mirrors Loss.kernel_arguments in loss.py.
struct Loss {
  double step, bound, avoided;
  u64 dropped_bits;
  u64 fill_multiplier;
  u32 fill_keys[WARP_SIZE];
};

// Mirrors _fill_key in loss.py.
SP_DEVICE u32 fill_key(u32 item) { return item << 1; }
SP_DEVICE u32 fill_key(u64 item) { return u32(item << 1 >> 32) ^ u32(item << 1); }

// All lanes make every call together.
template <class Word>
class Rounder {
 public:
  using Real = typename Mapping<Word>::Real;

  SP_DEVICE explicit Rounder(const Loss& loss)
      : bound_(Real(loss.bound)),
        avoided_(Real(loss.avoided)),
        inverse_step_(loss.step ? Real(1) / Real(loss.step) : 0),
        fill_multiplier_(u32(loss.fill_multiplier)),
        own_fill_key_(loss.fill_keys[lane_id()]) {}

  // Converts items to latents in place, and returns the mask of the exceptions.
  SP_DEVICE u32 to_latents(const Mapping<Word>& mapping, Group<Word>& values) const {
    u32 fill_values = 0;
    SP_FOR_GROUP(j) fill_values |= u32(is_fill_value(values.at[j])) << j;
    return fill_values | convert_as<Word>(mapping.type, *this, mapping, values);
  }

  template <class Float>
  SP_DEVICE u32 convert(const Mapping<Word>& mapping, Group<Word>& values) const {
    u32 exceptions = 0;
    if (mapping.kind == MappingKind::quantised) {
      SP_FOR_GROUP(j) exceptions |= u32(!quantise<Float>(mapping, values.at[j])) << j;
    } else {
      SP_FOR_GROUP(j) exceptions |= u32(!round_mantissa<Float>(mapping, values.at[j])) << j;
    }
    return exceptions;
  }

 private:
  static constexpr u32 FILL_SLOT_BITS = 5;

  SP_DEVICE bool is_fill_value(Word item) const {
    const u32 key = fill_key(item);
    return from_lane(own_fill_key_, key * fill_multiplier_ >> (32 - FILL_SLOT_BITS)) == key;
  }

  // It checks what the decoder will give. NaN and infinities fail every comparison.
  template <class Float>
  SP_DEVICE bool quantise(const Mapping<Word>& mapping, Word& value) const {
    constexpr Real MOST_STEPS = Real(2ull << Float::MANTISSA_BITS);
    const Real original = Float::value_of(value), steps = product(original, inverse_step_);
    value = Word(nearest_integer(steps)) << mapping.size().spare_bits();
    const Real decoded = Float::value_of(mapping.template multiple_of_step<Float>(value));
    // An error that equals the bound may have been rounded down to it, unless the subtraction can be undone.
    const Real error = decoded - original;
    return (fabs(steps) <= MOST_STEPS) & ((decoded != avoided_) | (error == 0)) &
           ((fabs(error) < bound_) | ((fabs(error) == bound_) & (decoded - error == original)));
  }

  // Only a normal number that stays finite may change.
  template <class Float>
  SP_DEVICE bool round_mantissa(const Mapping<Word>& mapping, Word& value) const {
    const u32 spare_bits = mapping.size().spare_bits();
    const Word sign = Word(1) << (WORD_BITS<Word> - 1), least_normal = Word(1) << (Float::MANTISSA_BITS + spare_bits);
    const Word unit = Word(1) << (mapping.dropped_bits + spare_bits);
    const Word magnitude = value & ~sign, rounded = (magnitude + unit / 2) & -unit;
    const bool may_change = magnitude >= least_normal && max(magnitude, rounded) < sign - least_normal;
    const Word decoded = (value & sign) | rounded;
    value = mapping.magnitudes().latent_of(decoded);
    return (may_change && Float::value_of(decoded) != avoided_) || rounded == magnitude;
  }

  const Real bound_, avoided_, inverse_step_;
  const u32 fill_multiplier_, own_fill_key_;
};

}  // namespace shardpress::bitpack
