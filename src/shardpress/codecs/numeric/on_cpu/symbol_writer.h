// Writes a symbol stream.
#pragma once
#include "chunk.h"
#include "states.h"

// Neighbours go to different tallies, so that equal symbols do not wait for each other.
static void count_symbols(const u8* symbols, i64 rows, int* counts) {
  enum { TALLIES = 4 };
  int tallies[TALLIES][ALPHABET] = {};
  for (i64 i = 0; i < rows * ROW_LENGTH; i += TALLIES)
    for (int tally = 0; tally < TALLIES; tally++) tallies[tally][symbols[i + tally]]++;
  for (int symbol = 0; symbol < ALPHABET; symbol++)
    counts[symbol] = tallies[0][symbol] + tallies[1][symbol] + tallies[2][symbol] + tallies[3][symbol];
}

// Returns the size of a stream of `rows` rows that are like those of the sample.
static double estimate_stream(const u8* sample, int sample_rows, double rows) {
  int counts[ALPHABET], nbytes = 4 + BITMAP_NBYTES + STATES_NBYTES;
  count_symbols(sample, sample_rows, counts);
  double counted = sample_rows * ROW_LENGTH, bits = 0;
  for (int symbol = 0; symbol < ALPHABET; symbol++) {
    if (!counts[symbol]) continue;
    const double share = counts[symbol] / counted, unearned = 1.0 / FREQUENCY_TOTAL - share;
    bits -= share * log2(share);
    // A sample looks less even than it is, and a rare symbol takes more than its share from the others.
    bits += (0.5 / counted + (unearned > 0 ? unearned : 0)) / M_LN2;
    nbytes++;
  }
  return nbytes + rows * ROW_LENGTH * bits / 8;
}

// Rare symbols get 1, and the others share the rest. What rounding leaves over is settled where it costs least.
static void find_frequencies(const int* counts, i64 total, int* frequencies) {
  int shared = FREQUENCY_TOTAL, common_total = total, excess = -FREQUENCY_TOTAL;
  for (int symbol = 0; symbol < ALPHABET; symbol++)
    if (counts[symbol] && (i64)counts[symbol] * FREQUENCY_TOTAL < total) shared--, common_total -= counts[symbol];
  const double scale = (double)shared / common_total;
  for (int symbol = 0; symbol < ALPHABET; symbol++)
    excess += frequencies[symbol] = larger((int)(counts[symbol] * scale + 0.5), counts[symbol] > 0);
  for (const int change = excess > 0 ? -1 : 1; excess; excess += change) {
    int best = 0;
    double best_gain = -INFINITY;
    for (int symbol = 0; symbol < ALPHABET; symbol++) {
      if (!counts[symbol] || !(frequencies[symbol] + change)) continue;
      const double gain = change * counts[symbol] / (frequencies[symbol] + change / 2.0);
      if (gain > best_gain) best = symbol, best_gain = gain;
    }
    frequencies[best] += change;
  }
}

// Returns where they end, or NO_ROOM. It also fills in each symbol's code.
static i64 write_frequencies(const int* frequencies, Room out, i64 position, u32* codes) {
  int present = 0, long_ones = 0, start = 0;
  for (int symbol = 0; symbol < ALPHABET; symbol++) {
    present += frequencies[symbol] > 0;
    long_ones += frequencies[symbol] > 255;
  }
  const i64 end = position + BITMAP_NBYTES + present + 2 * long_ones;
  if (end > out.size) return NO_ROOM;
  u8 *bitmap = out.data + position, *next_short = bitmap + BITMAP_NBYTES, *next_long = next_short + present;
  memset(bitmap, 0, BITMAP_NBYTES);
  for (int symbol = 0; symbol < ALPHABET; symbol++) {
    const u32 frequency = frequencies[symbol];
    if (!frequency) continue;
    bitmap[symbol / 8] |= 1 << symbol % 8;
    *next_short++ = frequency > 255 ? 0 : frequency;
    if (frequency > 255) next_long = append(next_long, 2, frequency);
    codes[symbol] = code_of(frequency, start, symbol);
    start += frequency;
  }
  return end;
}

// Codes the rows from the last to the first. Returns where the strand ends, or NO_ROOM.
static i64 write_strand(const u32* codes, u32* restrict states, const u8* symbols, i64 rows, Room out, i64 end) {
  for (i64 row = rows - 1; row >= 0; row--)
    for (int step = STEPS - 1; step >= 0; step--) {
      if (end + STATES_NBYTES > out.size) return NO_ROOM;  // that is also room for a word from every state
      end = write_step(states, codes, symbols + row * ROW_LENGTH + step, out.data + end) - out.data;
    }
  if (end + STATES_NBYTES > out.size) return NO_ROOM;
  memcpy(out.data + end, states, STATES_NBYTES);
  return end + STATES_NBYTES;
}

// Returns where the stream ends, or NO_ROOM. Any cargo has two bytes for each state of each strand.
static i64 write_stream(const u8* symbols, i64 rows, int strands, const u8* cargo, Room out, i64 position) {
  int counts[ALPHABET], frequencies[ALPHABET];
  u32 codes[ALPHABET];
  count_symbols(symbols, rows, counts);
  find_frequencies(counts, rows * ROW_LENGTH, frequencies);
  i64 end = write_frequencies(frequencies, out, position + 4 * strands, codes);
  for (int strand = 0; strand < strands && end != NO_ROOM; strand++) {
    u32 states[STATES];
    for (int lane = 0; lane < STATES; lane++)
      states[lane] = LOWEST_STATE + (cargo ? load(cargo + 2 * (strand * STATES + lane), 2) : 0);
    const i64 start = end, first_row = strand * rows / strands, end_row = (strand + 1) * rows / strands;
    end = write_strand(codes, states, symbols + first_row * ROW_LENGTH, end_row - first_row, out, start);
    store(out.data + position + 4 * strand, 4, (end - STATES_NBYTES - start) / 2);
  }
  return end;
}
