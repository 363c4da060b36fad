// Between a row of floats and its planes, on the CPU. The exponents go to the top plane.
#pragma once
#include "../numeric/on_cpu/items.h"
#include "../numeric/on_cpu/layout.h"

enum { MAX_PLANES = 8, VECTOR_NBYTES = 16 };

typedef u8 Plane[ROW_LENGTH];

// Floats of 8 bits go in pairs.
INLINE int unit_nbytes(Item item) { return item.kind != INTEGER && item.nbytes == 1 ? 2 : item.nbytes; }

// Returns where a vector of the row lies once the units are in the order of their places.
INLINE int placed_at(int vector, int unit) { return VECTOR_NBYTES * (vector % STATES * unit + vector / STATES); }

// Returns which byte of a unit in memory belongs to that plane.
INLINE int byte_of_plane(int plane, Item item) { return item.is_big_endian ? item.nbytes - 1 - plane : plane; }

INLINE void split_units(const u8* restrict row, int unit, Plane* restrict bytes) {
  u8 placed[MAX_PLANES * ROW_LENGTH];
  for (int i = 0; i < STATES * unit; i++) memcpy(placed + placed_at(i, unit), row + VECTOR_NBYTES * i, VECTOR_NBYTES);
  for (int place = 0; place < ROW_LENGTH; place++)
    for (int byte = 0; byte < unit; byte++) bytes[byte][place] = placed[place * unit + byte];
}

INLINE void join_units(Plane* restrict bytes, int unit, u8* restrict row) {
  u8 placed[MAX_PLANES * ROW_LENGTH];
  for (int place = 0; place < ROW_LENGTH; place++)
    for (int byte = 0; byte < unit; byte++) placed[place * unit + byte] = bytes[byte][place];
  for (int i = 0; i < STATES * unit; i++) memcpy(row + VECTOR_NBYTES * i, placed + placed_at(i, unit), VECTOR_NBYTES);
}

// The planes come out in the order of `byte_of_plane`.
static void split_floats(const u8* row, Item item, Plane* bytes) {
  const int unit = unit_nbytes(item);
  if (unit == 2) split_units(row, 2, bytes);
  if (unit == 4) split_units(row, 4, bytes);
  if (unit == 8) split_units(row, 8, bytes);
  u8 *top = bytes[byte_of_plane(unit - 1, item)], *next = bytes[byte_of_plane(unit - 2, item)];
  for (int i = 0; i < ROW_LENGTH; i++) {
    const u8 h = top[i], g = next[i];
    top[i] = item.nbytes == 1 ? (h & 0x78) << 1 | (g & 0x78) >> 3 : h << 1 | g >> 7;
    next[i] = (h & 0x80) | (item.nbytes == 1 ? (h & 7) << 4 | (g & 0x80) >> 4 | (g & 7) : g & 0x7F);
  }
}

// The inverse of `split_floats`. It spoils the planes.
static void join_floats(Plane* bytes, Item item, u8* row) {
  const int unit = unit_nbytes(item);
  u8 *top = bytes[byte_of_plane(unit - 1, item)], *next = bytes[byte_of_plane(unit - 2, item)];
  for (int i = 0; i < ROW_LENGTH; i++) {
    const u8 h = top[i], g = next[i];
    top[i] = (g & 0x80) | (item.nbytes == 1 ? (h & 0xF0) >> 1 | (g & 0x70) >> 4 : h >> 1);
    next[i] = item.nbytes == 1 ? (g & 8) << 4 | (h & 0x0F) << 3 | (g & 7) : h << 7 | (g & 0x7F);
  }
  if (unit == 2) join_units(bytes, 2, row);
  if (unit == 4) join_units(bytes, 4, row);
  if (unit == 8) join_units(bytes, 8, row);
}
