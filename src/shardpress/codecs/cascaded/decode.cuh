#pragma once
#include "../numeric/stream_reader.cuh"
#include "dictionary_reader.cuh"
#include "mapping.cuh"
#include "run_reader.cuh"

namespace shardpress::cascaded {

// All the layers are undone in one pass, a tile at a time. An entropy stream is serial, so each warp reads all of it.
template <class Word, class ReadingTeam = Warp>
struct BodyReader {
  using Team = ReadingTeam;

  struct OwnShared {
    ValueBuffer<Word> values;
    RunBuffer runs;
    Window<> window;
    DictionaryReader<Word> dictionary;
  };
  struct Shared : TeamShared<Team, OwnShared> {
    typename StreamReader<Team>::Shared head;
  };

  // The whole team calls it with the same arguments.
  template <class Sink>
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32 mode_bits, const Decoded<Sink>& out) {
    OwnShared& own = shared.own();
    const Mode mode{mode_bits};
    const ItemLayout<Word> items = read_trail<Word>(out, in);
    Mapping<Word, DictionaryReader<Word>> mapping{mode.mapping(), {items.size()}, own.dictionary};
    if (mode_bits >= Mode::COUNT || !mapping.read(in, items.type)) return false;
    const u32 count = mode.has_runs() ? u32(in.take_number(WORD_NBYTES)) : items.count;
    if (!count || count > items.count) return false;

    const u32 tiles_nbytes = mode.has_entropy() ? u32(in.take_number(WORD_NBYTES)) : in.nbytes - in.at;
    Reader tiles{in.take(tiles_nbytes), tiles_nbytes};
    StrandReader symbols{};
    if (in.has_failed || (mode.has_entropy() && !open_symbols(shared, in, symbols))) return false;

    ValueReader<Word, Team> values(shared, own.values, items);
    // A caller's function runs a sixth faster in a loop that keeps no runs or symbols. Narrow items gain nothing.
    if constexpr (Sink::TAKES_GROUPS && Team::WARPS == 1 && sizeof(Word) == sizeof(u64)) {
      const auto read_plain = [&](Reader& tile, u32 first, u32 length) {
        return values.unpack(tile, mapping, length) && values.deliver(tile, out.sink, first, length);
      };
      if (!mode.has_runs() && !mode.has_entropy())
        return read_in_rounds<Team>(tiles, count, nullptr, read_plain) && tiles.is_used_up();
    }

    RunReader<Word, Team> runs(shared, own.runs, items);
    const auto next_row = [&] { return mode.has_entropy() ? symbols.read_row() : Symbols{}; };
    Symbols own_row{};
    const auto skip = [&](Reader& tile, u32 length, bool is_own) {
      const Symbols row = next_row();
      if (is_own) own_row = row;
      return (!mode.has_runs() || runs.skip_lengths(tile, length)) && values.skip(tile, length, mode.has_entropy());
    };
    const auto read = [&](Reader& tile, u32 first, u32 length) {
      if (mode.has_runs() && !runs.read_lengths(tile, length)) return false;
      if constexpr (Team::WARPS == 1) own_row = next_row();
      if (!values.unpack(tile, mapping, length, mode.has_entropy(), own_row)) return false;
      if (Sink::TAKES_GROUPS && !mode.has_runs()) return values.deliver(tile, out.sink, first, length);
      if (!values.stage(tile)) return false;
      if (mode.has_runs())
        runs.repeat(own.values.staged, out.sink);
      else
        own.values.staged.store(out.sink, items, first);
      return true;
    };
    return read_in_rounds<Team>(tiles, count, skip, read) && tiles.is_used_up() &&
           (!mode.has_runs() || runs.has_filled_chunk()) && (!mode.has_entropy() || symbols.has_ended_well());
  }

 private:
  SP_DEVICE static bool open_symbols(Shared& shared, Reader& in, StrandReader& symbols) {
    StreamReader<Team> stream;
    if (!stream.open(shared.head, in, 1)) return false;
    Team::sync();
    return symbols.open(shared.head.slots, shared.own().window, stream.strand(0));
  }
};

}  // namespace shardpress::cascaded
