// An item's difference from its base, as a token and raw bits. The base's exponent chooses the token's frequencies.
#pragma once
#include "../numeric/chunk.cuh"
#include "../numeric/symbols.cuh"

namespace shardpress::delta {

using namespace numeric;

constexpr u32 STRANDS = 4, STRANDED_NBYTES = 128 << 10;
constexpr u32 UNCHANGED_MODE = 2;  // the other modes are the number of strands
constexpr u32 MAX_CONTEXTS = 16;
constexpr u32 STEPS = 8, ROW_ITEMS = STEPS * WARP_SIZE;
constexpr u32 PART_BITS = 15;  // the most raw bits that a state takes at once
// A frequency's byte is itself up to COARSE, and then counts in fours. REST stands for what the others leave.
constexpr u32 COARSE = 128, COARSE_STEP = 4, REST = 255;

using Team = Block<STRANDS * WARP_SIZE>;

// Mirrors Delta._launch_against in __init__.py. A chunk's base lies at the chunk's own offset.
struct DeltaCall {
  NumericCall numeric;
  const u8* base;
  u64 mantissa_bits;
  u64 scratch, scratch_share;
};

template <class Item>
struct Wide {
  using Type = u32;
  using Signed = i32;
};
template <>
struct Wide<u64> {
  using Type = u64;
  using Signed = i64;
};

SP_DEVICE u32 bit_length(u32 value) { return 32 - __clz(value); }
SP_DEVICE u32 bit_length(u64 value) { return 64 - __clzll(value); }

SP_DEVICE u32 frequency_of(u32 byte) { return byte <= COARSE ? byte : COARSE + (byte - COARSE) * COARSE_STEP; }

template <class Item>
struct Model {
  using Word = typename Wide<Item>::Type;

  static constexpr u32 BITS = 8 * sizeof(Item), WORD_BITS = 8 * sizeof(Word), TOKENS = 2 * BITS;
  static constexpr u32 PARTS = (BITS - 1 + PART_BITS - 1) / PART_BITS;
  static constexpr u32 MAP_NBYTES = TOKENS / 8;
  // A token costs a state barely over 10 bits, and a state has 16 to spare.
  static constexpr u32 MAX_ROW_NBYTES = (STEPS * (FREQUENCY_BITS + BITS) / 16 + 2) * sizeof(u16) * WARP_SIZE;

  // A token is the number of raw bits, plus BITS if the top bit flips besides.
  struct Change {
    u32 token;
    Word raw;
  };

  // A lane's items of a row.
  struct Row {
    Word at[STEPS];
  };

  SP_DEVICE Model(ItemType type, u32 mantissa_bits, u32 nbytes)
      : items(nbytes / sizeof(Item)),
        rows((items + ROW_ITEMS - 1) / ROW_ITEMS),
        contexts(type.is_float() ? MAX_CONTEXTS : 1),
        mantissa_bits_(mantissa_bits),
        is_big_endian_(type.is_big_endian()) {}

  SP_DEVICE RowRange rows_of(u32 strand, u32 strands) const {
    return {strand * rows / strands, (strand + 1) * rows / strands};
  }

  SP_DEVICE u32 context_of(Word base) const { return u32(base >> mantissa_bits_) & (contexts - 1); }

  SP_DEVICE static Change change_of(Word item, Word base) {
    constexpr u32 SPARE_BITS = WORD_BITS - BITS + 1;
    const Word difference = item - base;
    const auto step = typename Wide<Item>::Signed(difference << SPARE_BITS) >> SPARE_BITS;
    const u32 width = bit_length(Word(step < 0 ? -step : step));
    const u32 flip = u32((difference ^ step) >> (BITS - 1)) % 2 * BITS;
    return {flip | width, Word(step + (step >> (WORD_BITS - 1))) & ~(~Word(0) << width)};
  }

  // Its bits above the item's are arbitrary.
  SP_DEVICE static Word item_of(Change change, Word base) {
    const Word ones = (Word(1) << change.token % BITS) - 1;
    const Word step = change.raw > ones >> 1 ? change.raw : change.raw - ones;
    return base + step + (Word(change.token / BITS) << (BITS - 1));
  }

  // Items past the end are 0, and so are all those of a row that does not exist.
  SP_DEVICE Row load(const u8* data, u32 row) const {
    const u32 first = row * ROW_ITEMS + lane_id();
    const Item* own = reinterpret_cast<const Item*>(data) + first;
    Row loaded;
    if (row < items / ROW_ITEMS) {
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) loaded.at[step] = own[step * WARP_SIZE];
    } else {
#pragma unroll
      for (u32 step = 0; step < STEPS; step++)
        loaded.at[step] = row < rows && first + step * WARP_SIZE < items ? own[step * WARP_SIZE] : 0;
    }
    return loaded;
  }

  SP_DEVICE void store(u8* data, u32 row, const Row& values) const {
    const u32 first = row * ROW_ITEMS + lane_id();
    Item* own = reinterpret_cast<Item*>(data) + first;
#pragma unroll
    for (u32 step = 0; step < STEPS; step++)
      if (first + step * WARP_SIZE < items) own[step * WARP_SIZE] = Item(values.at[step]);
  }

  // Between items as they lie in memory and their values. It is apart from `load`, so that a load need not be waited
  // for.
  SP_DEVICE Row in_byte_order(Row row) const {
    if (is_big_endian_) {
#pragma unroll
      for (Word& word : row.at) word = reverse_bytes(word) >> (WORD_BITS - BITS);
    }
    return row;
  }

  const u32 items, rows, contexts;

 private:
  const u32 mantissa_bits_;
  const bool is_big_endian_;
};

// The raw bits of a token of that width that are in one part.
SP_DEVICE u32 bits_in_part(u32 width, u32 part) { return min(width - min(width, part * PART_BITS), PART_BITS); }

}  // namespace shardpress::delta
