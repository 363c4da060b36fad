#pragma once
#include "../numeric/symbol_reader.cuh"
#include "dictionary_reader.cuh"
#include "mapping.cuh"
#include "run_reader.cuh"

namespace shardpress::cascaded {

// All the layers are undone in one pass, a tile at a time.
template <class Word>
struct BodyReader {
  struct Shared {
    ValueBuffer<Word> values;
    typename RunReader<Word>::Shared runs;
    SymbolReader::Shared symbols;
    DictionaryReader<Word> dictionary;
  };

  // All lanes call it with the same arguments.
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32 mode_bits, const Content<u8>& content) {
    const Mode mode{mode_bits};
    const Items<Word, u8> items = read_trail<Word>(content, in);
    Mapping<Word, DictionaryReader<Word>> mapping{mode.mapping(), {items.size()}, shared.dictionary};
    if (mode_bits >= Mode::COUNT || !mapping.read(in, items.type)) return false;
    const u32 count = mode.has_runs() ? u32(in.take_number(WORD_NBYTES)) : items.count;
    if (!count || count > items.count) return false;

    const u32 tiles_nbytes = mode.has_entropy() ? u32(in.take_number(WORD_NBYTES)) : in.nbytes - in.at;
    Reader tiles{in.take(tiles_nbytes), tiles_nbytes};
    SymbolReader symbols{};
    if (in.has_failed || (mode.has_entropy() && !symbols.open(shared.symbols, in))) return false;

    ValueReader<Word> values(shared.values, items);
    RunReader<Word> runs(shared.runs, items);
    for (u32 first = 0; first < count; first += TILE_LENGTH) {
      const u32 length = min(count - first, TILE_LENGTH);
      if (mode.has_runs() && !runs.read_lengths(tiles, length)) return false;
      const Symbols row = mode.has_entropy() ? symbols.read_row() : Symbols{};
      if (!values.read(tiles, mapping, length, mode.has_entropy(), row)) return false;
      if (mode.has_runs())
        runs.repeat(shared.values.staged);
      else
        shared.values.staged.store(items, first);
    }
    return tiles.is_used_up() && (!mode.has_runs() || runs.has_filled_chunk()) &&
           (!mode.has_entropy() || symbols.has_ended_well());
  }
};

}  // namespace shardpress::cascaded
