// Optimal prefix codes of limited length, by package-merge, with one warp. No format's rules are in here.
//
// The symbols, sorted by count, are the leaves. Each round merges them with the packages of the round before,
// and pairs the merged items into new packages. A symbol's length is the number of rounds that use its leaf.
#pragma once
#include "search.cuh"
#include "warp.cuh"

namespace shardpress {
namespace huffman {

constexpr u32 SYMBOL_BITS = 9;

// For up to SYMBOLS symbols, a multiple of 32 below 512, and codes of up to MAX_BITS bits.
template <u32 SYMBOLS, u32 MAX_BITS>
class LengthBuilder {
  static_assert(SYMBOLS % WARP_SIZE == 0 && SYMBOLS < 1u << SYMBOL_BITS && SYMBOLS <= 1u << MAX_BITS, "");
  static constexpr u32 MASK_WORDS = 2 * SYMBOLS / 32;
  static constexpr u32 SEARCH_STEP = 1u << (SYMBOL_BITS - 1);

 public:
  struct Shared {
    u32 leaves[SYMBOLS];  // count, then symbol
    u32 packages[2][SYMBOLS];
    u32 is_leaf[MAX_BITS][MASK_WORDS];  // a bit for each merged item of each round
  };

  // All lanes call it with the same arguments. The counts sum to less than 2^23, and at least two are not 0.
  // The code is complete. A symbol with a count of 0 gets a length of 0.
  SP_DEVICE static void build(Shared& shared, const u32 (&counts)[SYMBOLS], u8 (&lengths)[SYMBOLS]) {
    const u32 leaves = sort_leaves(shared, counts);
    u32 packages = 0;
    for (u32 round = 0; round < MAX_BITS; round++) packages = merge_round(shared, round, leaves, packages);

    for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) lengths[symbol] = 0;
    __syncwarp();
    u32 used_items = 2 * leaves - 2;
    for (u32 round = MAX_BITS; round-- && used_items;) {
      const u32 used_leaves = count_leaves(shared, round, used_items);
      for (u32 leaf = lane_id(); leaf < used_leaves; leaf += WARP_SIZE)
        lengths[shared.leaves[leaf] & low_bits(SYMBOL_BITS)]++;
      used_items = 2 * (used_items - used_leaves);
    }
    __syncwarp();
  }

 private:
  // Sorts runs of 32 in registers, then places each key by searching the runs. Returns the number of leaves.
  SP_DEVICE static u32 sort_leaves(Shared& shared, const u32 (&counts)[SYMBOLS]) {
    constexpr u32 UNUSED = ~0u;
    u32* const runs = shared.packages[0];
    u32 leaves = 0;
    for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) {
      const u32 used = __popc(ballot(counts[symbol]));
      runs[symbol] =
          used ? sort_across_lanes(counts[symbol] ? counts[symbol] << SYMBOL_BITS | symbol : UNUSED) : UNUSED;
      leaves += used;
    }
    __syncwarp();
    for (u32 i = lane_id(); i < SYMBOLS; i += WARP_SIZE) {
      const u32 key = runs[i];
      if (key == UNUSED) continue;
      u32 through_key = 0;
      for (u32 run = 0; run < SYMBOLS; run += WARP_SIZE)
        through_key += count_at_most<WARP_SIZE>(runs + run, WARP_SIZE, key);
      shared.leaves[through_key - 1] = key;
    }
    __syncwarp();
    return leaves;
  }

  // A bitonic network.
  SP_DEVICE static u32 sort_across_lanes(u32 key) {
#pragma unroll
    for (u32 sorted = 2; sorted <= WARP_SIZE; sorted *= 2) {
#pragma unroll
      for (u32 distance = sorted / 2; distance; distance /= 2) {
        const u32 other = from_lane(key, lane_id() ^ distance);
        key = !(lane_id() & sorted) == !(lane_id() & distance) ? min(key, other) : max(key, other);
      }
    }
    return key;
  }

  // Returns the number of new packages. A leaf goes before a package of the same weight.
  SP_DEVICE static u32 merge_round(Shared& shared, u32 round, u32 leaves, u32 packages) {
    const u32* const earlier = shared.packages[round % 2];
    u32* const paired = shared.packages[(round + 1) % 2];
    for (u32 i = lane_id(); i < leaves; i += WARP_SIZE) paired[i] = 0;
    if (lane_id() < MASK_WORDS) shared.is_leaf[round][lane_id()] = 0;
    __syncwarp();

    for (u32 leaf = lane_id(); leaf < leaves; leaf += WARP_SIZE) {
      const u32 weight = shared.leaves[leaf] >> SYMBOL_BITS;
      const u32 place = leaf + count_at_most<SEARCH_STEP>(earlier, packages, weight - 1);
      atomicAdd(&paired[place / 2], weight);
      atomicOr(&shared.is_leaf[round][place / 32], 1u << place % 32);
    }
    for (u32 package = lane_id(); package < packages; package += WARP_SIZE) {
      const u32 weight = earlier[package];
      const u32 heaviest_key = min(weight, ~0u >> SYMBOL_BITS) << SYMBOL_BITS | low_bits(SYMBOL_BITS);
      atomicAdd(&paired[(package + count_at_most<SEARCH_STEP>(shared.leaves, leaves, heaviest_key)) / 2], weight);
    }
    __syncwarp();
    return (leaves + packages) / 2;
  }

  SP_DEVICE static u32 count_leaves(const Shared& shared, u32 round, u32 first_items) {
    const u32 own_first = lane_id() * 32;
    const u32 own = own_first < first_items ? shared.is_leaf[round][lane_id()] & low_bits(first_items - own_first) : 0;
    return warp_sum(__popc(own));
  }
};

}  // namespace huffman
}  // namespace shardpress
