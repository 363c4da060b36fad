#pragma once
#include "../primitives/types.cuh"

namespace shardpress::numeric {

// Mirrors Kind in item_types.py.
enum class Kind : u32 { integer = 0, ieee_float = 1, bfloat = 2 };

// The first byte of a chunk. Mirrors ItemType.code in item_types.py.
struct ItemType {
  u32 code;

  SP_DEVICE u32 nbytes() const { return 1u << (code & 3); }
  SP_DEVICE Kind kind() const { return Kind(code >> 2 & 3); }
  SP_DEVICE bool is_float() const { return kind() != Kind::integer; }
  SP_DEVICE bool is_big_endian() const { return code >> 4 & 1; }
  SP_DEVICE u32 phase() const { return code >> 5; }
};

}  // namespace shardpress::numeric
