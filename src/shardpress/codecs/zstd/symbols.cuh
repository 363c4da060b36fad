#pragma once
#include "format.cuh"

namespace shardpress {
namespace zstd {

// A block is read before the distances that it inherits are known, so symbols stand for those. A symbol can be
// decremented like a distance, more often than a block has sequences. True distances are below FLAG.
template <u32 FLAG>
struct SymbolsFrom {
  static constexpr u32 PLACE_SHIFT = 20, UNDECREMENTED = (1 << PLACE_SHIFT) - 1;
  static_assert(FLAG > TOO_FAR && UNDECREMENTED > MAX_BLOCK_NBYTES, "");

  SP_DEVICE static u32 of_place(u32 place) { return FLAG | place << PLACE_SHIFT | UNDECREMENTED; }
  SP_DEVICE static History history() { return {{of_place(0), of_place(1), of_place(2)}}; }

  SP_DEVICE static bool is_symbol(u32 distance) { return distance >= FLAG; }
  SP_DEVICE static u32 place_of(u32 symbol) { return (symbol - FLAG) >> PLACE_SHIFT; }
  SP_DEVICE static u32 decrements_of(u32 symbol) { return ~symbol & UNDECREMENTED; }

  SP_DEVICE static u32 resolve(u32 distance, const History& inherited) {
    return is_symbol(distance) ? inherited.distances[place_of(distance)] - decrements_of(distance) : distance;
  }
};

}  // namespace zstd
}  // namespace shardpress
