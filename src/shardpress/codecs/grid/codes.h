// The prefix codes of tokens. They are part of the format, so a tile carries no table.
#pragma once
#include "common.h"

enum {
  GRID_CONTEXTS = 32,
  GRID_CODE_BITS = 9,
  // A class is a number's length in bits. An escape is followed by the two classes, in so many bits each.
  GRID_CLASS_BITS = 5,
  GRID_ESCAPE = (1 << 2 * GRID_CLASS_BITS) - 1,
  GRID_RUN_CLASSES = 21,
  GRID_CODED_SIZE_CLASSES = 16,
  // The symbols that may have a code are numbered by the class of the run, and then by that of the size.
  GRID_ESCAPE_SYMBOL = GRID_RUN_CLASSES * GRID_CODED_SIZE_CLASSES,
  // An entry of either table has the code's length in its low bits.
  GRID_LENGTH_BITS = 4,
};

// A line for each context: the length of the escape's code, and then a word for each class of run. A word has a digit
// for each class of size: the length of that symbol's code, or 0 if it has none.
#define GRID_CODE_LENGTHS                                   \
  "9 5 7 6 6 5 5 5 4 4 3 3 2 3 4 6 9 8;"                    \
  "8 5 8 7 5 5 5 4 4 3 2 3 3 4 5 6;"                        \
  "9 5 7009 6 7 5 4 4 4 3 2 3 3009 409 7 7 8 8;"            \
  "9 5 7 7 6 5 4 3 309 309 2 3 4 6 7 9;"                    \
  "9 5 6 6 5 5 4 39 3 209 3 39 509 7 7 9 9 9;"              \
  "9 5 69 69 6 4 49009 399 3909 2 309 3 6 7 9 0 0 9;"       \
  "9 5009 6 59 5 4 39 399 29099 39 3 5 6 8 9 9 9 9;"        \
  "9 49909 6 5 4 4 399 299 399909 309 49 5 79 9 9 0 9 9 9;" \
  "9 49 69 5 409 39 399 29 3909 39 59 6 8 9 9;"             \
  "8 4899 59 49 499 39 399 279 39 49 5 6 8 9 0 9;"          \
  "8 4999 49 49 49 399 299 389 399 49 6 7 9 9;"             \
  "8 3899 49 49 39 399 299 389 49 6 7 8 9;"                 \
  "8 2799 49 499 399 399 399 399 49 6 8 9 0 9;"             \
  "8 27999 499 399 389 3899 389 4999 59 5 7 9;"             \
  "8 27899 399 399 399 399 499 499 4 6 9 9;"                \
  "8 26789 3899 3899 389 3899 499 499 59 6 9 9 9;"          \
  "8 256899 3789 3789 3799 3799 4899 599 69 6 9;"           \
  "8 246899 3689 2789 3799 4899 699 79 7 8 9;"              \
  "8 146799 3689 3799 4899 599 799 9 9 9;"                  \
  "8 135689 36799 46899 5799 6999 899 99 9 9;"              \
  "8 22357899 356899 46799 68999 7999 89 99 9 9 9;"         \
  "7 22345799 455699 56689 68999 7999 999 9 9;"             \
  "8 23235799 455689 678999 89999 9999 9 9;"                \
  "7 232345799 566689 688999 89999 9999 9 9;"               \
  "8 332235799 6777899 899999 99999 9009 9 9;"              \
  "7 3432245899 7776799 899999 999999 9;"                   \
  "7 4432235699 7877799 9999999 909999 909;"                \
  "7 4533224679 88877899 9999999 9009999 0009;"             \
  "7 55432234799 99888899 90999999 00000999;"               \
  "8 55432234699009 999999999 90099999 00009999;"           \
  "7 5554322357999 9999989999 900099999 00009999;"          \
  "6 6654322346899 909999899 00000999;"

typedef struct __attribute__((aligned(16))) {
  u16 entries[GRID_CONTEXTS][GRID_ESCAPE_SYMBOL + 1];  // by symbol: the code, with its first bit lowest
} GridCodes;

typedef struct __attribute__((aligned(16))) {
  u16 entries[GRID_CONTEXTS][1 << GRID_CODE_BITS];  // by the next bits: the class of the size, above that of the run
} GridSymbols;

// The codes are canonical: shorter ones come first, and equal ones in the order of the text.
GRID_CONSTEXPR void grid_make_tables(GridCodes* codes, GridSymbols* symbols) {
  const char* line = GRID_CODE_LENGTHS;
  for (u32 context = 0; context < GRID_CONTEXTS; context++) {
    const char* at = line;
    for (u32 length = 1, code = 0; length <= GRID_CODE_BITS; length++, code *= 2) {
      i32 run = -1, size = 0;
      for (at = line; *at != ';'; at++, size++) {
        if (*at == ' ') run++, size = -1;
        if (*at != '0' + (i32)length) continue;
        u32 reversed = 0;
        for (u32 bit = 0; bit < length; bit++) reversed = reversed << 1 | (code >> bit & 1);
        const u32 symbol = run < 0 ? (i32)GRID_ESCAPE_SYMBOL : run * GRID_CODED_SIZE_CLASSES + size;
        const u32 classes = run < 0 ? (i32)GRID_ESCAPE : size << GRID_CLASS_BITS | run;
        if (codes) codes->entries[context][symbol] = reversed << GRID_LENGTH_BITS | length;
        for (u32 bits = reversed; symbols && bits < 1 << GRID_CODE_BITS; bits += 1 << length)
          symbols->entries[context][bits] = classes << GRID_LENGTH_BITS | length;
        code++;
      }
    }
    line = at + 1;
  }
}
