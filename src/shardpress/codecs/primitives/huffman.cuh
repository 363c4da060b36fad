// Optimal prefix codes of limited length, by package-merge, with one team. No format's rules are in here.
//
// The symbols, sorted by count, are the leaves. Each round merges them with the packages of the round before,
// and pairs the merged items into new packages. A symbol's length is the number of rounds that use its leaf.
#pragma once
#include "search.cuh"
#include "team.cuh"

namespace shardpress {
namespace huffman {

constexpr u32 SYMBOL_BITS = 9;

// All lanes call it.
template <u32 SYMBOLS>
SP_DEVICE u32 count_used(const u32 (&counts)[SYMBOLS]) {
  u32 used = 0;
  for (u32 symbol = lane_id(); symbol < SYMBOLS; symbol += WARP_SIZE) used += counts[symbol] != 0;
  return warp_sum(used);
}

// For up to SYMBOLS symbols, a multiple of 32 below 512, and codes of up to MAX_BITS bits.
template <class BuildingTeam, u32 SYMBOLS, u32 MAX_BITS>
class LengthBuilder {
  static_assert(SYMBOLS % WARP_SIZE == 0 && SYMBOLS < 1u << SYMBOL_BITS && SYMBOLS <= 1u << MAX_BITS, "");
  static constexpr u32 MASK_WORDS = 2 * SYMBOLS / 32;
  static constexpr u32 SEARCH_STEP = 1u << (SYMBOL_BITS - 1);

 public:
  using Team = BuildingTeam;

  struct Shared {
    u32 leaves[SYMBOLS];  // count, then symbol
    u32 packages[2][SYMBOLS];
    u32 is_leaf[MAX_BITS][MASK_WORDS];  // a bit for each merged item of each round
  };

  // All threads call it with the same arguments. The counts sum to less than 2^23, and at least two are not 0.
  // The code is complete. A symbol with a count of 0 gets a length of 0.
  SP_DEVICE static void build(Shared& shared, const u32 (&counts)[SYMBOLS], u8 (&lengths)[SYMBOLS]) {
    const u32 leaves = count_used(counts);
    sort_leaves(shared, counts);
    u32 packages = 0;
    for (u32 round = 0; round < MAX_BITS; round++) packages = merge_round(shared, round, leaves, packages);

    for (u32 symbol = Team::thread(); symbol < SYMBOLS; symbol += Team::THREADS) lengths[symbol] = 0;
    Team::sync();
    u32 used_items = 2 * leaves - 2;
    for (u32 round = MAX_BITS; round-- && used_items;) {
      const u32 used_leaves = count_leaves(shared, round, used_items);
      for (u32 leaf = Team::thread(); leaf < used_leaves; leaf += Team::THREADS)
        lengths[shared.leaves[leaf] & low_bits(SYMBOL_BITS)]++;
      used_items = 2 * (used_items - used_leaves);
    }
    Team::sync();
  }

 private:
  // Sorts runs of 32 in registers, then places each key by searching the runs.
  SP_DEVICE static void sort_leaves(Shared& shared, const u32 (&counts)[SYMBOLS]) {
    constexpr u32 UNUSED = ~0u;
    u32* const runs = shared.packages[0];
    for (u32 symbol = Team::thread(); symbol < SYMBOLS; symbol += Team::THREADS) {
      const u32 key = counts[symbol] ? counts[symbol] << SYMBOL_BITS | symbol : UNUSED;
      runs[symbol] = any_lane(counts[symbol]) ? sort_across_lanes(key) : UNUSED;
    }
    Team::sync();
    for (u32 i = Team::thread(); i < SYMBOLS; i += Team::THREADS) {
      const u32 key = runs[i];
      if (key == UNUSED) continue;
      u32 through_key = 0;
      for (u32 run = 0; run < SYMBOLS; run += WARP_SIZE)
        through_key += count_at_most<WARP_SIZE>(runs + run, WARP_SIZE, key);
      shared.leaves[through_key - 1] = key;
    }
    Team::sync();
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
    for (u32 i = Team::thread(); i < leaves; i += Team::THREADS) paired[i] = 0;
    if (Team::thread() < MASK_WORDS) shared.is_leaf[round][Team::thread()] = 0;
    Team::sync();

    for (u32 leaf = Team::thread(); leaf < leaves; leaf += Team::THREADS) {
      const u32 weight = shared.leaves[leaf] >> SYMBOL_BITS;
      const u32 place = leaf + count_at_most<SEARCH_STEP>(earlier, packages, weight - 1);
      atomicAdd(&paired[place / 2], weight);
      atomicOr(&shared.is_leaf[round][place / 32], 1u << place % 32);
    }
    for (u32 package = Team::thread(); package < packages; package += Team::THREADS) {
      const u32 weight = earlier[package];
      const u32 heaviest_key = min(weight, ~0u >> SYMBOL_BITS) << SYMBOL_BITS | low_bits(SYMBOL_BITS);
      atomicAdd(&paired[(package + count_at_most<SEARCH_STEP>(shared.leaves, leaves, heaviest_key)) / 2], weight);
    }
    Team::sync();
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
