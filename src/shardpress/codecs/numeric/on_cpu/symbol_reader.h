// Reads a symbol stream, a row at a time.
#pragma once
#include "states.h"

typedef struct {
  u32 states[STATES];
  u32 codes[FREQUENCY_TOTAL];  // by slot
  const u8 *next_word_count, *next_strand;
  Bytes words;  // those still unread
} SymbolReader;

static bool read_frequencies(SymbolReader* reader, Bytes* input) {
  const u8* bitmap = take(input, BITMAP_NBYTES);
  if (!bitmap) return false;
  u32 present = 0, start = 0;
  for (int i = 0; i < BITMAP_NBYTES; i += 4) present += count_ones(load(bitmap + i, 4));
  const u8* next_short = take(input, present);
  if (!next_short) return false;
  for (u32 symbol = 0; symbol < ALPHABET; symbol++) {
    if (!(bitmap[symbol / 8] >> symbol % 8 & 1)) continue;
    u32 frequency = *next_short++;
    if (!frequency && input->size >= 2) frequency = load(take(input, 2), 2);
    if (!frequency || start + frequency > FREQUENCY_TOTAL) return false;
    u32* codes = reader->codes + start;
    for (u32 offset = 0; offset < frequency; offset++) codes[offset] = code_of(frequency, offset, symbol);
    start += frequency;
  }
  return start == FREQUENCY_TOTAL;
}

// Takes the whole stream off the input, so all its strands are known to be there.
static bool open_stream(SymbolReader* reader, Bytes* input, int strands) {
  reader->next_word_count = take(input, 4 * strands);
  if (!reader->next_word_count || !read_frequencies(reader, input)) return false;
  i64 nbytes = 0;
  for (int strand = 0; strand < strands; strand++)
    nbytes += 2 * load(reader->next_word_count + 4 * strand, 4) + STATES_NBYTES;
  reader->next_strand = take(input, nbytes);
  return reader->next_strand;
}

static bool open_next_strand(SymbolReader* reader) {
  reader->words = (Bytes){reader->next_strand, 2 * load(reader->next_word_count, 4)};
  memcpy(reader->states, reader->words.data + reader->words.size, STATES_NBYTES);
  reader->next_strand += reader->words.size + STATES_NBYTES;
  reader->next_word_count += 4;
  for (int lane = 0; lane < STATES; lane++)
    if (reader->states[lane] < LOWEST_STATE || reader->states[lane] >> STATE_BITS) return false;
  return true;
}

// A state's symbols are neighbours in the row, so those of four steps are stored together.
static bool read_row(SymbolReader* restrict reader, u8* restrict row) {
  Bytes words = reader->words;
  for (int step = 0; step < STEPS; step += 4) {
    u32 found[4][STATES], fours[STATES];
    for (int i = 0; i < 4; i++)
      if (!read_step(reader->states, reader->codes, &words, found[i])) return false;
    for (int lane = 0; lane < STATES; lane++)
      fours[lane] = (u8)found[0][lane] | (u8)found[1][lane] << 8 | (u8)found[2][lane] << 16 | found[3][lane] << 24;
    for (int lane = 0; lane < STATES; lane++) store(row + STEPS * lane + step, 4, fours[lane]);
  }
  reader->words = words;
  return true;
}

// Whether the strand has ended as it must: with no word left, and nothing but cargo in its states.
static bool is_spent(const SymbolReader* reader, int cargo_bits) {
  for (int lane = 0; lane < STATES; lane++)
    if (reader->states[lane] >= LOWEST_STATE + (1u << cargo_bits)) return false;
  return !reader->words.size;
}
