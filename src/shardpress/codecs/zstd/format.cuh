// The constants of RFC 8878.
#pragma once
#include "../primitives/types.cuh"

namespace shardpress {
namespace zstd {

// Mirrors Zstd in Python. The bound also covers what libzstd writes.
struct Limits {
  static constexpr u32 MAX_CHUNK_NBYTES = 16u << 20;
  __host__ __device__ static constexpr u32 max_encoded_nbytes(u32 nbytes) { return nbytes + nbytes / 256 + 64; }
};

constexpr u32 MAGIC = 0xFD2FB528;
constexpr u32 SKIPPABLE_MAGIC = 0x184D2A50;  // with any lowest four bits
constexpr u32 MAGIC_NBYTES = 4;
constexpr u32 CHECKSUM_NBYTES = 4;

// A frame's descriptor byte. Its top two bits give the width of the content size; its lowest two, of the dictionary id.
constexpr u32 SINGLE_SEGMENT_FLAG = 1 << 5, RESERVED_FLAG = 1 << 3, CHECKSUM_FLAG = 1 << 2;
constexpr u32 TWO_BYTE_SIZE_BIAS = 256;

enum class BlockType : u32 { raw, run, compressed, reserved };
constexpr u32 BLOCK_HEADER_NBYTES = 3;
constexpr u32 MAX_BLOCK_NBYTES = 128u << 10;

enum class LiteralsType : u32 { raw, run, huffman, earlier_huffman };
constexpr u32 BYTE_VALUES = 256;
constexpr u32 MAX_CODE_BITS = 11;
constexpr u32 STREAMS = 4;
constexpr u32 JUMP_NBYTES = 2;
constexpr u32 JUMP_TABLE_NBYTES = (STREAMS - 1) * JUMP_NBYTES;
constexpr u32 PLAIN_WEIGHTS_BIAS = 127;  // a tree whose first byte is above it lists its weights as nibbles
constexpr u32 WEIGHTS_MAX_LOG = 6;

// The width of each of the two sizes in the header of Huffman literals.
SP_DEVICE u32 literals_size_bits(u32 size_format) { return size_format < 2 ? 10 : 6 + 4 * size_format; }
SP_DEVICE u32 literals_header_nbytes(u32 size_bits) { return (4 + 2 * size_bits) / 8; }

// The first byte of the number of sequences.
constexpr u32 TWO_BYTE_COUNT = 128, THREE_BYTE_COUNT = 255;
constexpr u32 THREE_BYTE_COUNT_BIAS = 0x7F00;

// A sequence's three numbers, in the order of their tables.
enum Field : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH, FIELDS };
enum class TableMode : u32 { predefined, one_symbol, described, earlier };
constexpr u32 MIN_TABLE_LOG = 5, MAX_TABLE_LOG = 9;
constexpr u32 TABLE_SYMBOLS = 64;  // more than any table has, and two for each lane

SP_DEVICE u32 mode_shift(u32 field) { return 6 - 2 * field; }

// Offset values up to this one name a recent distance; the others are a distance plus this.
constexpr u32 RECENT_DISTANCES = 3;

// No distance from this one on lies within a chunk.
constexpr u32 TOO_FAR = Limits::MAX_CHUNK_NBYTES;

// The three most recent distances, as they are at the start of a frame.
struct History {
  u32 distances[RECENT_DISTANCES] = {1, 4, 8};
};

// A field's value is bases[code] plus extra_bits[code] bits.
struct Alphabet {
  u32 codes;
  u32 max_log;
  u32 predefined_log;
  i16 predefined_shares[TABLE_SYMBOLS];
  u8 extra_bits[TABLE_SYMBOLS];
  u32 bases[TABLE_SYMBOLS];
};

__host__ __device__ constexpr Alphabet with_bases(u32 first_base, Alphabet alphabet) {
  alphabet.bases[0] = first_base;
  for (u32 code = 1; code < alphabet.codes; code++)
    alphabet.bases[code] = alphabet.bases[code - 1] + (1u << alphabet.extra_bits[code - 1]);
  return alphabet;
}

// clang-format off
__device__ constexpr Alphabet ALPHABETS[FIELDS] = {
    with_bases(0, {36, 9, 6,
                   {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1,
                    -1, -1, -1, -1},
                   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12,
                    13, 14, 15, 16},
                   {}}),
    with_bases(1, {32, 8, 5,
                   {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
                   {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26,
                    27, 28, 29, 30, 31},
                   {}}),
    with_bases(3, {53, 9, 6,
                   {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                    1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1},
                   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                    1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
                   {}}),
};
// clang-format on

// The three tables of a block lie in one array. The offsets' is half as large, and goes last.
constexpr u32 ALL_STATES = 5u << (MAX_TABLE_LOG - 1);
SP_DEVICE u32 first_state(u32 field) { return (field == OFFSET ? 2 : field / 2) << MAX_TABLE_LOG; }

}  // namespace zstd
}  // namespace shardpress
