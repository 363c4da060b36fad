// Between a row's items and their tokens and raw bits. The loops are compiled for each width, so that they vectorise.
#pragma once
#include "../numeric/on_cpu/items.h"

enum { DELTA_ROW = 256, DELTA_CONTEXTS = 16, MAX_TOKENS = 128, PART_BITS = 15, MAX_PARTS = 5 };

typedef struct {
  Item item;
  int mantissa_bits, contexts, parts;
  i64 items, rows;
} DeltaModel;

// A token is the number of raw bits, plus the item's bits if the top bit flips besides.
typedef struct {
  _Alignas(64) u32 contexts[DELTA_ROW], tokens[DELTA_ROW], raw[MAX_PARTS][DELTA_ROW];
} Changes;

// From the exponent of a float, since no instruction counts zeros in a vector. Clearing bits keeps it from rounding up.
INLINE u32 narrow_bit_length(u32 value) {
  const union {
    float real;
    i32 bits;
  } as = {(i32)(value & ~(value >> 1))};
  return value ? (as.bits >> 23) - 126 : 0;
}

#define FOR_WORDS(Word, NAME, BIT_LENGTH)                                                                             \
  INLINE void find_changes_##NAME(int nbytes, const u8* restrict items, const u8* restrict bases,                     \
                                  Changes* restrict changes) {                                                        \
    const int bits = 8 * nbytes, word_bits = 8 * sizeof(Word);                                                        \
    for (i64 i = 0; i < DELTA_ROW; i++) {                                                                             \
      const Word difference = (Word)(load(items + i * nbytes, nbytes) - load(bases + i * nbytes, nbytes))             \
                              << (word_bits - bits);                                                                  \
      const Word down = -(difference >> (word_bits - 2) & 1);                                                         \
      const Word size = ((difference << 1 ^ down) - down) >> (word_bits - bits + 1);                                  \
      const u32 width = BIT_LENGTH(size);                                                                             \
      const Word raw = size ^ (down & (((Word)1 << width) - 1));                                                      \
      changes->tokens[i] = (u32)((difference ^ difference << 1) >> (word_bits - 1)) * bits + width;                   \
      for (int part = 0; part * PART_BITS < bits - 1; part++)                                                         \
        changes->raw[part][i] = raw >> part * PART_BITS & ((1 << PART_BITS) - 1);                                     \
    }                                                                                                                 \
  }                                                                                                                   \
                                                                                                                      \
  INLINE void apply_changes_##NAME(int nbytes, const Changes* restrict changes, const u8* restrict bases,             \
                                   u8* restrict items) {                                                              \
    const u32 bits = 8 * nbytes;                                                                                      \
    for (i64 i = 0; i < DELTA_ROW; i++) {                                                                             \
      Word raw = 0;                                                                                                   \
      for (u32 part = 0; part * PART_BITS < bits - 1; part++) raw |= (Word)changes->raw[part][i] << part * PART_BITS; \
      const Word ones = ((Word)1 << changes->tokens[i] % bits) - 1, step = raw > ones >> 1 ? raw : raw - ones;        \
      const Word flip = (Word)(changes->tokens[i] / bits) << (bits - 1);                                              \
      store(items + i * nbytes, nbytes, (Word)load(bases + i * nbytes, nbytes) + step + flip);                        \
    }                                                                                                                 \
  }                                                                                                                   \
                                                                                                                      \
  INLINE void find_contexts_##NAME(int nbytes, int shift, u32 mask, const u8* restrict bases, u32* restrict found) {  \
    for (i64 i = 0; i < DELTA_ROW; i++) found[i] = (Word)load(bases + i * nbytes, nbytes) >> shift & mask;            \
  }

FOR_WORDS(u32, narrow, narrow_bit_length)
FOR_WORDS(u64, wide, bit_length)

#define BY_WIDTH(FUNCTION, nbytes, ...)                \
  ((nbytes) == 1   ? FUNCTION##_narrow(1, __VA_ARGS__) \
   : (nbytes) == 2 ? FUNCTION##_narrow(2, __VA_ARGS__) \
   : (nbytes) == 4 ? FUNCTION##_narrow(4, __VA_ARGS__) \
                   : FUNCTION##_wide(8, __VA_ARGS__))

typedef u8 RowBytes[DELTA_ROW * sizeof(u64)];

// Copies `count` items, and turns big-endian ones into little-endian ones or back.
static void copy_in_byte_order(u8* to, const u8* from, int count, Item item) {
  u64 values[DELTA_ROW];
  load_items(from, count, item, values);
  store_numbers(to, count, item.nbytes, values);
}

// Returns a whole row of little-endian items: where it lies if it is such, and else a copy that ends in zeros.
INLINE const u8* plain_row(const DeltaModel* model, const u8* data, i64 row, RowBytes copy) {
  const int count = smaller(model->items - row * DELTA_ROW, DELTA_ROW);
  const u8* own = data + row * DELTA_ROW * model->item.nbytes;
  if (count == DELTA_ROW && !model->item.is_big_endian) return own;
  copy_in_byte_order(memset(copy, 0, sizeof(RowBytes)), own, count, model->item);
  return copy;
}

static void find_row_contexts(const DeltaModel* model, const u8* bases, Changes* changes) {
  BY_WIDTH(find_contexts, model->item.nbytes, model->mantissa_bits, model->contexts - 1, bases, changes->contexts);
}

static void find_row_changes(const DeltaModel* model, const u8* data, const u8* base, i64 row, Changes* changes) {
  RowBytes copies[2];
  const u8 *items = plain_row(model, data, row, copies[0]), *bases = plain_row(model, base, row, copies[1]);
  find_row_contexts(model, bases, changes);
  BY_WIDTH(find_changes, model->item.nbytes, items, bases, changes);
}

static void put_changed_row(const DeltaModel* model, const Changes* changes, const u8* bases, i64 row, u8* data) {
  RowBytes copy;
  const int count = smaller(model->items - row * DELTA_ROW, DELTA_ROW);
  u8* own = data + row * DELTA_ROW * model->item.nbytes;
  u8* plain = count == DELTA_ROW && !model->item.is_big_endian ? own : copy;
  BY_WIDTH(apply_changes, model->item.nbytes, changes, bases, plain);
  if (plain != own) copy_in_byte_order(own, plain, count, model->item);
}
