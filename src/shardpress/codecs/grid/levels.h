// The encoder's way from floats to levels, and from their differences to codes. The bound is kept here.
#pragma once
#include "passes.h"

enum { GRID_FILL_SLOT_BITS = 5, GRID_LENGTH_FIELD_BITS = 21 };

typedef struct {
  u64 is_on_lattice;  // see Grid._on_lattice. The rest mirrors Loss.kernel_arguments in bitpack/loss.py
  double step, bound, avoided;
  u64 dropped_bits, fill_multiplier;
  u32 fill_keys[1 << GRID_FILL_SLOT_BITS];
} GridLoss;

// Whether a float must come back exactly: NaN, an infinity or a fill value. Its key mirrors _fill_key in loss.py.
// So must one whose neighbouring floats are beyond the bound, for `float32` far beyond. Among ordinary values, it is an
// undeclared fill value.
GRID_FUNCTION bool grid_is_special(const GridLoss* loss, u64 bits, bool is_wide) {
  const u64 huge = grid_bits_of(loss->bound * (is_wide ? 0x1p53 : 0x1p28), is_wide);
  const u32 high = is_wide ? (u32)(bits << 1 >> 32) : (u32)bits << 1, key = is_wide ? high ^ (u32)(bits << 1) : high;
  return (high >= (is_wide ? (u32)(huge >> 31) : (u32)huge << 1)) | (!key && loss->avoided == 0) |
         (loss->fill_keys[key * (u32)loss->fill_multiplier >> (32 - GRID_FILL_SLOT_BITS)] == key);
}

// Takes the shape from a word of `packed_shapes`, without its axes of length 1. From the last axis on, it keeps the
// lengths that divide the count, and what is left of that is the first length.
GRID_FUNCTION void grid_take_shape(GridHeader* header, u64 packed) {
  u32 axis = GRID_AXES - 1, rest = header->count;
  for (u32 i = 0; i < GRID_AXES; i++) header->lengths[i] = 1;
  for (; packed && axis; packed >>= GRID_LENGTH_FIELD_BITS) {
    const u32 length = 1 + ((u32)packed & grid_low_bits(GRID_LENGTH_FIELD_BITS));
    if (rest % length) break;
    if (length > 1) header->lengths[axis--] = length, rest /= length;
  }
  header->lengths[axis] = rest;
  grid_complete_shape(header);
}

// Puts the special values in falling order of their bits. The usual masks then have the first kinds, which cost least.
GRID_FUNCTION void grid_sort_specials(GridHeader* header) {
  for (u32 end = 1; end < header->special_count; end++)
    for (u32 i = end; i && header->specials[i - 1] < header->specials[i]; i--) {
      const u64 greater = header->specials[i];
      header->specials[i] = header->specials[i - 1], header->specials[i - 1] = greater;
    }
}

// Chooses levels for the ordinary values, which lie from `least` to `most`. Returns false if the bound is too tight.
//
// A value is within half a level of its own, and that within (step - 1) / 2 levels of the one that is decoded. So
// `step` levels may span twice the slack, which is the bound less all that rounding can add.
GRID_FUNCTION bool grid_choose_scale(GridHeader* header, const GridLoss* loss, double least, double most) {
  const bool is_wide = header->is_wide;
  if (least > most) least = most = 0;
  least += 0.0, most += 0.0;  // no negative zero, since the order of a search would decide on it
  const double largest = -least > most ? -least : most;
  const double spacing = grid_value_of(grid_bits_of(largest, is_wide) + 1, is_wide) - largest;

  // Rounding to `float32` adds half its spacing, and no more than the error itself, since the original is one too.
  double slack = is_wide ? loss->bound : loss->bound - spacing / 2;
  if (slack < loss->bound / 2) slack = loss->bound / 2;
  header->avoids = !loss->is_on_lattice && least < loss->avoided && loss->avoided < most;
  if (header->avoids) {
    const double above = loss->avoided + spacing;
    header->avoided = grid_bits_of(loss->avoided, is_wide);
    header->substitute = grid_bits_of(above < most ? above : most, is_wide);
    slack -= 2 * spacing;
  }
  slack = grid_product(slack, 1 - 0x1p-20) - grid_product(largest, 0x1p-49);  // for the arithmetic in doubles

  const double steps = (most - least) / slack / 2;
  if (least < most && !(slack > 0 && steps <= GRID_MAX_TOP - 1)) return false;
  const double fitting = least < most ? (GRID_MAX_TOP - 1) / steps : 1;
  header->step = fitting < GRID_MAX_STEP ? ((u32)fitting - 1) | 1 : (u32)GRID_MAX_STEP;
  header->top = least < most ? 1 + (u32)grid_product(steps, header->step) : 0;
  // Values that `bitpack` has rounded are whole steps apart. The caller checks that they come back as they are.
  if (loss->is_on_lattice && header->step > 1) header->step = 1, header->top = (u32)((most - least) / loss->step + 0.5);
  header->least = grid_bits_of(least, is_wide), header->most = grid_bits_of(most, is_wide);
  return grid_complete_scale(header) && (!header->top || header->unit >= 1 / GRID_LARGEST);
}

// The fields of a header that turn a float into a cell.
typedef struct {
  double base, per_unit;
  u32 special_count;
} GridLeveller;

GRID_FUNCTION GridLeveller grid_leveller_of(const GridHeader* header) {
  const GridLeveller leveller = {header->base, header->per_unit, header->special_count};
  return leveller;
}

// A special value has level 0.
GRID_FUNCTION u32 grid_cell_of(const GridHeader* header, GridLeveller leveller, u64 bits, bool is_wide) {
  u32 kind = 0;
  for (u32 i = 0; i < leveller.special_count; i++) kind = header->specials[i] == bits ? i + 1 : kind;
  const double value = kind ? leveller.base : grid_value_of(bits, is_wide);
  // The sum has the nearest whole number in its low bits.
  return (u32)grid_bits_of(grid_product(value - leveller.base, leveller.per_unit) + 0x1p52, true) << GRID_KIND_BITS |
         kind;
}

// Divides a difference of levels by a step, and rounds it.
typedef struct {
  u32 multiplier, bias;
} GridQuantiser;

GRID_FUNCTION GridQuantiser grid_quantiser(u32 step) {
  const GridQuantiser quantiser = {((1u << 31) + step - 1) / step, (step - 1) / 2};
  return quantiser;
}

GRID_FUNCTION i32 grid_quantise(GridQuantiser quantiser, i32 difference) {
  const i32 steps = (u64)(2 * (grid_magnitude(difference) + quantiser.bias)) * quantiser.multiplier >> 32;
  return difference < 0 ? -steps : steps;
}

// What Lorenzo prediction works on: a cell's nearest number of steps from the anchor, above its kind.
GRID_FUNCTION i32 grid_in_steps(GridQuantiser quantiser, u32 anchor, u32 cell) {
  const u32 kind = cell & GRID_MAX_SPECIALS;
  return kind ? kind : (grid_quantise(quantiser, cell >> GRID_KIND_BITS) - anchor) << GRID_KIND_BITS;
}
