// Writes a strand over its own tokens, which take more room than their bits.
#pragma once
#include "tokens.h"

enum { GRID_GROUP_TOKENS = 4, GRID_PREFETCHED_TOKENS = 32 };

typedef struct __attribute__((aligned(8), may_alias)) {
  u32 position;
  i32 code;
} GridToken;

typedef struct __attribute__((aligned(16), may_alias)) {
  GridToken at[GRID_GROUP_TOKENS];
} GridTokenGroup;

typedef struct {
  u32* words;
  u64 pending;
  u32 pending_bits;
} GridBitWriter;

// Up to 32 bits.
GRID_FUNCTION void grid_put(GridBitWriter* writer, u32 value, u32 bits) {
  writer->pending |= (u64)value << writer->pending_bits;
  writer->pending_bits += bits;
  if (writer->pending_bits < 32) return;
  *writer->words++ = (u32)writer->pending;
  writer->pending >>= 32, writer->pending_bits -= 32;
}

// Returns the token's density, for the history.
GRID_FUNCTION i32 grid_put_token(GridBitWriter* writer, const GridCodes* codes, GridContext context, u32 run, i32 code,
                                 bool has_sign) {
  const u32 size = grid_magnitude(code) - 1;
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
  grid_put(writer, (size & grid_low_bits(size_bits)) | (u32)(code < 0) << size_bits, size_bits + has_sign);
  return size_class + context.excess - run_class;
}

// Returns its bytes. The first run begins at `position`. Each group is loaded while the one before it is coded.
GRID_FUNCTION u32 grid_write_strand(GridToken* tokens, u32 count, u32 position, const GridCodes* codes,
                                    bool has_signs) {
  const GridTokenGroup* groups = (const GridTokenGroup*)tokens;
  GridBitWriter writer = {(u32*)tokens, 0, 0};
  GridHistory history = {0, 0};
  GridTokenGroup next = groups[0];
  for (u32 first = 0; first < count; first += GRID_GROUP_TOKENS) {
    const GridTokenGroup group = next;
    if (first + GRID_GROUP_TOKENS < count) next = *++groups;
    if (first + GRID_PREFETCHED_TOKENS < count) grid_prefetch(tokens + first + GRID_PREFETCHED_TOKENS);
    GRID_UNROLL
    for (u32 i = 0; i < GRID_GROUP_TOKENS; i++) {
      if (first + i >= count) break;
      const GridToken token = group.at[i];
      const GridContext context = grid_context_after(history);
      const i32 density = grid_put_token(&writer, codes, context, token.position - position, token.code, has_signs);
      grid_remember(&history, density, !(first + i));
      position = token.position + 1;
    }
  }
  if (writer.pending_bits) *writer.words = (u32)writer.pending;
  return 4 * (u32)(writer.words - (u32*)tokens) + (writer.pending_bits + 7) / 8;
}
