// The first stage of match finding: for each position of a tile, an earlier one that likely starts alike.
//
// The block hashes a step of positions at once. Each slot keeps, by atomicMax, the first position of the
// latest step that hashed to it. That does not depend on the order of the threads, and it gives a position
// two candidates: the slot before the step and the slot after it. Spare hash bits, the tag, choose between
// them without loading the data.
#pragma once
#include "../primitives/bytes.cuh"
#include "../primitives/warp.cuh"

namespace shardpress {
namespace lz {

constexpr u32 SEGMENT_NBYTES = 32;  // the positions that one thread parses
constexpr u32 GROUP_NBYTES = 8;     // the positions that one thread hashes in a step
constexpr u32 HASHED_NBYTES = 5;    // 4 finds more matches, but a worse parse
constexpr u32 TAG_BITS = 10;
constexpr u32 MAX_CHUNK_NBYTES = 1u << (32 - TAG_BITS);

// Word loads stray past what they return, so no match starts or has its source before FIRST_POSITION.
constexpr u32 FIRST_POSITION = GROUP_NBYTES;

template <u32 WARPS, u32 SLOTS>
struct HashTable {
  static_assert(SLOTS % 4 == 0, "the table is cleared by vectors");
  static constexpr u32 THREADS = WARPS * WARP_SIZE;
  static constexpr u32 STEP_NBYTES = THREADS * GROUP_NBYTES;

  alignas(VECTOR_NBYTES) u32 keys[SLOTS];  // rank, then tag

  // Ranks order positions by step, and backwards within a step. It is its own inverse.
  SP_DEVICE static u32 rank(u32 position) { return position ^ (STEP_NBYTES - 1); }

  SP_DEVICE void clear() {
    for (u32 i = threadIdx.x; i < SLOTS / 4; i += THREADS) reinterpret_cast<uint4*>(keys)[i] = make_uint4(0, 0, 0, 0);
  }
};

// The candidates of one tile, a segment for each thread.
template <u32 WARPS>
struct Candidates {
  static constexpr u32 THREADS = WARPS * WARP_SIZE;
  static constexpr u32 GROUPS = SEGMENT_NBYTES / GROUP_NBYTES;
  static constexpr u32 BANK_PADDING = 2;

  // The low 16 bits of each candidate's rank. A candidate further away reads as a wrong, nearer one.
  alignas(VECTOR_NBYTES) u16 ranks[GROUPS][THREADS + BANK_PADDING][GROUP_NBYTES];
  alignas(WORD_NBYTES) u8 present[THREADS * GROUPS];  // a bit for each position

  SP_DEVICE void store(u32 group, const u32 (&keys)[GROUP_NBYTES], u32 present_bits) {
    u32 pairs[GROUP_NBYTES / 2];
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES / 2; i++)
      pairs[i] = __byte_perm(keys[2 * i] >> TAG_BITS, keys[2 * i + 1] >> TAG_BITS, 0x5410);
    *reinterpret_cast<uint4*>(ranks[group % GROUPS][group / GROUPS]) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
    present[group] = present_bits;
  }

  SP_DEVICE u32 present_in_own_segment() const { return reinterpret_cast<const u32*>(present)[threadIdx.x]; }
  SP_DEVICE u32 rank_in_own_segment(u32 at) const { return ranks[at / GROUP_NBYTES][threadIdx.x][at % GROUP_NBYTES]; }
};

// A group's places in the table, and what it would put there.
struct HashedGroup {
  u32 slots[GROUP_NBYTES];
  u32 keys[GROUP_NBYTES];
};

constexpr u32 GROUP_WORDS = (GROUP_NBYTES + HASHED_NBYTES - 1) / WORD_NBYTES;
constexpr u32 GROUP_REACH_NBYTES = (GROUP_WORDS + 1) * WORD_NBYTES;

SP_DEVICE bool can_hash_group(u32 position, u32 nbytes) {
  return position >= FIRST_POSITION && position + GROUP_REACH_NBYTES <= nbytes;
}

SP_DEVICE Words<GROUP_WORDS> load_group(const u8* in, u32 nbytes, u32 position) {
  return can_hash_group(position, nbytes) ? load_words<GROUP_WORDS>(in + position) : Words<GROUP_WORDS>{};
}

SP_DEVICE u32 word_at(const Words<GROUP_WORDS>& words, u32 byte) {
  const u32 index = byte / WORD_NBYTES, skew = byte % WORD_NBYTES;
  return skew ? __funnelshift_r(words.at[index], words.at[index + 1], 8 * skew) : words.at[index];
}

template <u32 SLOTS>
SP_DEVICE HashedGroup hash_group(const Words<GROUP_WORDS>& words, u32 first_rank) {
  constexpr u32 FIRST_FACTOR = 2654435761u, SECOND_FACTOR = 2246822519u;
  HashedGroup group;
#pragma unroll
  for (u32 i = 0; i < GROUP_NBYTES; i++) {
    const u32 last_word = word_at(words, i + HASHED_NBYTES - WORD_NBYTES);
    const u32 hash = word_at(words, i) * FIRST_FACTOR + last_word * SECOND_FACTOR;
    const u64 scaled = u64(hash) * SLOTS;
    group.slots[i] = u32(scaled >> 32);
    group.keys[i] = __funnelshift_l(u32(scaled), first_rank - i, TAG_BITS);
  }
  return group;
}

SP_DEVICE bool same_tag(u32 a, u32 b) { return ((a ^ b) & ((1u << TAG_BITS) - 1)) == 0; }

// Enters one step into the table, and returns which of this thread's positions have a key in `found`.
template <u32 WARPS, u32 SLOTS>
SP_DEVICE u32 exchange_step(HashTable<WARPS, SLOTS>& table, const HashedGroup& group, bool active,
                            u32 (&found)[GROUP_NBYTES]) {
#pragma unroll
  for (u32 i = 0; i < GROUP_NBYTES; i++) found[i] = table.keys[group.slots[i]];
  __syncthreads();
  if (active) {
#pragma unroll
    for (u32 i = 0; i < GROUP_NBYTES; i++) atomicMax(&table.keys[group.slots[i]], group.keys[i]);
  }
  __syncthreads();

  u32 present_bits = 0;
#pragma unroll
  for (u32 i = 0; i < GROUP_NBYTES; i++) {
    const u32 own = group.keys[i], first_of_step = table.keys[group.slots[i]];
    if (first_of_step != own && same_tag(first_of_step, own)) found[i] = first_of_step;
    if (same_tag(found[i], own)) present_bits |= 1u << i;
  }
  return active ? present_bits : 0;
}

// The whole block calls it. A barrier must pass before `candidates` is read.
template <u32 WARPS, u32 SLOTS>
SP_DEVICE void find_candidates(HashTable<WARPS, SLOTS>& table, const u8* in, u32 nbytes, u32 tile_start,
                               Candidates<WARPS>& candidates) {
  constexpr u32 THREADS = WARPS * WARP_SIZE, STEP_NBYTES = HashTable<WARPS, SLOTS>::STEP_NBYTES;
  u32 position = tile_start + threadIdx.x * GROUP_NBYTES;
  Words<GROUP_WORDS> words = load_group(in, nbytes, position);
#pragma unroll 1
  for (u32 step = 0; step < Candidates<WARPS>::GROUPS; step++, position += STEP_NBYTES) {
    const HashedGroup group = hash_group<SLOTS>(words, table.rank(position));
    words = load_group(in, nbytes, position + STEP_NBYTES);  // early, to hide its latency
    u32 found[GROUP_NBYTES];
    const u32 present_bits = exchange_step(table, group, can_hash_group(position, nbytes), found);
    candidates.store(step * THREADS + threadIdx.x, found, present_bits);
  }
}

}  // namespace lz
}  // namespace shardpress
