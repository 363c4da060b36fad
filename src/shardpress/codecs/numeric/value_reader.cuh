#pragma once
#include "exceptions.cuh"
#include "tile_reader.cuh"

namespace shardpress::numeric {

// A tile's fields are in registers before its items are staged.
template <class Word>
union ValueBuffer {
  Fields<Word> fields;
  StagedItems<Word> staged;
};

// Reads tiles of values, and stages their items. `mapping.to_items(group)` converts latents in place.
template <class Word>
class ValueReader {
 public:
  SP_DEVICE ValueReader(ValueBuffer<Word>& buffer, const Items<Word, u8>& items)
      : buffer_(buffer), items_(items), tiles_(items.size()) {}

  // All lanes call it together.
  template <class Mapping>
  SP_DEVICE bool read(Reader& in, const Mapping& mapping, u32 length, bool has_symbols = false, Symbols symbols = {}) {
    if (!tiles_.read(buffer_.fields, in, length, has_symbols, symbols)) return false;
    mapping.to_items(tiles_.latents);
    buffer_.staged.put(items_, tiles_.latents);
    return patch_exceptions(buffer_.staged, in, tiles_.exceptions, items_.size().nbytes());
  }

 private:
  ValueBuffer<Word>& buffer_;
  const Items<Word, u8> items_;
  TileReader<Word> tiles_;
};

}  // namespace shardpress::numeric
