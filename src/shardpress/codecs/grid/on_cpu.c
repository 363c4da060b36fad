// `grid` on the CPU. Its steps run after those of `bitpack`, and keep their results where they have nothing to do.
#include "../numeric/on_cpu/chunk.h"
#include "interpolation.h"
#include "lattice.h"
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

// Replaces numbers with their differences along the axes, or undoes that. Either wraps around.
static void transform_along(const GridHeader* header, u32 axes, u32* numbers, bool undoes) {
  for (u32 axis = 0; axis < GRID_AXES; axis++) {
    const i64 stride = header->strides[axis], span = stride * header->lengths[axis];
    for (u32* at = numbers; axes >> axis & 1 && at < numbers + header->count; at += span) {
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

// The scratch is a row of arrays, each with a number for every item, and with margins. Mirrors `Grid._go_on`.
static u32* array_in(const u8* scratch, u32 count, u32 number) {
  return (u32*)scratch + 2 * GRID_BLOCK + number * (count + count % 2 + 4 * GRID_BLOCK);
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

static void try_lattice(GridItems items, GridHeader* header, const GridLoss* loss) {
  const u32 top = header->top, step = header->step;
  double gap = INFINITY;
  for (u32 sample = 0; sample < GRID_GAP_SAMPLES; sample++)
    gap = fmin(gap, grid_sample_gap(header, loss, items, sample));
  const u32 lattice = grid_lattice_for(header, gap);
  if (!lattice) return;
  grid_set_scale(header, lattice, 1);
  for (u32 i = 0; i < header->count; i++)
    if (!grid_fits_lattice(header, loss, grid_load_item(items, i), items.is_wide))
      return grid_set_scale(header, top, step);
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

// The codes may lie in the second half of the room for the tokens.
static void write_sequence(GridCursor* out, const i32* codes, u32 length, GridToken* tokens, bool has_signs) {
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

static void write_grid_body(GridCursor* out, GridItems items, GridHeader* header, u8* scratch) {
  const u32 count = header->count, field = grid_kind_field(header);
  u32 *spare = array_in(scratch, count, 0), *codes = array_in(scratch, count, 1), *cells = array_in(scratch, count, 2);
  GridToken* tokens = (GridToken*)spare;
  GRID_FOR_TYPE(find_cells, items, header, cells);
  sample_and_plan(items, header, cells);
  grid_transfer_header(out, header);
  if (header->special_count) {
    memcpy(codes, cells, count * sizeof(u32));
    transform_along(header, header->kind_axes, codes, false);
    for (u32 i = 0; i < count; i++) codes[i] &= field;
    write_sequence(out, (i32*)codes, count, tokens, false);
  }
  if (header->interpolates) {
    u32* own = memset(array_in(scratch, count, 3), 0, count * sizeof(u32));
    interpolate(header, cells, spare, own, (i32*)codes, true);
  } else {
    const GridQuantiser quantiser = grid_quantiser(header->step);
    for (u32 i = 0, anchor = header->anchor; i < count; i++)
      codes[i] = grid_in_steps(quantiser, anchor, cells[i]) >> GRID_KIND_BITS;
    transform_along(header, header->lorenzo_axes, codes, false);
  }
  write_sequence(out, (i32*)codes, count - header->interpolates, tokens, true);
}

// The body stays in the scratch until it has proved smaller.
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
  try_lattice(items, &header, &options->loss);
  GridCursor out = {(u8*)array_in(batch->scratch, header.count, 4), 0, size - HEADER_NBYTES - 1, true};
  write_grid_body(&out, items, &header, batch->scratch);
  if (out.has_failed) return size;
  slot.data[MODE_OFFSET] = GRID_MODE;
  memcpy(slot.data + HEADER_NBYTES, out.data, out.at);
  return HEADER_NBYTES + out.at;
}

static __attribute__((noinline)) bool read_sequence(GridCursor* in, u32* numbers, u32 length, bool are_codes) {
  GridSequence sequence = {};
  grid_transfer_sequence(in, &sequence, length);
  if (in->has_failed) return false;
  memset(numbers, 0, length * sizeof(i32));
  for (u32 strand = 0; strand < grid_strands_in(sequence.tokens); strand++) {
    GridStrandReader reader;
    if (!grid_open_strand(&sequence, strand, length, &reader)) return false;
    for (u32 token = 0; token < reader.tokens; token++) {
      const i32 code = grid_read_token(&reader, &grid_symbols, are_codes, !token);
      if (!code) return false;
      numbers[reader.position - 1] = (u32)code << (are_codes ? GRID_KIND_BITS : 0);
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
static __attribute__((noinline)) bool finish_tile(GridItems items, const GridHeader* header, u32* cells, u32* codes,
                                                  u32* spare) {
  if (header->special_count) {
    transform_along(header, header->kind_axes, cells, true);
    for (u32 i = 0, count = header->count, field = grid_kind_field(header); i < count; i++) cells[i] &= field;
  }
  if (header->interpolates) {
    if (!interpolate(header, cells, spare, codes, (i32*)codes, false)) return false;
  } else {
    transform_along(header, header->lorenzo_axes, codes, true);
    for (u32 i = 0, count = header->special_count ? header->count : 0; i < count; i++) codes[i] |= cells[i];
  }
  GRID_FOR_TYPE(put_items, items, header, header->interpolates ? cells : codes);
  return true;
}

static bool decode_grid_body(Item item, int mode, Bytes body, Room out, const void* scratch) {
  const GridItems items = {out.data, item.nbytes == 8, item.is_big_endian};
  GridHeader header = {.count = out.size / item.nbytes, .is_wide = items.is_wide};
  GridCursor in = {(u8*)body.data, 0, body.size};
  const u32 count = header.count;
  u32 *cells = array_in(scratch, count, 0), *codes = array_in(scratch, count, 1);
  if (out.size % item.nbytes) return false;
  grid_transfer_header(&in, &header);
  if (header.special_count && !read_sequence(&in, cells, count, false)) return false;
  const bool is_valid = read_sequence(&in, codes, count - header.interpolates, true) && in.at == in.nbytes;
  return is_valid && finish_tile(items, &header, cells, codes, array_in(scratch, count, 2));
}

i64 grid_decode(const Batch* batch, i64 row) {
  const GridOptions* options = batch->options;
  Room chunk;
  if (!find_range(&batch->chunks, row, &chunk) || chunk.size < HEADER_NBYTES || chunk.data[MODE_OFFSET] != GRID_MODE)
    return options->statuses[row] ? -options->statuses[row] : options->sizes[row];
  Batch own = *batch;
  own.options = batch->scratch;  // a body's decoder gets only the options
  return decode_chunk(&own, row, decode_grid_body);
}
