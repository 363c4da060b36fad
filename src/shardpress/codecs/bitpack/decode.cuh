#pragma once
#include "../numeric/value_reader.cuh"
#include "mapping.cuh"

namespace shardpress::bitpack {

template <class Word>
struct BodyReader {
  using Shared = ValueBuffer<Word>;

  // All lanes call it with the same arguments.
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32 mode, const Content<u8>& content) {
    const Items<Word, u8> items = read_trail<Word>(content, in);
    Mapping<Word> mapping{MappingKind(mode), items.type};
    if (!mapping.read(in)) return false;
    ValueReader<Word> values(shared, items);
    for (u32 first = 0; first < items.count; first += TILE_LENGTH) {
      if (!values.read(in, mapping, items.tile_length(first))) return false;
      shared.staged.store(items, first);
    }
    return true;
  }
};

}  // namespace shardpress::bitpack
