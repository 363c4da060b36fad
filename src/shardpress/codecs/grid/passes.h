// Interpolation. Each pass halves the spacing of the known points along one axis, and predicts those in between.
#pragma once
#include "header.h"

// The neighbours of a point along a pass's axis, which the format calls a, b, c and d. A set of them is a bit mask.
enum { GRID_FAR_BEFORE = 1, GRID_BEFORE = 2, GRID_AFTER = 4, GRID_FAR_AFTER = 8, GRID_NEIGHBOUR_SETS = 16 };

// How smooth a pass takes the field to be.
enum { GRID_ROUGH, GRID_SMOOTH, GRID_VERY_SMOOTH };

// Divides numbers of up to 20 bits.
typedef struct {
  u32 multiplier, shift;
} GridDivisor;

// Its points form a grid of their own, and are numbered in C order.
typedef struct __attribute__((aligned(16))) {
  u32 jumps[GRID_AXES], place_jumps[GRID_AXES];  // what each quotient of a point's number adds to its cell and place
  GridDivisor divisors[GRID_AXES - 1];
  u32 origin;      // the first point's cell
  u32 first, end;  // its points' positions among the tile's codes
  u32 reach;       // from a point's cell to that of a near neighbour
  u32 known;       // how many points are known along the axis
  u32 between;     // and how many lie between them
  u32 inner;       // the product of its lengths along the later axes
  u32 row_length;
  u32 smoothness, step;
} GridPass;

typedef struct {
  u32 cell;
  u32 place;  // along the axis, it lies after the known point of this number
} GridPoint;

// In sixteenths, for each neighbour.
typedef struct __attribute__((aligned(16))) {
  i32 of[4];
} GridWeights;

GRID_FUNCTION u32 grid_pass_byte(u32 axis, u32 smoothness, u32 fineness) {
  return axis | smoothness << 2 | fineness << 4;
}

GRID_FUNCTION GridDivisor grid_divisor(u32 value) {
  const u32 shift = 20 + grid_bit_length(value - 1);
  const GridDivisor divisor = {(u32)(((1ull << shift) + value - 1) / value), shift};
  return divisor;
}

GRID_FUNCTION u32 grid_divide(u32 number, GridDivisor by) { return (u32)((u64)number * by.multiplier >> by.shift); }

// Lays out every `spacings` point of the tile. Along `axis`, if that is one, it takes the points in between.
GRID_FUNCTION void grid_lay_out(const GridHeader* header, const u32* spacings, u32 axis, GridPass* pass) {
  u32 count = 1, inner_span = 0, inner_places = 0;
  pass->origin = 0;
  for (int own = GRID_AXES - 1; own >= 0; own--) {
    const u32 spacing = spacings[own], all = (header->lengths[own] + spacing - 1) / spacing;
    const bool is_between = own == (int)axis;
    const u32 length = is_between ? all / 2 : all, stride = (spacing << is_between) * header->strides[own];
    if (is_between)
      pass->origin = pass->reach = stride / 2, pass->known = all - length, pass->between = length, pass->inner = count;
    if (own == GRID_AXES - 1) pass->row_length = length;
    pass->jumps[own] = stride - inner_span, pass->place_jumps[own] = is_between - inner_places;
    inner_span = length * stride, inner_places = is_between ? length : 0;
    count *= length;
    if (own) pass->divisors[own - 1] = grid_divisor(count);
  }
  pass->end = pass->first + count;
}

// Lays out all points as one pass, in the order of their cells.
GRID_FUNCTION void grid_lay_out_whole(const GridHeader* header, GridPass* pass) {
  const u32 spacings[GRID_AXES] = {1, 1, 1, 1};
  pass->first = 0;
  grid_lay_out(header, spacings, GRID_AXES, pass);
}

// Lays out one pass of the header's. Returns false if an axis has more passes from there on than it takes.
GRID_FUNCTION bool grid_lay_out_pass(const GridHeader* header, u32 number, GridPass* pass) {
  const u32 byte = header->pass_bytes[number], axis = byte & 3;
  u32 spacings[GRID_AXES], known = 1;
  for (u32 own = 0; own < GRID_AXES; own++) {
    u32 later = 0;
    for (u32 i = number + 1; i < header->pass_count; i++) later += (header->pass_bytes[i] & 3) == own;
    if (later + (own == axis) > grid_passes_along(header->lengths[own])) return false;
    spacings[own] = 1 << later;
    known *= ((header->lengths[own] - 1) >> (later + (own == axis))) + 1;
  }
  pass->first = known - 1;
  pass->smoothness = byte >> 2 & 3, pass->step = grid_max(header->step * (16 - (byte >> 4)) / 16, 1);
  grid_lay_out(header, spacings, axis, pass);
  return true;
}

GRID_FUNCTION GridPoint grid_locate(const GridPass* pass, u32 number) {
  GridPoint point = {pass->origin, 0};
  GRID_UNROLL
  for (u32 axis = 0; axis < GRID_AXES; axis++) {
    const u32 quotient = axis == GRID_AXES - 1 ? number : grid_divide(number, pass->divisors[axis]);
    point.cell += quotient * pass->jumps[axis], point.place += quotient * pass->place_jumps[axis];
  }
  return point;
}

// The set of the neighbours that lie in the tile.
GRID_FUNCTION u32 grid_neighbours_at(u32 place, u32 known) {
  return (place ? GRID_FAR_BEFORE : 0) | GRID_BEFORE | (place + 1 < known ? GRID_AFTER : 0) |
         (place + 2 < known ? GRID_FAR_AFTER : 0);
}

// From a point's cell to that of its neighbour `which`. One that is not in the set `inside` is given the near one's.
GRID_FUNCTION i32 grid_distance_to(u32 which, u32 inside, u32 reach) {
  return (inside >> which & 1 ? 2 * (i32)which - 3 : -1) * (i32)reach;
}

// The set that predicts a point: the neighbours inside that hold no special value. If the point holds one itself, or
// there are none, it is all that are inside. So levels spread under a mask, for points that it cuts off.
GRID_FUNCTION u32 grid_usable(u32 inside, const u32* cells, u32 own_kind) {
  u32 usable = inside;
  GRID_UNROLL
  for (u32 which = 0; which < 4; which++) usable &= ~((u32)((cells[which] & GRID_MAX_SPECIALS) != 0) << which);
  return own_kind || !usable ? inside : usable;
}

// A smooth pass lays a polynomial through all of the set. Any other takes a line between the nearest on each side.
GRID_FUNCTION GridWeights grid_weights(u32 usable, bool is_smooth) {
  GRID_TABLE GridWeights WEIGHTS[GRID_NEIGHBOUR_SETS][2] = {
      {{{0, 0, 0, 0}}, {{0, 0, 0, 0}}},    {{{16, 0, 0, 0}}, {{16, 0, 0, 0}}},   // none, a
      {{{0, 16, 0, 0}}, {{0, 16, 0, 0}}},  {{{0, 16, 0, 0}}, {{-8, 24, 0, 0}}},  // b, ab
      {{{0, 0, 16, 0}}, {{0, 0, 16, 0}}},  {{{4, 0, 12, 0}}, {{4, 0, 12, 0}}},   // c, ac
      {{{0, 8, 8, 0}}, {{0, 8, 8, 0}}},    {{{0, 8, 8, 0}}, {{-2, 12, 6, 0}}},   // bc, abc
      {{{0, 0, 0, 16}}, {{0, 0, 0, 16}}},  {{{8, 0, 0, 8}}, {{8, 0, 0, 8}}},     // d, ad
      {{{0, 12, 0, 4}}, {{0, 12, 0, 4}}},  {{{0, 12, 0, 4}}, {{-4, 18, 0, 2}}},  // bd, abd
      {{{0, 0, 16, 0}}, {{0, 0, 24, -8}}}, {{{4, 0, 12, 0}}, {{2, 0, 18, -4}}},  // cd, acd
      {{{0, 8, 8, 0}}, {{0, 6, 12, -2}}},  {{{0, 8, 8, 0}}, {{-1, 9, 9, -1}}},   // bcd, abcd
  };
  return WEIGHTS[usable][is_smooth];
}

GRID_FUNCTION i32 grid_predict(GridWeights weights, const u32* cells, u32 top) {
  u32 sum = 8;
  GRID_UNROLL
  for (u32 which = 0; which < 4; which++) sum += weights.of[which] * (cells[which] >> GRID_KIND_BITS);
  return grid_clamp((i32)sum >> 4, 0, top);
}

// A very smooth pass extrapolates with a third neighbour, where a point has two on one side and none on the other.
// Returns the distance to its cell, or 0.
GRID_FUNCTION i32 grid_distance_to_third(const GridPass* pass, u32 place, u32 usable, u32 own_kind) {
  if (pass->smoothness < GRID_VERY_SMOOTH || own_kind) return 0;
  if (usable == (GRID_FAR_BEFORE | GRID_BEFORE) && place >= 2) return -5 * (i32)pass->reach;
  return usable == (GRID_AFTER | GRID_FAR_AFTER) && place + 3 < pass->known ? 5 * pass->reach : 0;
}

// Improves on `predicted`, unless the third holds a special value.
GRID_FUNCTION i32 grid_extrapolate(i32 predicted, const u32* cells, u32 third, bool is_before, u32 top) {
  const GridWeights weights = {{30, -20, 6, 0}};
  const u32 side[4] = {is_before ? cells[1] : cells[2], is_before ? cells[0] : cells[3], third, 0};
  return third & GRID_MAX_SPECIALS ? predicted : grid_predict(weights, side, top);
}

// The cell of a point, from its prediction and its code.
GRID_FUNCTION u32 grid_correct(i32 predicted, i32 code, u32 kind, u32 step, u32 top) {
  return grid_clamp((i32)((u32)predicted + (u32)code * step), 0, top) << GRID_KIND_BITS | kind;
}
