// Reads a strand's tokens. Any bytes are safe as input.
//
// Each back end first defines a GridBitReader with the count of bits `taken`, `grid_bit_reader(data, nbytes)`, and
// `grid_peek`, which gives the next 32 bits. Those past the end may be any.
#pragma once
#include "tokens.h"

typedef struct {
  GridBitReader bits;
  GridHistory history;
  u32 tokens, bits_wanted;
  u32 position, end;  // of the next run, and of the next strand's first or of the sequence
  bool is_last;
} GridStrandReader;

// Returns whether the directory puts the strand within the sequence, which has `length` codes.
GRID_FUNCTION bool grid_open_strand(const GridSequence* sequence, u32 strand, u32 length, GridStrandReader* reader) {
  GridStart start = {0, 0}, end = {length, sequence->nbytes};
  reader->is_last = strand + 1 == grid_strands_in(sequence->tokens);
  if (strand) start = grid_transfer_start(sequence, strand, start, false);
  if (!reader->is_last) end = grid_transfer_start(sequence, strand + 1, end, false);
  if (start.offset > end.offset || end.offset > sequence->nbytes || end.position > length) return false;
  const u8* strands = sequence->directory + grid_directory_nbytes(sequence->tokens);
  reader->bits = grid_bit_reader(strands + start.offset, end.offset - start.offset);
  reader->bits_wanted = 8 * (end.offset - start.offset);
  reader->history.recent = 0, reader->history.sum = 0;
  reader->tokens = grid_tokens_of(strand, sequence->tokens);
  reader->position = start.position, reader->end = end.position;
  return true;
}

// Returns the next code, whose position is then `reader->position - 1`, or 0 if the token is not valid.
GRID_FUNCTION i32 grid_read_token(GridStrandReader* reader, const GridSymbols* symbols, bool has_sign, bool is_first) {
  const GridContext context = grid_context_after(reader->history);
  u32 bits = grid_peek(&reader->bits);
  const u32 entry = symbols->entries[context.number][bits & grid_low_bits(GRID_CODE_BITS)];
  u32 classes = entry >> GRID_LENGTH_BITS, length = entry & 15;
  if (classes == GRID_ESCAPE) {
    reader->bits.taken += length;
    bits = grid_peek(&reader->bits);
    classes = bits & GRID_ESCAPE, length = 2 * GRID_CLASS_BITS;
  }
  const u32 run_class = classes & grid_low_bits(GRID_CLASS_BITS), size_class = classes >> GRID_CLASS_BITS;
  if (run_class >= GRID_RUN_CLASSES || size_class + context.excess > GRID_MAX_SIZE_CLASS) return 0;
  grid_remember(&reader->history, size_class + context.excess - run_class, is_first);

  const u32 run_bits = grid_bits_in_class(run_class), size_bits = grid_bits_in_class(size_class) + context.excess;
  reader->position += 1 + (1u << run_class >> 1 | (bits >> length & grid_low_bits(run_bits)));
  reader->bits.taken += length + run_bits;
  bits = grid_peek(&reader->bits);
  reader->bits.taken += size_bits + has_sign;
  const i32 magnitude = 1 + (1u << size_class >> 1 << context.excess | (bits & grid_low_bits(size_bits)));
  const i32 sign = -(i32)(bits >> size_bits & has_sign);
  return reader->position > reader->end ? 0 : (magnitude ^ sign) - sign;
}

// After its last token: whether the strand ends where the next begins.
GRID_FUNCTION bool grid_is_used_up(const GridStrandReader* reader) {
  return reader->bits_wanted - reader->bits.taken < 8 && (reader->is_last || reader->position == reader->end);
}
