// Finds a chunk's commonest items, and then their indexes.
#pragma once
#include "mappings.h"

enum { SLOT_BITS = 11, SLOTS = 1 << SLOT_BITS, MAX_PROBES = 8 };

// A hash table. It has one slot more, for all items that found no other.
typedef struct {
  u64 keys[SLOTS + 1];
  int counts[SLOTS + 1];
  u8 indexes[SLOTS + 1];  // 0 for what is no entry
} Tally;

INLINE u64 slot_of(const Tally* tally, u64 value) {
  const u64 golden_ratio = 0x9E3779B97F4A7C15, home = (value ^ value >> 32) * golden_ratio >> (64 - SLOT_BITS);
  for (int probe = 0; probe < MAX_PROBES; probe++) {
    const u64 slot = (home + probe) % SLOTS;
    if (__builtin_expect(tally->keys[slot] == value || !tally->counts[slot], true)) return slot;
  }
  return SLOTS;
}

// Returns how many of them were new.
static int count_items(Tally* tally, const u64* items, int count) {
  int new = 0;
  for (int i = 0; i < count; i++) {
    const u64 slot = slot_of(tally, items[i]);
    if (!tally->counts[slot]++) tally->keys[slot] = items[i], new ++;
  }
  return new;
}

static int count_entries(const Tally* tally, int least_count) {
  int found = 0;
  for (int slot = 0; slot < SLOTS; slot++) found += tally->counts[slot] >= least_count;
  return found;
}

INLINE i64 rank_of(u64 value, Item item) {
  const i64 rank = as_signed(value, item.bits);
  return item.kind != INTEGER && rank < 0 ? rank ^ (i64)(item.mask >> 1) : rank;
}

// The entries are put in order of size, so that near values get near indexes.
static void choose_entries(Tally* tally, Mapping* mapping, Item item) {
  int least_count = 1, tie_count = 1, size = 0;
  while (count_entries(tally, least_count) > MAX_ENTRIES) tie_count = least_count, least_count += 1 + least_count / 4;
  int spare = MAX_ENTRIES - count_entries(tally, least_count);
  u64* entries = mapping->entries;
  for (int slot = 0; slot < SLOTS; slot++) {
    if (tally->counts[slot] < (spare ? tie_count : least_count)) continue;
    spare -= tally->counts[slot] < least_count;
    const i64 rank = rank_of(tally->keys[slot], item);
    int index = size++;
    for (; index && rank_of(entries[index - 1], item) > rank; index--) entries[index] = entries[index - 1];
    entries[index] = tally->keys[slot];
  }
  mapping->entry_count = size;
  for (int index = 0; index < size; index++) tally->indexes[slot_of(tally, entries[index])] = index;
}
