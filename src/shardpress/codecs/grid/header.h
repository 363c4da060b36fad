// What a tile's body says before its tokens, and how its levels become floats.
#pragma once
#include "common.h"

enum {
  GRID_MODE = 16,
  GRID_AXES = 4,
  GRID_MAX_PASSES = 24,
  GRID_MAX_TOP = 1 << 24,
  GRID_MAX_STEP = 63,
  // A cell is a point's level above its kind. The kind is 0, or the number of a special value, counted from 1.
  GRID_KIND_BITS = 4,
  GRID_MAX_SPECIALS = 15,
};

// The limit on `least` and `most`, so that no difference of values overflows.
#define GRID_LARGEST 0x1p1000

typedef struct {
  u32 count, lengths[GRID_AXES], strides[GRID_AXES];
  bool is_wide;

  // Level 0 stands for `least`, level `top` for `most`, and the others lie evenly between them.
  u64 least, most;
  u32 top;
  double base, unit, per_unit, ceiling;
  // An odd number of levels. No point is further than half of it from its own level.
  u32 step;

  u32 special_count;
  u64 specials[GRID_MAX_SPECIALS];
  // A level that would become the user's fill value becomes the substitute.
  bool avoids;
  u64 avoided, substitute;

  // A bit for each axis along which differences are taken: of the kinds, and of the steps unless it interpolates.
  u32 kind_axes, lorenzo_axes;
  bool interpolates;
  u32 anchor;  // the level of the first point, or without interpolation the number of steps that codes count from
  u32 pass_count;
  u8 pass_bytes[GRID_MAX_PASSES];
} GridHeader;

// Reads or writes, so that one function describes each layout. Once it has failed, it stays so.
typedef struct {
  u8* data;
  u32 at, nbytes;
  bool writes, has_failed;
} GridCursor;

GRID_FUNCTION void grid_require(GridCursor* cursor, bool holds) { cursor->has_failed |= !holds; }

// Writes a little-endian number and returns it, or returns the one that it reads, which is 0 after a failure.
GRID_FUNCTION u64 grid_transfer(GridCursor* cursor, u64 number, u32 nbytes) {
  grid_require(cursor, nbytes <= cursor->nbytes - cursor->at);
  if (!cursor->writes) number = 0;
  for (u32 i = 0; i < nbytes && !cursor->has_failed; i++, cursor->at++) {
    if (cursor->writes) cursor->data[cursor->at] = (u8)(number >> 8 * i);
    number |= (u64)cursor->data[cursor->at] << 8 * i;
  }
  return number;
}

// The same for a number of up to four bytes of seven bits.
GRID_FUNCTION u32 grid_transfer_varint(GridCursor* cursor, u32 number) {
  u32 found = 0;
  for (u32 shift = 0; shift < 28; shift += 7) {
    const u32 byte = (u32)grid_transfer(cursor, (number >> shift & 127) | (number >> shift > 127) << 7, 1);
    found |= (byte & 127) << shift;
    if (byte < 128) return found;
  }
  grid_require(cursor, false);
  return 0;
}

// How many passes an axis takes.
GRID_FUNCTION u32 grid_passes_along(u32 length) { return grid_bit_length(length - 1); }

// Derives the rest of the shape from the count and the inner lengths. Returns whether those fit together.
GRID_FUNCTION bool grid_complete_shape(GridHeader* header) {
  u32 rest = header->count;
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    if (!axis) header->lengths[0] = rest;
    if (!header->lengths[axis] || rest % header->lengths[axis]) return false;
    header->strides[axis] = header->count / rest;
    rest /= header->lengths[axis];
  }
  header->pass_count = 0;
  for (u32 axis = 0; axis < GRID_AXES; axis++) header->pass_count += grid_passes_along(header->lengths[axis]);
  return true;
}

// Derives the scale from `least`, `most` and `top`. Returns whether every level then has a finite value.
GRID_FUNCTION bool grid_complete_scale(GridHeader* header) {
  header->base = grid_value_of(header->least, header->is_wide);
  header->ceiling = grid_value_of(header->most, header->is_wide);
  header->unit = header->top ? (header->ceiling - header->base) / header->top : 0;
  header->per_unit = header->top ? 1 / header->unit : 0;
  return -GRID_LARGEST <= header->base && header->base <= header->ceiling && header->ceiling <= GRID_LARGEST;
}

// A reader sets `count` and `is_wide` first.
GRID_FUNCTION void grid_transfer_header(GridCursor* cursor, GridHeader* header) {
  const u32 item_nbytes = header->is_wide ? 8 : 4;
  const u32 flags = grid_transfer(cursor, header->special_count | header->avoids << 4 | header->interpolates << 5, 1);
  header->special_count = flags & 15, header->avoids = flags & 16, header->interpolates = flags & 32;
  const u32 axes = grid_transfer(cursor, header->lorenzo_axes | header->kind_axes << 4, 1);
  header->lorenzo_axes = axes & 15, header->kind_axes = axes >> 4;
  header->step = grid_transfer(cursor, header->step, 1);
  for (u32 axis = 1; axis < GRID_AXES; axis++)
    header->lengths[axis] = grid_transfer_varint(cursor, header->lengths[axis]);
  header->top = grid_transfer_varint(cursor, header->top);
  header->least = grid_transfer(cursor, header->least, item_nbytes);
  header->most = grid_transfer(cursor, header->most, item_nbytes);
  for (u32 i = 0; i < header->special_count; i++)
    header->specials[i] = grid_transfer(cursor, header->specials[i], item_nbytes);
  if (header->avoids) {
    header->avoided = grid_transfer(cursor, header->avoided, item_nbytes);
    header->substitute = grid_transfer(cursor, header->substitute, item_nbytes);
  }
  grid_require(cursor, flags < 64 && header->step && header->step <= GRID_MAX_STEP && header->top <= GRID_MAX_TOP);
  grid_require(cursor, grid_complete_shape(header) && grid_complete_scale(header));
  header->anchor = grid_transfer_varint(cursor, header->anchor);
  grid_require(cursor, header->anchor <= header->top);
  for (u32 i = 0; header->interpolates && !cursor->has_failed && i < header->pass_count; i++)
    header->pass_bytes[i] = grid_transfer(cursor, header->pass_bytes[i], 1);
}

// The bits of a cell that the kinds take. Their differences wrap around there.
GRID_FUNCTION u32 grid_kind_field(const GridHeader* header) {
  return grid_low_bits(grid_bit_length(header->special_count));
}

// The fields of a header that finish a cell. A loop keeps them in registers.
typedef struct {
  double base, unit, ceiling;
  u32 offset, factor, top;
} GridScale;

GRID_FUNCTION GridScale grid_scale_of(const GridHeader* header) {
  const GridScale scale = {header->base,
                           header->unit,
                           header->ceiling,
                           header->interpolates ? 0 : header->anchor << GRID_KIND_BITS,
                           header->interpolates ? 1 : header->step,
                           header->top};
  return scale;
}

// The float that a cell's level stands for.
GRID_FUNCTION u64 grid_float_of(GridScale scale, u32 cell, bool is_wide) {
  const u32 level = ((cell + scale.offset) >> GRID_KIND_BITS) * scale.factor;
  const double value = scale.base + grid_product((i32)(level < scale.top ? level : scale.top), scale.unit);
  return grid_bits_of(value < scale.ceiling ? value : scale.ceiling, is_wide);
}

// Puts special values and the substitute in. A kind past the last special value counts as the last.
GRID_FUNCTION u64 grid_item_of(const GridHeader* header, u32 cell, u64 bits, bool is_wide) {
  const u32 kind = grid_min(cell & GRID_MAX_SPECIALS, header->special_count);
  if (kind) return header->specials[kind - 1];
  const bool is_avoided = header->avoids && grid_value_of(bits, is_wide) == grid_value_of(header->avoided, is_wide);
  return is_avoided ? header->substitute : bits;
}
