// Puts a sequence's numbers into their cells. A thread takes a strand.
#pragma once
#include "team.cuh"

namespace shardpress::grid {

constexpr u32 READERS = 256, WINDOW_WORDS = 12;

// Each reader's next words. Other steps borrow the room.
__shared__ u32 windows[WINDOW_WORDS][READERS];

}  // namespace shardpress::grid

struct GridBitReader {
  const u8* words;
  u32 whole_words, last_word;  // the last is the bytes after those
  u32 lead_bits, taken;
  u32 window_start;  // in bits, from `words`
};

// It may load the three bytes before `data`, which a header always fills.
GRID_FUNCTION GridBitReader grid_bit_reader(const u8* data, u32 nbytes) {
  const u32 lead = misalignment(data, sizeof(u32));
  GridBitReader reader{data - lead, (lead + nbytes) / 4, 0, 8 * lead, 0, 1u << 31};
  for (u32 at = 4 * reader.whole_words; at < lead + nbytes; at++)
    reader.last_word |= u32(reader.words[at]) << at % 4 * 8;
  return reader;
}

GRID_FUNCTION u32 grid_peek(const GridBitReader* reader) {
  const u32 at = reader->lead_bits + reader->taken - reader->window_start;
  return __funnelshift_r(grid::windows[at / 32][threadIdx.x], grid::windows[at / 32 + 1][threadIdx.x], at);
}

#include "strand_reader.h"

namespace shardpress::grid {

__host__ __device__ constexpr GridSymbols make_symbols() {
  GridSymbols symbols{};
  grid_make_tables(nullptr, &symbols);
  return symbols;
}

__device__ constexpr GridSymbols SYMBOLS = make_symbols();
__shared__ GridSymbols symbols;

// All lanes load their windows together once one runs short, so that the warp seldom waits for memory.
SP_DEVICE void make_ready(GridBitReader& reader, bool goes_on) {
  constexpr u32 LAST_PEEK = GRID_CODE_BITS + 2 * GRID_CLASS_BITS + GRID_RUN_CLASSES;
  const u32 at = reader.lead_bits + reader.taken;
  if (!any_lane(goes_on && at - reader.window_start >= 32 * (WINDOW_WORDS - 1) - LAST_PEEK) || !goes_on) return;
  const u32* words = settled(reinterpret_cast<const u32*>(reader.words));
  reader.window_start = at / 32 * 32;
#pragma unroll
  for (u32 i = 0; i < WINDOW_WORDS; i++)
    windows[i][threadIdx.x] = at / 32 + i < reader.whole_words ? words[at / 32 + i] : reader.last_word;
  if (at / 32 + 3 * WINDOW_WORDS < reader.whole_words) prefetch(words + at / 32 + 3 * WINDOW_WORDS);
}

// Each group of COUNT lanes swaps its words, so that word j of lane i becomes word i of lane j.
template <u32 COUNT>
SP_DEVICE void transpose(u32 (&words)[COUNT]) {
#pragma unroll
  for (u32 distance = 1; distance < COUNT; distance *= 2) {
    const bool is_upper = lane_id() & distance;
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      if (i & distance) continue;
      const u32 got = __shfl_xor_sync(ALL_LANES, is_upper ? words[i] : words[i + distance], distance);
      words[i] = is_upper ? got : words[i], words[i + distance] = is_upper ? words[i + distance] : got;
    }
  }
}

// Returns whether this thread's strands were valid. The cells hold nothing but their kinds, if those have been read.
//
// A store for each lane would take a sector each. So a small number waits in a word with its cell's index, and then
// eight lanes store eight of one strand.
template <class Cells>
SP_OUTLINED bool read_sequence(Cells cells, GridSequence sequence, bool are_codes) {
  constexpr u32 WAITING = 8, INDEX_BITS = 20;
  cells = cells.in_global_memory();
  const GridHeader& header = tile.header;
  const bool is_in_passes = are_codes && header.interpolates, has_kinds = are_codes && header.special_count;
  const u32 strands = grid_strands_in(sequence.tokens), field = grid_kind_field(&header);
  const auto put = [&](u32 at, i32 number) {
    const u32 bits = are_codes ? u32(number) << GRID_KIND_BITS : number & field;
    if (has_kinds)
      cells.add_bits(at, bits);
    else
      cells.store(at, bits);
  };

  bool is_valid = true;
  for (u32 first = Team::agreed_warp() * WARP_SIZE; Team::thread() < READERS && first < strands; first += READERS) {
    GridStrandReader reader{};
    const bool has_strand = first + lane_id() < strands;
    if (has_strand) is_valid &= grid_open_strand(&sequence, first + lane_id(), header.count - is_in_passes, &reader);
    const GridPass* next = is_in_passes ? tile.passes : &tile.whole;
    GridPass pass{};
    u32 waiting[WAITING] = {};
    for (u32 token = 0, most = warp_max(reader.tokens); token < most || token % WAITING;) {
      const bool goes_on = token < reader.tokens && is_valid;
      make_ready(reader.bits, goes_on);
      const i32 number = goes_on ? grid_read_token(&reader, &symbols, are_codes, !token) : 0;
      is_valid &= !goes_on || number;
      u32 word = 0;
      if (number) {
        while (reader.position > pass.end) pass = *next++;
        const u32 at = grid_locate(&pass, reader.position - 1 - pass.first).cell;
        word = u32(number) << INDEX_BITS | at;
        if (i32(word) >> INDEX_BITS != number) put(at, number), word = 0;
      }
#pragma unroll
      for (u32 i = 0; i < WAITING; i++) waiting[i] = i + 1 < WAITING ? waiting[i + 1] : word;
      if (++token % WAITING) continue;
      transpose(waiting);
#pragma unroll
      for (u32 i = 0; i < WAITING; i++)
        if (waiting[i]) put(waiting[i] & low_bits(INDEX_BITS), i32(waiting[i]) >> INDEX_BITS);
    }
    if (has_strand) is_valid &= grid_is_used_up(&reader);
  }
  return is_valid;
}

}  // namespace shardpress::grid
