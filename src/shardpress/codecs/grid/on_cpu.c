// `grid` on the CPU. Its steps run after those of `bitpack`, and keep their results where they have nothing to do.
#include "../numeric/on_cpu/chunk.h"
#include "plan.h"
#include "strand_writer.h"

typedef struct {
  const u8* data;
  u32 nbytes, taken;
} GridBitReader;

GRID_FUNCTION GridBitReader grid_bit_reader(const u8* data, u32 nbytes) { return (GridBitReader){data, nbytes, 0}; }

GRID_FUNCTION u32 grid_peek(const GridBitReader* reader) {
  const u32 at = reader->taken / 8;
  if (__builtin_expect(at + 8 <= reader->nbytes, 1)) return load(reader->data + at, 8) >> reader->taken % 8;
  u64 word = 0;
  for (u32 i = at; i < reader->nbytes; i++) word |= (u64)reader->data[i] << 8 * (i - at);
  return word >> reader->taken % 8;
}

#include "strand_reader.h"

// Mirrors `Grid._go_on`. The decoder gets only the first two.
typedef struct {
  const i64 *sizes, *statuses;
  const u64* shapes;
  u64 shape;
  GridLoss loss;
} GridOptions;

typedef i32 AnyI32 __attribute__((aligned(1), may_alias));

static GridCodes grid_codes;
static GridSymbols grid_symbols;

__attribute__((constructor)) static void make_grid_tables(void) { grid_make_tables(&grid_codes, &grid_symbols); }

GRID_FUNCTION u64 grid_swapped(u64 bits, GridItems items) {
  return !items.is_big_endian ? bits : items.is_wide ? __builtin_bswap64(bits) : __builtin_bswap32(bits);
}

GRID_FUNCTION u64 grid_load_item(GridItems items, u32 index) {
  return grid_swapped(load(items.data + (u64)index * (items.is_wide ? 8 : 4), items.is_wide ? 8 : 4), items);
}

// Calls a function that takes `items` first, in a form for each type, so that its loops are vectorised.
#define GRID_FOR_TYPE(function, items, ...)                                                  \
  (items.is_big_endian ? function((GridItems){items.data, items.is_wide, true}, __VA_ARGS__) \
   : items.is_wide     ? function((GridItems){items.data, true, false}, __VA_ARGS__)         \
                       : function((GridItems){items.data, false, false}, __VA_ARGS__))

enum { GRID_ROW_POINTS = 256 };

// Up to so many points in a row of a pass, which have the same neighbours inside the tile.
typedef struct {
  u32* cells;
  AnyI32* codes;
  i64 count;
  u32 inside, place;
} GridRow;

// The encoder has the point's own level in its cell, and finds its code.
INLINE u32 settle_point(u32 cell, AnyI32* code, i32 predicted, GridQuantiser quantiser, u32 step, u32 top,
                        bool encodes) {
  const u32 kind = cell & GRID_MAX_SPECIALS;
  if (encodes) *code = kind ? 0 : grid_quantise(quantiser, (cell >> GRID_KIND_BITS) - predicted);
  return grid_correct(predicted, *code, kind, step, top);
}

static void interpolate_point(const GridHeader* header, const GridPass* pass, const GridRow* row, i64 i, bool encodes) {
  u32 *at = row->cells + i * pass->jumps[GRID_AXES - 1], cells[4];
  for (u32 which = 0; which < 4; which++) cells[which] = at[grid_distance_to(which, row->inside, pass->reach)];
  const u32 own = header->special_count || encodes ? *at : 0, kind = own & GRID_MAX_SPECIALS;
  const u32 usable = grid_usable(row->inside, cells, kind), top = header->top;
  const i32 third = grid_distance_to_third(pass, row->place + i * pass->place_jumps[GRID_AXES - 1], usable, kind);
  i32 predicted = grid_predict(grid_weights(usable, pass->smoothness), cells, top);
  if (third) predicted = grid_extrapolate(predicted, cells, at[third], third < 0, top);
  const GridQuantiser quantiser = encodes ? grid_quantiser(pass->step) : (GridQuantiser){};
  *at = settle_point(own, row->codes + i, predicted, quantiser, pass->step, top, encodes);
}

// Gives the points their cells: all at once, but for those at the edge of a mask.
INLINE void interpolate_row(const GridHeader* header, const GridPass* pass, GridRow row, i64 stride, bool has_specials,
                            bool encodes) {
  const u32 top = header->top, step = pass->step;
  const GridQuantiser quantiser = encodes ? grid_quantiser(step) : (GridQuantiser){};
  const GridWeights weights = grid_weights(row.inside, pass->smoothness);
  const u32* near[4];
  u32 at_edge[GRID_ROW_POINTS], edges = 0;
  for (u32 which = 0; which < 4; which++) near[which] = row.cells + grid_distance_to(which, row.inside, pass->reach);
#pragma GCC ivdep
  for (i64 i = 0; i < row.count; i++) {
    const u32 cells[4] = {near[0][i * stride], near[1][i * stride], near[2][i * stride], near[3][i * stride]};
    const u32 own = has_specials || encodes ? row.cells[i * stride] : 0;
    const u32 kinds = (cells[0] | cells[1] | cells[2] | cells[3]) & GRID_MAX_SPECIALS;
    const u32 waits = has_specials && !(own & GRID_MAX_SPECIALS) ? kinds : 0;
    const u32 cell = settle_point(own, row.codes + i, grid_predict(weights, cells, top), quantiser, step, top, encodes);
    row.cells[i * stride] = waits ? own : cell;
    if (has_specials) edges |= at_edge[i] = waits;
  }
  for (i64 i = 0; edges && i < row.count; i++)
    if (at_edge[i]) interpolate_point(header, pass, &row, i, encodes);
}

// Only a constant stride is vectorised.
INLINE void interpolate_any_row(const GridHeader* header, const GridPass* pass, GridRow row, bool has_specials,
                                bool encodes) {
  const u32 stride = pass->jumps[GRID_AXES - 1];
  if (stride == 1)
    interpolate_row(header, pass, row, 1, has_specials, encodes);
  else if (stride == 2)
    interpolate_row(header, pass, row, 2, has_specials, encodes);
  else
    interpolate_row(header, pass, row, stride, has_specials, encodes);
}

// Returns false if the passes do not suit the shape.
INLINE bool interpolate(const GridHeader* header, u32* cells, AnyI32* codes, bool encodes) {
  cells[0] = header->anchor << GRID_KIND_BITS | (header->special_count ? cells[0] & GRID_MAX_SPECIALS : 0);
  for (u32 number = 0; number < header->pass_count; number++) {
    GridPass pass;
    if (!grid_lay_out_pass(header, number, &pass)) return false;
    const bool is_along_rows = pass.place_jumps[GRID_AXES - 1];
    for (u32 first = 0, done = 0, count; first < pass.end - pass.first; first += count) {
      const GridPoint point = grid_locate(&pass, first);
      const u32 inside = grid_neighbours_at(point.place, pass.known);
      const bool is_inner = inside == GRID_NEIGHBOUR_SETS - 1;
      count = !is_along_rows ? pass.row_length - done : is_inner ? pass.known - 2 - point.place : 1;
      count = grid_min(count, GRID_ROW_POINTS), done = done + count < pass.row_length ? done + count : 0;
      const GridRow row = {cells + point.cell, codes + pass.first + first, count, inside, point.place};
      if (count == 1 || grid_distance_to_third(&pass, point.place, inside, 0))
        for (u32 i = 0; i < count; i++) interpolate_point(header, &pass, &row, i, encodes);
      else if (header->special_count)
        interpolate_any_row(header, &pass, row, true, encodes);
      else
        interpolate_any_row(header, &pass, row, false, encodes);
    }
  }
  return true;
}

// Replaces numbers with their differences along the axes, or undoes that. Either wraps around.
static void transform_along(const GridHeader* header, u32 axes, AnyU32* numbers, bool undoes) {
  for (u32 axis = 0; axis < GRID_AXES; axis++) {
    const i64 stride = header->strides[axis], span = stride * header->lengths[axis];
    for (AnyU32* at = numbers; axes >> axis & 1 && at < numbers + header->count; at += span) {
      if (!undoes) {
        for (i64 i = span - 1; i >= stride; i--) at[i] -= at[i - stride];
      } else if (stride == 1) {
        for (u32 i = 0, sum = 0; i < span; i++) at[i] = sum += at[i];
      } else {
        for (i64 i = stride; i < span; i++) at[i] += at[i - stride];
      }
    }
  }
}

// Finds the special values and the range of the others. Returns false if the tile cannot be coded.
INLINE bool survey_tile(GridItems items, GridHeader* header, const GridLoss* loss) {
  double least = INFINITY, most = -INFINITY;
  for (u32 i = 0; i < header->count; i++) {
    const u64 bits = grid_load_item(items, i);
    if (grid_is_special(loss, bits, items.is_wide)) {
      u32 kind = 0;
      while (kind < header->special_count && header->specials[kind] != bits) kind++;
      if (kind == GRID_MAX_SPECIALS) return false;
      if (kind == header->special_count) header->specials[header->special_count++] = bits;
      continue;
    }
    const double value = grid_value_of(bits, items.is_wide);
    least = value < least ? value : least, most = value > most ? value : most;
  }
  grid_sort_specials(header);
  return grid_choose_scale(header, loss, least, most);
}

INLINE void find_cells(GridItems items, const GridHeader* header, u32* restrict cells) {
  GridLeveller leveller = grid_leveller_of(header);
  const u32 count = header->count, special_count = leveller.special_count;
  for (u32 i = 0; special_count && i < count; i++)
    cells[i] = grid_cell_of(header, leveller, grid_load_item(items, i), items.is_wide);
  leveller.special_count = 0;
  for (u32 i = 0; !special_count && i < count; i++)
    cells[i] = grid_cell_of(header, leveller, grid_load_item(items, i), items.is_wide);
}

static void sample_and_plan(GridItems items, GridHeader* header, const u32* cells) {
  GridTrial trials[GRID_MAX_PASSES] = {};
  GridLorenzoTrial lorenzo = {};
  u32 some[GRID_MEDIAN_SAMPLES];
  for (u32 i = 0; i < GRID_MEDIAN_SAMPLES; i++) some[i] = cells[grid_sampled_cell(i, header->count)];
  for (u32 i = 0; i < GRID_MEDIAN_SAMPLES; i++)
    header->anchor = larger(header->anchor, grid_steps_up_to_median(header, some, i));
  for (u32 number = 0; number < header->pass_count; number++)
    grid_try_pass(header, items, number, 0, 1, trials + number);
  for (u32 sample = 0; sample < grid_lorenzo_samples(header->count); sample++)
    grid_sample_lorenzo(header, items, sample, &lorenzo);
  grid_plan(header, trials, &lorenzo, cells[0]);
}

// Tokens take twice the room of codes, so the codes may lie in the second half of theirs.
static void write_sequence(GridCursor* out, const AnyI32* codes, u32 length, GridToken* tokens, bool has_signs) {
  GridSequence sequence = {};
  GridStart starts[GRID_MAX_STRANDS + 1] = {};
  for (u32 position = 0; position < length; position++) {
    const i32 code = codes[position];
    tokens[sequence.tokens] = (GridToken){position, code};
    sequence.tokens += code != 0;
  }
  const u32 strands = grid_strands_in(sequence.tokens);
  for (u32 strand = 0; strand < strands; strand++) {
    GridToken* own = tokens + strand * GRID_STRAND_TOKENS;
    GridStrandWriter writer = grid_strand_writer(own, starts[strand].position);
    for (u32 i = 0; i < grid_tokens_of(strand, sequence.tokens); i++)
      grid_write_token(&writer, &grid_codes, own[i], has_signs, !i);
    sequence.nbytes += grid_finish_strand(&writer);
    starts[strand + 1] = (GridStart){writer.position, sequence.nbytes};
  }
  grid_transfer_sequence(out, &sequence, length);
  for (u32 strand = 0; strand < strands && !out->has_failed; strand++) {
    if (strand) grid_transfer_start(&sequence, strand, starts[strand], true);
    memcpy(out->data + out->at - sequence.nbytes + starts[strand].offset, tokens + strand * GRID_STRAND_TOKENS,
           starts[strand + 1].offset - starts[strand].offset);
  }
}

static void write_grid_body(GridCursor* out, GridItems items, GridHeader* header, u32* cells, GridToken* tokens) {
  const u32 count = header->count, field = grid_kind_field(header);
  u32* codes = (u32*)tokens + count + 2;
  GRID_FOR_TYPE(find_cells, items, header, cells);
  sample_and_plan(items, header, cells);
  grid_transfer_header(out, header);
  if (header->special_count) {
    memcpy(codes, cells, count * sizeof(u32));
    transform_along(header, header->kind_axes, codes, false);
    for (u32 i = 0; i < count; i++) codes[i] &= field;
    write_sequence(out, (AnyI32*)codes, count, tokens, false);
  }
  if (header->interpolates) {
    interpolate(header, cells, (AnyI32*)codes, true);
  } else {
    const GridQuantiser quantiser = grid_quantiser(header->step);
    for (u32 i = 0, anchor = header->anchor; i < count; i++)
      codes[i] = grid_in_steps(quantiser, anchor, cells[i]) >> GRID_KIND_BITS;
    transform_along(header, header->lorenzo_axes, codes, false);
  }
  write_sequence(out, (AnyI32*)codes, count - header->interpolates, tokens, true);
}

// The scratch holds the tokens, the cells, and the body until it has proved smaller.
i64 grid_encode(const Batch* batch, i64 row) {
  const GridOptions* options = batch->options;
  const Item item = item_of(batch->type_code);
  const i64 size = options->sizes[row];
  Room chunk, slot;
  if (options->statuses[row]) return -options->statuses[row];
  if (!find_range(&batch->chunks, row, &chunk) || !find_range(&batch->slots, row, &slot)) return OUT_OF_BOUNDS;
  if (!chunk.size || chunk.size % item.nbytes) return size;

  const GridItems items = {chunk.data, item.nbytes == 8, item.is_big_endian};
  GridHeader header = {.count = chunk.size / item.nbytes, .is_wide = items.is_wide};
  grid_take_shape(&header, options->shapes ? options->shapes[row] : options->shape);
  if (!GRID_FOR_TYPE(survey_tile, items, &header, &options->loss)) return size;
  GridToken* tokens = (GridToken*)batch->scratch;
  u32* cells = (u32*)(tokens + header.count + 1);
  GridCursor out = {(u8*)(cells + header.count), 0, size - HEADER_NBYTES - 1, true};
  write_grid_body(&out, items, &header, cells, tokens);
  if (out.has_failed) return size;
  slot.data[MODE_OFFSET] = GRID_MODE;
  memcpy(slot.data + HEADER_NBYTES, out.data, out.at);
  return HEADER_NBYTES + out.at;
}

static __attribute__((noinline)) bool read_sequence(GridCursor* in, AnyI32* codes, u32 length, bool has_signs) {
  GridSequence sequence = {};
  grid_transfer_sequence(in, &sequence, length);
  if (in->has_failed) return false;
  memset((u8*)codes, 0, length * sizeof(i32));
  for (u32 strand = 0; strand < grid_strands_in(sequence.tokens); strand++) {
    GridStrandReader reader;
    if (!grid_open_strand(&sequence, strand, length, &reader)) return false;
    for (u32 token = 0; token < reader.tokens; token++) {
      const i32 code = grid_read_token(&reader, &grid_symbols, has_signs, !token);
      if (!code) return false;
      codes[reader.position - 1] = as_signed(code, 32 - GRID_KIND_BITS);
    }
    if (!grid_is_used_up(&reader)) return false;
  }
  return true;
}

INLINE void put_items(GridItems items, const GridHeader* header, const u32* restrict cells) {
  const GridScale scale = grid_scale_of(header);
  const i64 count = header->count, nbytes = items.is_wide ? 8 : 4;
  u8* restrict out = (u8*)items.data;
  for (i64 i = 0; i < count; i++)
    store(out + i * nbytes, nbytes, grid_swapped(grid_float_of(scale, cells[i], items.is_wide), items));
  for (i64 i = 0; header->avoids && i < count; i++)
    store(out + i * nbytes, nbytes,
          grid_swapped(grid_item_of(header, 0, grid_load_item(items, i), items.is_wide), items));
  for (u32 kind = 1; kind <= header->special_count; kind++) {  // the last stands for all greater kinds too
    const u64 special = grid_swapped(header->specials[kind - 1], items);
    for (i64 i = 0; i < count; i++)
      store(out + i * nbytes, nbytes,
            (cells[i] & GRID_MAX_SPECIALS) >= kind ? special : load(out + i * nbytes, nbytes));
  }
}

// Inlined behind the decoder's checks, its loops would count as seldom run, and not be vectorised.
static __attribute__((noinline)) bool finish_tile(GridItems items, const GridHeader* header, u32* cells,
                                                  AnyI32* codes) {
  if (header->interpolates) {
    if (!interpolate(header, cells, codes, false)) return false;
  } else {
    const u32 count = header->count, kinds = header->special_count ? GRID_MAX_SPECIALS : 0;
    transform_along(header, header->lorenzo_axes, (AnyU32*)codes, true);
    for (u32 i = 0; i < count; i++) cells[i] = (u32)codes[i] << GRID_KIND_BITS | (cells[i] & kinds);
  }
  GRID_FOR_TYPE(put_items, items, header, cells);
  return true;
}

// The codes lie in the output until the cells are complete.
static bool decode_grid_body(Item item, int mode, Bytes body, Room out, const void* scratch) {
  const GridItems items = {out.data, item.nbytes == 8, item.is_big_endian};
  GridHeader header = {.count = out.size / item.nbytes, .is_wide = items.is_wide};
  GridCursor in = {(u8*)body.data, 0, body.size};
  const u32 count = header.count;
  u32* cells = (u32*)scratch;
  AnyI32* codes = (AnyI32*)out.data;
  if (out.size % item.nbytes) return false;
  grid_transfer_header(&in, &header);
  if (header.special_count) {
    if (!read_sequence(&in, (AnyI32*)cells, count, false)) return false;
    transform_along(&header, header.kind_axes, cells, true);
    for (u32 i = 0, field = grid_kind_field(&header); i < count; i++) cells[i] &= field;
  }
  const bool is_valid = read_sequence(&in, codes, count - header.interpolates, true) && in.at == in.nbytes;
  return is_valid && finish_tile(items, &header, cells, codes);
}

i64 grid_decode(const Batch* batch, i64 row) {
  const GridOptions* options = batch->options;
  Room chunk;
  if (!find_range(&batch->chunks, row, &chunk) || chunk.size < HEADER_NBYTES || chunk.data[MODE_OFFSET] != GRID_MODE)
    return options->statuses[row] ? -options->statuses[row] : options->sizes[row];
  Batch own = *batch;
  own.options = batch->scratch;
  return decode_chunk(&own, row, decode_grid_body);
}
