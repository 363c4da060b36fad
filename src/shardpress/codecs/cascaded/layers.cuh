#pragma once
#include "../numeric/exceptions.cuh"
#include "../numeric/symbol_writer.cuh"
#include "../numeric/tile_writer.cuh"
#include "dictionary_writer.cuh"
#include "mapping.cuh"
#include "outliers.cuh"
#include "run_finder.cuh"

namespace shardpress::cascaded {

template <class Word>
using WrittenMapping = Mapping<Word, DictionaryWriter<Word>>;

// Takes a chunk through the layers of one mode, a tile at a time. All lanes make every call together.
template <class Word>
class Layers {
 public:
  struct Shared {
    SymbolCounts counts;
    union {
      struct {
        union {
          Fields<Word> values;
          Fields<u32> lengths;
        };
        typename RunFinder<Word>::Starts starts;
      } tiles;
      SymbolWriter::Shared stream;
    };
  };

  // How many values a chunk has, and how many of them were written.
  struct Tally {
    u32 values = 0, written = 0;
  };

  // Symbols wait in `rows`.
  SP_DEVICE Layers(Shared& shared, const Items<Word>& items, const WrittenMapping<Word>& mapping, Mode mode, u8* rows)
      : shared_(shared), items_(items), mapping_(mapping), mode_(mode), rows_(rows) {}

  // Writes one tile of values in every `stride`, with its lengths, and counts its symbols.
  SP_DEVICE Tally write_tiles(Writer& out, u32 stride) const {
    TileWriter<Word> values(items_.size(), symbol_bits());
    TileWriter<u32> lengths({sizeof(u32)});
    RunFinder<Word> runs(shared_.tiles.starts, items_);
    shared_.counts.clear();
    Tally tally;
    for (u32 skipped = 0;; skipped = (skipped + 1) % stride) {
      const u32 first = tally.values, length = mode_.has_runs() ? runs.next_tile() : items_.tile_length(first);
      if (!length) return tally;
      tally.values += length;
      if (skipped) continue;
      tally.written += length;
      if (stride > 1) values.restart();

      Group<Word> items;
      if (mode_.has_runs()) {
        Group<u32> repeats = runs.repeats();
        lengths.write(shared_.tiles.lengths, out, repeats, length, ExceptionKind::none);
        items = items_.gather(runs.starts());
      } else {
        items = items_.load_tile(first);
        items_.prefetch_tile(first + stride * TILE_LENGTH);
      }
      const Symbols symbols = write_values(out, values, items, length, [&](u32 j) {
        return items_.address(mode_.has_runs() ? runs.start(j) : first + group_start() + j);
      });
      if (mode_.has_entropy()) {
        shared_.counts.add(symbols);
        own_vector(first / ROW_LENGTH) = vector_of(symbols, 0);
      }
    }
  }

  SP_DEVICE void write_symbols(Writer& out, u32 values) const {
    SymbolWriter::write(shared_.stream, shared_.counts, rows_for(values), out, [&](u32 row) {
      Symbols symbols;
      set_vector(symbols, 0, own_vector(row));
      return symbols;
    });
  }

 private:
  // Five bits hold the shape of a distribution in a small table. Indexes and bytes have no shape, so they go whole.
  SP_DEVICE u32 symbol_bits() const {
    if (!mode_.has_entropy()) return 0;
    return mapping_.kind == MappingKind::dictionary || items_.size().nbytes() == 1 ? 8 : 5;
  }

  SP_DEVICE uint4& own_vector(u32 row) const { return reinterpret_cast<uint4*>(rows_ + row * ROW_LENGTH)[lane_id()]; }

  template <class AddressOf>
  SP_DEVICE Symbols write_values(Writer& out, TileWriter<Word>& tiles, Group<Word>& values, u32 length,
                                 AddressOf address_of) const {
    const u32 present = present_in_group(length);
    u32 holes = mapping_.to_latents(values) | (present ^ WHOLE_GROUP);
    fill_holes(values, holes);
    const u32 outliers = find_outliers(values, items_.size(), symbol_bits());
    if (any_lane(outliers)) fill_holes(values, holes |= outliers);
    const ExceptionWriter exceptions(holes & present, items_.size().nbytes(), address_of);
    const Symbols symbols = tiles.write(shared_.tiles.values, out, values, length, exceptions.kind());
    exceptions.write(out);
    return symbols;
  }

  Shared& shared_;
  const Items<Word>& items_;
  const WrittenMapping<Word>& mapping_;
  const Mode mode_;
  u8* const rows_;
};

}  // namespace shardpress::cascaded
