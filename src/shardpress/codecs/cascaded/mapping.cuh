#pragma once
#include "../numeric/magnitudes.cuh"
#include "decimals.cuh"
#include "scale.cuh"

namespace shardpress::cascaded {

// A chunk's mode.
struct Mode {
  static constexpr u32 RUNS = 1 << 3, ENTROPY = 1 << 4, COUNT = 1 << 5;

  u32 bits;

  SP_DEVICE MappingKind mapping() const { return MappingKind(bits % RUNS); }
  SP_DEVICE bool has_runs() const { return bits & RUNS; }
  SP_DEVICE bool has_entropy() const { return bits & ENTROPY; }
};

// How a chunk's latents stand for its items, with a dictionary's reader or writer. All lanes make every call together.
template <class Word, class Dictionary>
struct Mapping {
  MappingKind kind;
  Magnitudes<Word> magnitudes;
  Dictionary& dictionary;
  Scale<Word> scale = {};
  u32 decimal_places = 0;

  SP_DEVICE LatentSize<Word> size() const { return magnitudes.size; }
  SP_DEVICE bool is_scaled() const { return kind == MappingKind::scaled || kind == MappingKind::decimal; }

  SP_DEVICE void write(Writer& out) const {
    if (kind == MappingKind::magnitudes) magnitudes.write(out);
    if (kind == MappingKind::dictionary) dictionary.write(out, size());
    if (is_scaled()) scale.write(out, size());
    if (kind == MappingKind::decimal) out.put_number(decimal_places, 1);
  }

  SP_DEVICE bool read(Reader& in, ItemType type) {
    if (kind == MappingKind::magnitudes) return magnitudes.read(in, type);
    if (kind == MappingKind::dictionary) dictionary.read(in, size());
    if (is_scaled()) scale.read(in, size());
    if (kind == MappingKind::decimal) {
      decimal_places = u32(in.take_number(1));
      return may_be_decimal(type) && decimal_places <= MAX_DECIMAL_PLACES;
    }
    return kind == MappingKind::identity || kind == MappingKind::scaled || kind == MappingKind::dictionary;
  }

  SP_DEVICE void to_items(Group<Word>& values) const {
    if (kind == MappingKind::magnitudes) {
      SP_FOR_GROUP(j) values.at[j] = magnitudes.item_of(values.at[j]);
    } else if (kind == MappingKind::dictionary) {
      SP_FOR_GROUP(j) values.at[j] = dictionary.item_of(u32(values.at[j] >> size().spare_bits()));
    } else if (is_scaled()) {
      SP_FOR_GROUP(j) values.at[j] = scale.integer_of(values.at[j]);
    }
    if (kind == MappingKind::decimal) {
      const Decimals<Word> decimals(decimal_places);
      SP_FOR_GROUP(j) values.at[j] = decimals.item_of(values.at[j]);
    }
  }

  // Returns the mask of the items that have no latent.
  SP_DEVICE u32 to_latents(Group<Word>& values) const {
    u32 exceptions = 0;
    if (kind == MappingKind::decimal) {
      const Decimals<Word> decimals(decimal_places);
      SP_FOR_GROUP(j) {
        const Word integer = decimals.integer_near(values.at[j]);
        exceptions |= u32(decimals.item_of(integer) != values.at[j]) << j;
        values.at[j] = integer;
      }
    }
    if (kind == MappingKind::magnitudes) {
      const Word dropped = low_mask<Word>(magnitudes.dropped_bits + size().spare_bits());
      SP_FOR_GROUP(j) {
        exceptions |= u32((values.at[j] & dropped) != 0) << j;
        values.at[j] = magnitudes.latent_of(values.at[j]);
      }
    } else if (kind == MappingKind::dictionary) {
      SP_FOR_GROUP(j) values.at[j] = Word(dictionary.index_of(values.at[j])) << size().spare_bits();
    } else if (is_scaled()) {
      const Word inverse = scale.inverse_factor();
      SP_FOR_GROUP(j) values.at[j] = (values.at[j] - scale.base) * inverse;
    }
    return exceptions;
  }
};

}  // namespace shardpress::cascaded
