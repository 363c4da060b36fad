// Pruning on the CPU. It breaks ties and adds up as patterns.cu does, so both keep the same items.
// Each step takes a whole matrix.
#include "../numeric/on_cpu/floats.h"

enum { SIDE = 4, TILE_MASKS = 90 };

// Mirrors `prune_in_place`.
typedef struct {
  u8* data;
  i64 item_nbytes, units, columns;  // a unit is a group or a tile
  const float* magnitudes;          // by an item's bits, except for float32
  const u16* masks;
} Pruning;

// NaN and the infinities count as one huge number, so that sums stay finite.
INLINE double magnitude_at(const Pruning* call, const u8* at) {
  const u32 bits = load(at, call->item_nbytes);
  const double size = call->item_nbytes == 4 ? fabsf(float32_of(bits)) : call->magnitudes[bits];
  return size < 1e40 ? size : 1e40;
}

INLINE void keep_if(bool is_kept, u8* at, int nbytes) { store(at, nbytes, load(at, nbytes) * is_kept); }

i64 sparse24_prune_rows(const Pruning* restrict call, i64 row) {
  const int nbytes = call->item_nbytes;
  for (u8* group = call->data; group < call->data + call->units * SIDE * nbytes; group += SIDE * nbytes) {
    double sizes[SIDE];
    for (int place = 0; place < SIDE; place++) sizes[place] = magnitude_at(call, group + place * nbytes);
    for (int place = 0; place < SIDE; place++) {
      int rank = 0;
      for (int other = 0; other < SIDE; other++)
        rank += other < place ? sizes[other] >= sizes[place] : sizes[other] > sizes[place];
      keep_if(rank < SIDE / 2, group + place * nbytes, nbytes);
    }
  }
  return 0;
}

i64 sparse24_prune_tiles(const Pruning* restrict call, i64 row) {
  const i64 nbytes = call->item_nbytes, row_nbytes = call->columns * nbytes, across = call->columns / SIDE;
  double keeps[SIDE * SIDE][TILE_MASKS];  // 1 if that mask keeps that place, and otherwise 0
  for (int place = 0; place < SIDE * SIDE; place++)
    for (int choice = 0; choice < TILE_MASKS; choice++) keeps[place][choice] = call->masks[choice] >> place & 1;
  for (i64 tile = 0; tile < call->units; tile++) {
    u8 *corner = call->data + SIDE * (tile / across * row_nbytes + tile % across * nbytes), *items[SIDE * SIDE];
    double sums[TILE_MASKS] = {};
    for (int place = 0; place < SIDE * SIDE; place++) {
      items[place] = corner + place / SIDE * row_nbytes + place % SIDE * nbytes;
      const double size = magnitude_at(call, items[place]);
      for (int choice = 0; choice < TILE_MASKS; choice++) sums[choice] += size * keeps[place][choice];
    }
    int best = 0;
    for (int choice = 1; choice < TILE_MASKS; choice++) best = sums[choice] > sums[best] ? choice : best;
    for (int place = 0; place < SIDE * SIDE; place++) keep_if(call->masks[best] >> place & 1, items[place], nbytes);
  }
  return 0;
}
