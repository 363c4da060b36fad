// A sequence of codes as tokens: a run of zeros, and the code that ends it. Strands of tokens are coded alone.
#pragma once
#include "codes.h"
#include "header.h"

enum {
  GRID_STRAND_TOKENS = 1024,
  GRID_MAX_STRANDS = 1024,
  GRID_DIRECTORY_NBYTES = 6,  // for each strand but the first: its first position, and its first byte
  GRID_MAX_SIZE_CLASS = 27,   // a size is a code's magnitude less 1
  GRID_MIDDLE_CONTEXT = 20,
};

typedef struct {
  u32 tokens, nbytes;   // the bytes are those of the strands
  const u8* directory;  // the strands follow it
} GridSequence;

GRID_FUNCTION u32 grid_strands_in(u32 tokens) { return (tokens + GRID_STRAND_TOKENS - 1) / GRID_STRAND_TOKENS; }

GRID_FUNCTION u32 grid_tokens_of(u32 strand, u32 tokens) {
  return grid_min(tokens - strand * GRID_STRAND_TOKENS, GRID_STRAND_TOKENS);
}

GRID_FUNCTION u32 grid_directory_nbytes(u32 tokens) {
  return tokens ? (grid_strands_in(tokens) - 1) * GRID_DIRECTORY_NBYTES : 0;
}

// Transfers the counts of a sequence of `length` codes, and steps over its directory and its strands.
GRID_FUNCTION void grid_transfer_sequence(GridCursor* cursor, GridSequence* sequence, u32 length) {
  sequence->tokens = grid_transfer_varint(cursor, sequence->tokens);
  sequence->nbytes = sequence->tokens ? grid_transfer_varint(cursor, sequence->nbytes) : 0;
  sequence->directory = cursor->data + cursor->at;
  const u32 nbytes = grid_directory_nbytes(sequence->tokens) + sequence->nbytes;
  grid_require(cursor, sequence->tokens <= length && nbytes <= cursor->nbytes - cursor->at);
  if (!cursor->has_failed) cursor->at += nbytes;
}

// Where a strand begins: the position of its first run, and its first byte among the strands'.
typedef struct {
  u32 position, offset;
} GridStart;

// For any strand but the first.
GRID_FUNCTION GridStart grid_transfer_start(const GridSequence* sequence, u32 strand, GridStart start, bool writes) {
  GridCursor cursor = {(u8*)sequence->directory + (strand - 1) * GRID_DIRECTORY_NBYTES, 0, GRID_DIRECTORY_NBYTES,
                       writes};
  start.position = grid_transfer(&cursor, start.position, 3);
  start.offset = grid_transfer(&cursor, start.offset, 3);
  return start;
}

// What the last eight tokens say of the next: the class of each one's size, less that of its run.
typedef struct {
  u64 recent;
  i32 sum;
} GridHistory;

typedef struct {
  u32 number;
  u32 excess;  // how many low bits of the size are written plainly, and count for no class
} GridContext;

GRID_FUNCTION GridContext grid_context_after(GridHistory history) {
  const i32 wanted = grid_max((history.sum >> 2) + GRID_MIDDLE_CONTEXT, 0);
  const u32 excess = grid_max(wanted - (GRID_CONTEXTS - 2), 0) / 2;
  const GridContext context = {wanted - 2 * excess, excess};
  return context;
}

// A strand's first token stands for all eight.
GRID_FUNCTION void grid_remember(GridHistory* history, i32 density, bool is_first) {
  history->sum = is_first ? 8 * density : history->sum + density - (signed char)(history->recent >> 56);
  history->recent = is_first ? (u8)density * 0x0101010101010101ull : history->recent << 8 | (u8)density;
}

// How many bits tell a number of that class from the others.
GRID_FUNCTION u32 grid_bits_in_class(u32 of) { return grid_max(of - 1, 0); }
