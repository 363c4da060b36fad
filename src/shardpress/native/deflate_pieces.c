// Makes a Deflate stream (RFC 1951) a piece that others can follow. libdeflate writes only whole streams.
#include "steps.h"

enum { STORED, FIXED, MAX_BITS = 15, END = 256, MAIN_SYMBOLS = 288, DISTANCE_SYMBOLS = 32, HEADER_SYMBOLS = 19 };

typedef struct {
  u8* bytes;
  i64 position;  // in bits
} Stream;

// At least 56 bits.
static inline uint64_t peek(const Stream* stream) {
  uint64_t word;
  memcpy(&word, stream->bytes + stream->position / 8, sizeof(word));
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word >> stream->position % 8;
}

static u32 take(Stream* stream, int nbits) {
  const u32 value = peek(stream) & ((1u << nbits) - 1);
  stream->position += nbits;
  return value;
}

// For the next bits: the symbol above the number of bits that it takes, with its extra ones.
typedef struct {
  u32 mask;
  uint16_t entries[1 << MAX_BITS];
} Table;

static void build(Table* table, const u8* lengths, int count, int (*extra_bits)(int symbol)) {
  int longest = 0;
  for (int symbol = 0; symbol < count; symbol++) longest = lengths[symbol] > longest ? lengths[symbol] : longest;
  table->mask = (1u << longest) - 1;
  for (u32 length = 1, code = 0; length <= (u32)longest; length++, code *= 2) {
    for (int symbol = 0; symbol < count; symbol++) {
      if (lengths[symbol] != length) continue;
      u32 bits = 0;
      for (u32 bit = 0; bit < length; bit++) bits |= (code >> bit & 1) << (length - 1 - bit);
      for (; bits <= table->mask; bits += 1u << length)
        table->entries[bits] = symbol << 5 | (length + extra_bits(symbol));
      code++;
    }
  }
}

static inline int pass_symbol(Stream* stream, const Table* table) {
  const u32 entry = table->entries[peek(stream) & table->mask];
  stream->position += entry & 31;
  return entry >> 5;
}

static int of_header(int symbol) { return 0; }
static int of_main(int symbol) { return symbol < 265 || symbol >= 285 ? 0 : (symbol - 261) / 4; }
static int of_distance(int symbol) { return symbol < 2 ? 0 : symbol / 2 - 1; }

static void read_codes(Stream* stream, int type, Table* main, Table* distances) {
  static const u8 ORDER[HEADER_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  u8 lengths[MAIN_SYMBOLS + DISTANCE_SYMBOLS] = {0};
  int main_count = MAIN_SYMBOLS, distance_count = DISTANCE_SYMBOLS;
  if (type == FIXED) {
    for (int at = 0; at < main_count + distance_count; at++)
      lengths[at] = at < 144 ? 8 : at < END ? 9 : at < 280 ? 7 : at < MAIN_SYMBOLS ? 8 : 5;
  } else {
    main_count = 257 + take(stream, 5), distance_count = 1 + take(stream, 5);
    for (int place = 0, listed = 4 + take(stream, 4); place < listed; place++) lengths[ORDER[place]] = take(stream, 3);
    build(main, lengths, HEADER_SYMBOLS, of_header);
    for (int at = 0; at < main_count + distance_count;) {
      const int symbol = pass_symbol(stream, main), length = symbol < 16 ? symbol : symbol == 16 ? lengths[at - 1] : 0;
      int run = symbol < 16 ? 1 : symbol == 18 ? 11 + take(stream, 7) : 3 + take(stream, symbol - 14);
      while (run--) lengths[at++] = length;
    }
  }
  build(main, lengths, main_count, of_main);
  build(distances, lengths + main_count, distance_count, of_distance);
}

typedef struct {
  u8* stream;  // which must be valid, with room for 8 bytes more
} PieceCall;

// Clears the flag of the last block, and ends on a byte with an empty stored one. Returns the new size.
i64 reopen_deflate_stream(const PieceCall* call, i64 row) {
  Table main, distances;
  Stream stream = {call->stream, 0};
  for (int is_last = 0; !is_last;) {
    is_last = peek(&stream) & 1;
    stream.bytes[stream.position / 8] &= ~(1 << stream.position % 8);
    const int type = take(&stream, 3) >> 1;
    if (type == STORED) {
      stream.position += -stream.position & 7;
      const i64 nbytes = take(&stream, 16);
      stream.position += 16 + 8 * nbytes;
      continue;
    }
    read_codes(&stream, type, &main, &distances);
    for (int symbol; (symbol = pass_symbol(&stream, &main)) != END;)
      if (symbol > END) pass_symbol(&stream, &distances);
  }
  stream.bytes[stream.position / 8] &= (1 << stream.position % 8) - 1;
  stream.bytes[stream.position / 8 + 1] = 0;
  const i64 sizes_at = (stream.position + 3 + 7) / 8;
  memcpy(stream.bytes + sizes_at, "\0\0\xff\xff", 4);
  return sizes_at + 4;
}
