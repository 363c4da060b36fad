#pragma once
#include "layers.cuh"
#include "sample.cuh"

namespace shardpress::cascaded {

// A sample says which modes are worth a trial, and the one whose trial is shortest is written.
// All lanes make every call together.
template <class Word>
class BodyWriter {
 public:
  struct Shared {
    typename Layers<Word>::Shared layers;
    Dictionary<Word> dictionary;
  };

  // Without `rows`, there is no entropy stage.
  SP_DEVICE BodyWriter(Shared& shared, const Items<Word>& items, u8* rows)
      : shared_(shared),
        items_(items),
        rows_(rows),
        mapping_{MappingKind::identity, {items.size()}, shared.dictionary} {}

  // Returns the mode.
  SP_DEVICE u32 write(Writer& out) {
    u32 untried = find_modes(), best = lowest_bit(untried), least_nbytes = ~0u;
    if (__popc(untried) == 1) untried = 0;
    const u32 trial_stride = (rows_for(items_.count) + TRIAL_TILES - 1) / TRIAL_TILES | 1;
    for (;; untried &= untried - 1) {  // one call, so that the layers are inlined once
      const bool is_trial = untried;
      const Mode mode{is_trial ? lowest_bit(untried) : best};
      Writer writer{out.data, is_trial ? 0 : out.capacity, out.nbytes};
      const u32 nbytes = write_mode(writer, mode, is_trial ? trial_stride : 1);
      if (!is_trial) {
        out = writer;
        return best;
      }
      if (nbytes < least_nbytes) best = mode.bits, least_nbytes = nbytes;
    }
  }

 private:
  static constexpr u32 TRIAL_TILES = 4;

  SP_DEVICE static u32 bit_for(MappingKind kind) { return 1u << u32(kind); }

  // A bit for each mode that may suit.
  SP_DEVICE u32 find_modes() {
    Sample<Word> sample(items_);
    u32 modes = bit_for(items_.type.is_float() ? MappingKind::magnitudes : MappingKind::identity);
    if (items_.type.is_float()) mapping_.magnitudes.dropped_bits = sample.common_trailing_zeros();
    if (sample.may_fit_dictionary()) mapping_.dictionary_length = shared_.dictionary.collect(items_);
    if (mapping_.dictionary_length) modes |= bit_for(MappingKind::dictionary);

    if (may_be_decimal(items_.type)) mapping_.decimal_places = sample.decimal_places();
    const bool is_decimal = may_be_decimal(items_.type) && mapping_.decimal_places <= MAX_DECIMAL_PLACES;
    if (is_decimal) sample.convert_to_integers(mapping_.decimal_places);
    if (is_decimal || !items_.type.is_float()) mapping_.scale = sample.common_scale();
    if (is_decimal || mapping_.scale.factor > 1)
      modes |= bit_for(is_decimal ? MappingKind::decimal : MappingKind::scaled);

    if (sample.has_runs()) modes |= modes << Mode::RUNS;
    return rows_ ? modes | modes << Mode::ENTROPY : modes;
  }

  // Returns about how long the whole chunk is in that mode. A writer without capacity gets no symbol stream.
  SP_DEVICE u32 write_mode(Writer& out, Mode mode, u32 stride) {
    mapping_.kind = mode.mapping();
    mapping_.write(out);
    u8* run_count = out.reserve(mode.has_runs() ? WORD_NBYTES : 0);
    u8* tiles_size = out.reserve(mode.has_entropy() ? WORD_NBYTES : 0);
    const u32 tiles_start = out.nbytes;
    const Layers<Word> layers(shared_.layers, items_, mapping_, mode, rows_);
    const auto [values, written] = layers.write_tiles(out, stride);
    u32 fixed_nbytes = tiles_start, sampled_nbytes = out.nbytes - tiles_start;

    if (mode.has_runs()) out.set_word(run_count, values);
    if (mode.has_entropy()) {
      out.set_word(tiles_size, sampled_nbytes);
      if (out.fits()) layers.write_symbols(out, values);
      const StreamSize stream = shared_.layers.counts.estimate_size();
      fixed_nbytes += stream.fixed_nbytes, sampled_nbytes += stream.word_nbytes;
    }
    return fixed_nbytes + u32(u64(sampled_nbytes) * values / written);
  }

  Shared& shared_;
  const Items<Word> items_;
  u8* const rows_;
  Mapping<Word> mapping_;
};

}  // namespace shardpress::cascaded
