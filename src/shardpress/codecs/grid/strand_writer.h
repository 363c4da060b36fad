// Writes a strand over its own tokens, which take more room than their bits.
#pragma once
#include "tokens.h"

typedef struct __attribute__((aligned(8), may_alias)) {
  u32 position;
  i32 code;
} GridToken;

typedef struct {
  u32* words;
  u32 word_count;
  u64 pending;
  u32 pending_bits;
  GridHistory history;
  u32 position;  // of the next run
} GridStrandWriter;

GRID_FUNCTION GridStrandWriter grid_strand_writer(GridToken* tokens, u32 position) {
  const GridStrandWriter writer = {(u32*)tokens, 0, 0, 0, {0, 0}, position};
  return writer;
}

// Up to 32 bits.
GRID_FUNCTION void grid_put(GridStrandWriter* writer, u32 value, u32 bits) {
  writer->pending |= (u64)value << writer->pending_bits;
  writer->pending_bits += bits;
  if (writer->pending_bits < 32) return;
  writer->words[writer->word_count++] = (u32)writer->pending;
  writer->pending >>= 32, writer->pending_bits -= 32;
}

GRID_FUNCTION void grid_write_token(GridStrandWriter* writer, const GridCodes* codes, GridToken token, bool has_sign,
                                    bool is_first) {
  const GridContext context = grid_context_after(writer->history);
  const u32 run = token.position - writer->position, size = grid_magnitude(token.code) - 1;
  const u32 run_class = grid_bit_length(run), size_class = grid_bit_length(size >> context.excess);
  const u16* entries = codes->entries[context.number];
  u32 entry = size_class < GRID_CODED_SIZE_CLASSES ? entries[run_class * GRID_CODED_SIZE_CLASSES + size_class] : 0;
  if (!entry) {
    const u32 escape = entries[GRID_ESCAPE_SYMBOL];
    grid_put(writer, escape >> GRID_LENGTH_BITS, escape & 15);
    entry = (size_class << GRID_CLASS_BITS | run_class) << GRID_LENGTH_BITS | 2 * GRID_CLASS_BITS;
  }
  const u32 run_bits = grid_bits_in_class(run_class), size_bits = grid_bits_in_class(size_class) + context.excess;
  grid_put(writer, entry >> GRID_LENGTH_BITS | (run & grid_low_bits(run_bits)) << (entry & 15),
           (entry & 15) + run_bits);
  grid_put(writer, (size & grid_low_bits(size_bits)) | (u32)(token.code < 0) << size_bits, size_bits + has_sign);
  grid_remember(&writer->history, size_class + context.excess - run_class, is_first);
  writer->position = token.position + 1;
}

// Returns the strand's bytes.
GRID_FUNCTION u32 grid_finish_strand(const GridStrandWriter* writer) {
  if (writer->pending_bits) writer->words[writer->word_count] = (u32)writer->pending;
  return 4 * writer->word_count + (writer->pending_bits + 7) / 8;
}
