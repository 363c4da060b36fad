// The first stage of match finding: for each position of a tile, an earlier one that likely starts alike.
//
// The team hashes a step of positions at once. Each slot keeps, by atomicMax, the first position of the
// latest step that hashed to it. That does not depend on the order of the threads, and it gives a position
// two candidates: the slot before the step and the slot after it. Spare hash bits, the tag, choose between
// them without loading the data.
#pragma once
#include "../primitives/bytes.cuh"
#include "tile.cuh"

namespace shardpress {
namespace lz {

constexpr u32 TAG_BITS = 10;
constexpr u32 MAX_CHUNK_NBYTES = 1u << (32 - TAG_BITS);
constexpr u32 MOST_SLOTS = 7680;  // what 48 KiB of shared memory leaves

template <class Team>
constexpr u32 SLOTS_FOR = Team::WARPS < 4 ? 2048 * Team::WARPS : MOST_SLOTS;  // small teams share a block's memory

template <class Team, u32 SLOTS>
SP_DEVICE void clear_slots(u32 (&slots)[SLOTS]) {
  for (u32 i = Team::thread(); i < SLOTS / 4; i += Team::THREADS)
    reinterpret_cast<uint4*>(slots)[i] = make_uint4(0, 0, 0, 0);
}

template <u32 COUNT>
SP_DEVICE u32 word_at(const Words<COUNT>& words, u32 byte) {
  const u32 index = byte / WORD_NBYTES, skew = byte % WORD_NBYTES;
  return skew ? __funnelshift_r(words.at[index], words.at[index + 1], 8 * skew) : words.at[index];
}

template <u32 HASHED_NBYTES, u32 COUNT>
SP_DEVICE u32 hash_at(const Words<COUNT>& words, u32 byte) {
  constexpr u32 FIRST_FACTOR = 2654435761u, SECOND_FACTOR = HASHED_NBYTES > WORD_NBYTES ? 2246822519u : 0;
  if constexpr (HASHED_NBYTES < WORD_NBYTES)
    return (word_at(words, byte) << 8 * (WORD_NBYTES - HASHED_NBYTES)) * FIRST_FACTOR;
  else
    return word_at(words, byte) * FIRST_FACTOR + word_at(words, byte + HASHED_NBYTES - WORD_NBYTES) * SECOND_FACTOR;
}

// A thread hashes GROUP_NBYTES positions in a step. Smaller groups find nearer candidates, with more barriers.
// The whole team calls each method.
template <class Team, u32 GROUP_NBYTES, u32 HASHED_NBYTES, u32 SLOTS = SLOTS_FOR<Team>>
class HashTable {
  static_assert(FIRST_POSITION % GROUP_NBYTES == 0 && SLOTS % 4 == 0, "");
  static constexpr u32 STEP_NBYTES = Team::THREADS * GROUP_NBYTES;
  static constexpr u32 GROUP_WORDS = (GROUP_NBYTES + HASHED_NBYTES - 1 + WORD_NBYTES - 1) / WORD_NBYTES;
  static constexpr u32 GROUP_REACH_NBYTES = (GROUP_WORDS + 1) * WORD_NBYTES;

 public:
  // What the table had for a group's positions.
  struct Found {
    u32 keys[GROUP_NBYTES];       // rank, then tag; 0 from an empty slot
    bool is_alike[GROUP_NBYTES];  // whether that tag is the position's own
    bool was_hashed;              // or else the rest means nothing
  };

  // Ranks order positions by step, and backwards within a step. It is its own inverse.
  SP_DEVICE static u32 rank(u32 position) { return position ^ (STEP_NBYTES - 1); }

  SP_DEVICE void clear() { clear_slots<Team>(keys_); }

  // Calls store(group, found) for each of the tile's groups, by their number within it.
  template <class Store>
  SP_DEVICE void enter_tile(const Tile& tile, Store store) {
    // One comparison tells whether a position can be hashed, since those before the first wrap around.
    const u32 hashable =
        max(tile.nbytes + 1, FIRST_POSITION + GROUP_REACH_NBYTES) - (FIRST_POSITION + GROUP_REACH_NBYTES);
    const u32 steps = min(TILE_NBYTES<Team>, tile.nbytes - tile.start + STEP_NBYTES - 1) / STEP_NBYTES;
    u32 position = tile.start + Team::thread() * GROUP_NBYTES;
    const auto load = [&] {
      return position - FIRST_POSITION < hashable ? tile.in.load<GROUP_WORDS>(position) : Words<GROUP_WORDS>{};
    };

    Words<GROUP_WORDS> words = load();
#pragma unroll 1
    for (u32 group = Team::thread(); group < steps * Team::THREADS; group += Team::THREADS) {
      const bool is_hashable = position - FIRST_POSITION < hashable;
      const HashedGroup hashed = hash_group(words, rank(position));
      position += STEP_NBYTES;
      words = load();  // early, to hide its latency
      store(group, exchange_step(hashed, is_hashable));
    }
  }

 private:
  // A group's places in the table, and what it would put there.
  struct HashedGroup {
    u32 slots[GROUP_NBYTES];
    u32 keys[GROUP_NBYTES];
  };

  SP_DEVICE static HashedGroup hash_group(const Words<GROUP_WORDS>& words, u32 first_rank) {
    HashedGroup group;
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) {
      const u64 scaled = u64(hash_at<HASHED_NBYTES>(words, i)) * SLOTS;
      group.slots[i] = u32(scaled >> 32);
      group.keys[i] = __funnelshift_l(u32(scaled), first_rank - i, TAG_BITS);
    }
    return group;
  }

  SP_DEVICE static bool same_tag(u32 a, u32 b) { return ((a ^ b) & ((1u << TAG_BITS) - 1)) == 0; }

  SP_DEVICE Found exchange_step(const HashedGroup& group, bool active) {
    Found found{{}, {}, active};
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) found.keys[i] = keys_[group.slots[i]];
    Team::sync();
    if (active) {
#pragma unroll
      for (u32 i = 0; i < GROUP_NBYTES; i++) atomicMax(&keys_[group.slots[i]], group.keys[i]);
    }
    Team::sync();

#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) {
      const u32 own = group.keys[i], first_of_step = keys_[group.slots[i]];
      if (first_of_step != own && same_tag(first_of_step, own)) found.keys[i] = first_of_step;
      found.is_alike[i] = same_tag(found.keys[i], own);
    }
    return found;
  }

  alignas(VECTOR_NBYTES) u32 keys_[SLOTS];
};

// The positions that each warp has looked at last. HashTable misses those, and in lines of a log they are the best.
template <class Team>
class NearTable {
  static constexpr u32 WARP_SLOTS = 128;

 public:
  static constexpr u32 SLOTS = Team::WARPS * WARP_SLOTS;

  // The whole team calls it.
  SP_DEVICE void clear() { clear_slots<Team>(keys_); }

  // All lanes call it. Enters the position, and returns the distance to an earlier one like it, or 0.
  SP_DEVICE u32 exchange(u32 position, u32 word) {
    const u32 hash = hash_at<WORD_NBYTES>(Words<1>{word}, 0),
              key = __funnelshift_l(hash * WARP_SLOTS, position, TAG_BITS);
    u32& slot = keys_[Team::warp() * WARP_SLOTS + __umulhi(hash, WARP_SLOTS)];
    const u32 difference = key - slot;
    __syncwarp();
    atomicMax(&slot, key);
    return difference % (1u << TAG_BITS) ? 0 : difference >> TAG_BITS;
  }

 private:
  alignas(VECTOR_NBYTES) u32 keys_[SLOTS];
};

}  // namespace lz
}  // namespace shardpress
