// Reading one literal or match, with a block's two codes.
#pragma once
#include "decoding_table.cuh"

namespace shardpress {
namespace deflate {

enum class Stop : u32 { none, end, invalid };

// It lies in shared memory.
class TokenReader {
  // A literal is itself. A length has a flag, its number of extra bits, and its value when those are 0.
  struct MainMeaning {
    static constexpr u32 NOT_LITERAL = 1 << 11, EXTRA_SHIFT = 8;
    static constexpr u32 END = NOT_LITERAL | 6 << EXTRA_SHIFT, NONE = NOT_LITERAL | 7 << EXTRA_SHIFT;

    SP_DEVICE static u32 of(u32 symbol) {
      if (symbol <= END_OF_BLOCK) return symbol < END_OF_BLOCK ? symbol : END;
      if (symbol > LONGEST_LENGTH) return NONE;
      if (symbol == LONGEST_LENGTH) return NOT_LITERAL | (LONGEST_MATCH_NBYTES - SHORTEST_MATCH_NBYTES);
      const u32 length = symbol - FIRST_LENGTH;
      return NOT_LITERAL | LengthScale::extra_bits_of_symbol(length) << EXTRA_SHIFT |
             LengthScale::first_value_of(length);
    }
  };

  // The number of extra bits, above the bits that go before those. What is no distance comes out past the window.
  struct DistanceMeaning {
    static constexpr u32 EXTRA_SHIFT = 2, NONE = 14 << EXTRA_SHIFT | 2;

    SP_DEVICE static u32 of(u32 symbol) {
      const u32 extra_bits = DistanceScale::extra_bits_of_symbol(symbol);
      return symbol > LAST_DISTANCE ? NONE
                                    : extra_bits << EXTRA_SHIFT | DistanceScale::first_value_of(symbol) >> extra_bits;
    }
  };

  using MainTable = DecodingTable<MainMeaning, MAIN_SYMBOLS, 10>;
  using DistanceTable = DecodingTable<DistanceMeaning, DISTANCE_SYMBOLS, 8>;

 public:
  static constexpr u32 MAX_TOKEN_BITS = 2 * MAX_CODE_BITS + 5 + 14;

  // All lanes call it.
  SP_DEVICE bool build(const CodeLengths& lengths, u16 (&counters)[WARP_SIZE]) {
    return main_.build(lengths.main, counters) && distances_.build(lengths.distance, counters);
  }

  // Calls one of take_literal(byte), take_match(length, distance) and stop(why), after it has advanced. A length
  // counts from SHORTEST_MATCH_NBYTES. A distance is not checked: one that has no symbol is past WINDOW_NBYTES.
  template <class Window, class Taker>
  SP_DEVICE void read(const Window& window, u32& position, Taker& taker) const {
    const u32 bits = window.peek(position);
    u32 entry = main_.direct_entry_for(bits);
    const auto take_if_literal = [&] {
      if (entry >= MainMeaning::NOT_LITERAL << ENTRY_LENGTH_BITS) return false;
      position += MainTable::code_bits(entry);
      taker.take_literal(MainTable::meaning(entry));
      return true;
    };
    if (take_if_literal()) return;  // first, so that the commonest token takes one branch
    entry = main_.entry_for(bits, entry);
    if (take_if_literal()) return;

    const u32 meaning = MainTable::meaning(entry), code_bits = MainTable::code_bits(entry);
    position += code_bits;
    if (meaning >= MainMeaning::END) return taker.stop(meaning == MainMeaning::END ? Stop::end : Stop::invalid);
    const u32 extra_bits = (meaning - MainMeaning::NOT_LITERAL) >> MainMeaning::EXTRA_SHIFT;
    position += extra_bits;
    taker.take_match(u8(meaning) + (bits >> code_bits & low_bits(extra_bits)), read_distance(window, position));
  }

 private:
  template <class Window>
  SP_DEVICE u32 read_distance(const Window& window, u32& position) const {
    const u32 bits = window.peek(position), entry = distances_.entry_for(bits);
    const u32 meaning = DistanceTable::meaning(entry), code_bits = DistanceTable::code_bits(entry);
    const u32 extra_bits = meaning >> DistanceMeaning::EXTRA_SHIFT;
    position += code_bits + extra_bits;
    return 1 + ((meaning & low_bits(DistanceMeaning::EXTRA_SHIFT)) << extra_bits) +
           (bits >> code_bits & low_bits(extra_bits));
  }

  MainTable main_;
  DistanceTable distances_;
};

}  // namespace deflate
}  // namespace shardpress
