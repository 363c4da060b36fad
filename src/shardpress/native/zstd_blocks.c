// Lists the blocks of a long Zstandard frame for the kernels, with what each inherits (RFC 8878, section 3.1.1).
#include "steps.h"

enum { BLOCK_HEADER = 3, MAX_BLOCK = 128 << 10, RUN_BLOCK = 1, COMPRESSED_BLOCK = 2 };
enum { RAW_LITERALS, RUN_LITERALS, HUFFMAN_LITERALS, FIELDS = 3, EARLIER_TABLE = 3 };

// Mirrors ListedBlock in codecs/zstd/stream.cu, which checks all that is read here again.
typedef struct {
  u32 at, end, literals_at, literals_end, tree_at, modes_at[FIELDS];
} ZstdBlock;

typedef struct {
  const u8* bytes;
  i64 nbytes;
  i64 origin;         // where the bytes will lie in the kernels' input
  ZstdBlock* blocks;  // the first is given, and stands for those before
  i64 most_blocks, most_literals;
} BlocksCall;

// Five bytes, with zeros past the end.
static uint64_t peek(const BlocksCall* call, i64 at) {
  uint64_t value = 0;
  for (i64 i = at + 4; i >= at; i--)
    value = value << 8 | (i - call->origin < call->nbytes ? call->bytes[i - call->origin] : 0);
  return value;
}

static void read_sections(const BlocksCall* call, ZstdBlock* block) {
  i64 at = block->at + BLOCK_HEADER;
  const uint64_t header = peek(call, at);
  const int type = header & 3, size_format = header >> 2 & 3;
  u32 nbytes;
  if (type >= HUFFMAN_LITERALS) {
    const int size_bits = size_format < 2 ? 10 : 6 + 4 * size_format;
    nbytes = header >> 4 & ((1 << size_bits) - 1);
    at += (4 + 2 * size_bits) / 8;
    if (type == HUFFMAN_LITERALS) block->tree_at = at;
    at += header >> (4 + size_bits) & ((1 << size_bits) - 1);
  } else {
    const int header_nbytes = size_format % 2 ? 2 + size_format / 2 : 1;
    nbytes = (header & ((1 << 8 * header_nbytes) - 1)) >> (size_format % 2 ? 4 : 3);
    at += header_nbytes + (type == RAW_LITERALS ? nbytes : 1);
  }
  block->literals_end += nbytes < MAX_BLOCK ? nbytes : MAX_BLOCK;

  const uint64_t count = peek(call, at);
  if ((u8)count == 0 || (uint16_t)count == 128) return;  // no sequences, in one byte or in two
  at += (u8)count < 128 ? 1 : (u8)count < 255 ? 2 : 3;
  for (int field = 0; field < FIELDS; field++)
    if ((peek(call, at) >> (6 - 2 * field) & 3) != EARLIER_TABLE) block->modes_at[field] = at;
}

// Returns how many follow the first. It stops after the frame's last, and before one that is cut or does not fit.
i64 list_zstd_blocks(const BlocksCall* call, i64 row) {
  i64 count = 0;
  for (u32 header = 0; !(header & 1) && count < call->most_blocks; count++) {
    ZstdBlock block = call->blocks[count];
    block.at = block.end, block.literals_at = block.literals_end;
    header = peek(call, block.at) & 0xffffff;
    const u32 type = header >> 1 & 3, nbytes = header >> 3;
    block.end += BLOCK_HEADER + (nbytes > MAX_BLOCK ? 0 : type == RUN_BLOCK ? 1 : nbytes);
    if (block.end - call->origin > call->nbytes) break;
    if (type == COMPRESSED_BLOCK) read_sections(call, &block);
    if (block.literals_end > call->most_literals) break;
    call->blocks[count + 1] = block;
  }
  return count;
}
