// Reads the code lengths of a dynamic block.
#pragma once
#include "decoding_table.cuh"

namespace shardpress {
namespace deflate {

class HeaderReader {
  struct Meaning {
    static constexpr u32 NONE = HEADER_SYMBOLS;
    SP_DEVICE static u32 of(u32 symbol) { return symbol; }
  };
  using Table = DecodingTable<Meaning, WARP_SIZE, MAX_HEADER_CODE_BITS>;

 public:
  // With the extra bits of one last run; earlier runs take less than the lengths that they stand for.
  static constexpr u32 MAX_BITS = MAIN_COUNT_BITS + DISTANCE_COUNT_BITS + HEADER_COUNT_BITS +
                                  HEADER_SYMBOLS * HEADER_LENGTH_BITS + (ALL_SYMBOLS + 2) * MAX_HEADER_CODE_BITS;

  struct Shared {
    Table table;
    u8 own_lengths[WARP_SIZE];
    u8 listed[ALL_SYMBOLS];
    u16 counters[WARP_SIZE];
  };

  // All lanes call it with the same arguments. The window reaches MAX_BITS past the position.
  template <class Window>
  SP_DEVICE static bool read(Shared& shared, const Window& window, u32& position, CodeLengths& lengths) {
    const u32 main_count = FIRST_LENGTH + window.read(position, MAIN_COUNT_BITS);
    const u32 distance_count = 1 + window.read(position, DISTANCE_COUNT_BITS);
    if (main_count > LONGEST_LENGTH + 1 || distance_count > LAST_DISTANCE + 1) return false;
    if (!read_own_code(shared, window, position) || !read_list(shared, window, position, main_count + distance_count))
      return false;

    for (u32 symbol = lane_id(); symbol < MAIN_SYMBOLS; symbol += WARP_SIZE)
      lengths.main[symbol] = symbol < main_count ? shared.listed[symbol] : 0;
    lengths.distance[lane_id()] = lane_id() < distance_count ? shared.listed[main_count + lane_id()] : 0;
    __syncwarp();
    return true;
  }

 private:
  template <class Window>
  SP_DEVICE static bool read_own_code(Shared& shared, const Window& window, u32& position) {
    const u32 count = FEWEST_HEADER_SYMBOLS + window.read(position, HEADER_COUNT_BITS);
    u32 own_position = position + lane_id() * HEADER_LENGTH_BITS;
    shared.own_lengths[header_symbol_at(lane_id())] =
        lane_id() < count ? window.read(own_position, HEADER_LENGTH_BITS) : 0;
    position += count * HEADER_LENGTH_BITS;
    __syncwarp();
    return shared.table.build(shared.own_lengths, shared.counters);
  }

  template <class Window>
  SP_DEVICE static bool read_list(Shared& shared, const Window& window, u32& position, u32 count) {
    for (u32 at = 0, length = 0; at < count;) {
      const u32 entry = shared.table.entry_for(window.peek(position)), symbol = Table::meaning(entry);
      position += Table::code_bits(entry);
      if (symbol < REPEAT) {
        length = symbol;
        if (lane_id() == 0) shared.listed[at] = length;
        at++;
        continue;
      }
      const u32 run = shortest_run(symbol) + window.read(position, run_extra_bits(symbol));
      if (symbol == Meaning::NONE || (symbol == REPEAT && at == 0) || run > count - at) return false;
      if (symbol != REPEAT) length = 0;
      for (u32 i = lane_id(); i < run; i += WARP_SIZE) shared.listed[at + i] = length;
      at += run;
    }
    __syncwarp();
    return true;
  }
};

}  // namespace deflate
}  // namespace shardpress
