// Codes a tile in scratch, and puts it over what `bitpack`'s kernel has written if it is smaller. Its cells end as the
// items that a decoder will give.
//
// Each float becomes a whole level (see levels.h), and all further work is on integers. As in SZ3, passes then
// interpolate from coarse to fine, each from what a decoder will have, unless samples favour Lorenzo prediction.
#include "sequence_writer.cuh"
#include "survey.cuh"

namespace shardpress::grid {

// Mirrors Grid._encode in __init__.py. A chunk's share of the first scratch holds its tokens, and then the head of its
// body: all but the codes' strands.
struct EncodeCall {
  NumericCall numeric;
  u8* scratch;
  u64 scratch_share;
  u8* cells;
  u64 cells_share;
  const u64* shapes;
  u64 shape;
  GridLoss loss;
};

// Mirrors Grid.scratch_size.
constexpr u32 SCRATCH_MARGIN = 1024, MAX_COUNTS_NBYTES = 8;

SP_DEVICE u32 head_offset(u32 count) { return (count + 1) * sizeof(GridToken); }
SP_DEVICE u32 head_capacity(u32 nbytes) { return nbytes / 4 + SCRATCH_MARGIN - sizeof(GridToken); }

// Gives the cells from `begin` to `end` their kinds and their own levels, or for Lorenzo prediction their steps.
template <class Item>
SP_OUTLINED void fill_cells(const Item* items, Cells<Item> cells, u32 begin, u32 end) {
  constexpr u32 LOADS = 8;
  cells = cells.in_global_memory();
  const GridHeader& header = tile.header;
  const GridItems known = items_at(items);
  const GridLeveller leveller = grid_leveller_of(&header);
  const GridQuantiser quantiser = grid_quantiser(header.step);
  prefetch_stage(known.data, sizeof(Item), end);
  for (u32 first = begin + Team::thread(); first < end; first += LOADS * Team::THREADS) {
    u64 found[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++)
      found[i] = first + i * Team::THREADS < end ? grid_load_item(known, first + i * Team::THREADS) : header.least;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      const u32 cell = grid_cell_of(&header, leveller, found[i], Cells<Item>::IS_WIDE);
      if (first + i * Team::THREADS < end)
        cells.store(first + i * Team::THREADS,
                    header.interpolates ? cell : grid_in_steps(quantiser, header.anchor, cell));
    }
  }
  Team::sync();
}

// The cells that a difference takes in, beside a point's own. Those whose number has an odd count of bits are
// subtracted.
struct Corner {
  u32 distance;
  u32 axes;  // along which it lies before the point
};

__shared__ Corner corners[GRID_AXIS_SETS];

// Returns how many there are. Others follow them, which lie outside for every point. A barrier must come next.
SP_DEVICE u32 list_corners(u32 axes) {
  Corner own{};
  u32 count = 1;
  for (u32 axis = 0; axis < GRID_AXES; axis++) {
    if (!(axes >> axis & 1) || tile.header.lengths[axis] == 1) continue;
    if (Team::thread() & count) own.distance += tile.header.strides[axis], own.axes |= 1 << axis;
    count *= 2;
  }
  if (Team::thread() < GRID_AXIS_SETS)
    corners[Team::thread()] = Team::thread() < count ? own : Corner{0, GRID_AXIS_SETS};
  return count;
}

// Appends the differences of the levels, or else of the kinds.
template <class Cells>
SP_OUTLINED void append_differences(Cells cells, GridToken* tokens, u32 corner_count, bool of_levels, u32 first,
                                    u32 end) {
  constexpr u32 GROUP = 4;
  cells = cells.in_global_memory();
  TokenList list(tokens, 0, 0);
  const u32 field = of_levels ? LEVEL_FIELD : grid_kind_field(&tile.header);
  for (u32 start = first; start < end; start += ROUND_POINTS) {
    u32 outside[POINTS], sums[POINTS] = {};
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      const u32 at = own_point(start, i);
      outside[i] = GRID_AXIS_SETS;
#pragma unroll
      for (u32 axis = 0, outer = 0; axis < GRID_AXES; axis++) {
        const u32 quotient = axis == GRID_AXES - 1 ? at : grid_divide(at, tile.whole.divisors[axis]);
        outside[i] |= u32(quotient == outer * tile.header.lengths[axis]) << axis, outer = quotient;
      }
    }
#pragma unroll 1
    for (u32 group = 0; group < corner_count; group += GROUP) {
      const u32 sign = __popc(group) % 2 ? -1 : 1;
#pragma unroll
      for (u32 i = 0; i < POINTS; i++) {
        const auto corner = [&](u32 which) {
          const Corner& own = corners[group + which];
          return own.axes & outside[i] || own_point(start, i) >= end
                     ? 0
                     : cells[own_point(start, i) - own.distance] & field;
        };
        sums[i] += sign * (corner(0) - corner(1) - corner(2) + corner(3));
      }
    }
    i32 codes[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) codes[i] = of_levels ? i32(sums[i]) >> GRID_KIND_BITS : sums[i] & field;
    list.append(start, codes);
  }
  list.close();
}

// Appends the codes of a pass's points from `first` to `end`, and gives them their cells. If the tile has special
// values, the cells have been filled.
template <bool HAS_SPECIALS, class Item>
SP_OUTLINED void interpolate(const Item* items, Cells<Item> cells, GridToken* tokens, u32 number, u32 first, u32 end) {
  cells = cells.in_global_memory();
  const GridItems known = items_at(items);
  const GridPass& pass = tile.passes[number];
  const GridQuantiser quantiser = grid_quantiser(pass.step);
  TokenList list(tokens, number, pass.first);
  for (u32 start = first; start < end; start += ROUND_POINTS) {
    Neighbourhood near[POINTS];
    Item bits[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      near[i] = Neighbourhood::of(pass, min(own_point(start, i), end - 1), cells);
      bits[i] = HAS_SPECIALS ? cells[near[i].at] : grid_load_item(known, near[i].at);
    }
    i32 codes[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      const GridLeveller leveller{tile.header.base, tile.header.per_unit, 0};
      const u32 own = HAS_SPECIALS ? bits[i] : grid_cell_of(&tile.header, leveller, bits[i], Cells<Item>::IS_WIDE),
                top = tile.header.top;
      const u32 kind = HAS_SPECIALS ? own & GRID_MAX_SPECIALS : 0;
      const i32 predicted = near[i].predict<HAS_SPECIALS>(pass, cells, top, kind);
      const bool is_inside = own_point(start, i) < end;
      codes[i] = kind || !is_inside ? 0 : grid_quantise(quantiser, (own >> GRID_KIND_BITS) - predicted);
      if (is_inside) cells.store(near[i].at, grid_correct(predicted, codes[i], kind, pass.step, top));
    }
    list.append(pass.first + start, codes);
  }
  list.close();
}

template <class Item>
SP_DEVICE void collect_kinds(const Item* items, Cells<Item> cells, GridToken* tokens) {
  const u32 corner_count = list_corners(tile.header.kind_axes), count = tile.header.count;
  for (u32 first = 0; first < count; first += STAGE_CELLS) {
    fill_cells(items, cells, first, min(first + STAGE_CELLS, count));
    append_differences(cells, tokens, corner_count, false, first, min(first + STAGE_CELLS, count));
  }
}

template <class Item>
SP_DEVICE void collect_codes(const Item* items, Cells<Item> cells, GridToken* tokens) {
  const GridHeader& header = tile.header;
  if (header.interpolates) {
    if (Team::thread() == 0)
      cells.store(0, header.anchor << GRID_KIND_BITS | (header.special_count ? cells[0] & GRID_MAX_SPECIALS : 0));
    interpolate_and_finish(cells, [&](u32 number, u32 first, u32 end) {
      header.special_count ? interpolate<true>(items, cells, tokens, number, first, end)
                           : interpolate<false>(items, cells, tokens, number, first, end);
    });
    return;
  }
  const u32 corner_count = list_corners(header.lorenzo_axes);
  Team::sync();
  finish_in_stages(cells, STAGE_CELLS, corners[corner_count - 1].distance, [&](u32 first, u32 end) {
    if (!header.special_count) fill_cells(items, cells, first, end);
    append_differences(cells, tokens, corner_count, true, first, end);
  });
}

// Returns the body's size, or 0 if it does not fit. Only a body that fits touches `out`.
template <class Item>
SP_DEVICE u32 write_body(const Item* items, Cells<Item> cells, u8* scratch, u8* out, u32 capacity) {
  __shared__ GridCursor cursor;
  const GridHeader& header = tile.header;
  if (!find_scale(items)) return 0;
  try_lattice(items);
  plan(items);
  u8* head = scratch + head_offset(header.count);
  const u32 head_room = head_capacity(header.count * sizeof(Item)) - MAX_COUNTS_NBYTES;
  if (Team::thread() == 0) {
    cursor = {head, 0, min(capacity, head_room), true, false};
    grid_transfer_header(&cursor, &tile.header);
  }
  Team::sync();
  lay_out_passes();

  GridToken* tokens = reinterpret_cast<GridToken*>(scratch);
  if (header.special_count) {
    clear_lists();
    collect_kinds(items, cells, tokens);
    code_strands(tokens, false, false);
    if (!put_sequence(cursor, tokens)) return 0;
  }
  const u32 head_nbytes = cursor.at;
  clear_lists();
  collect_codes(items, cells, tokens);
  code_strands(tokens, header.interpolates, true);

  // The counts are written twice: first into the scratch, to learn whether all fits.
  if (Team::thread() == 0) cursor.nbytes = capacity;
  if (!put_counts(cursor)) return 0;
  copy_bytes<Team::THREADS>(out, head, head_nbytes, Team::thread());
  if (Team::thread() == 0) cursor.data = out, cursor.at = head_nbytes;
  put_sequence(cursor, tokens);
  return cursor.at;
}

template <class Item>
SP_DEVICE void encode(const EncodeCall& call) {
  const auto& [in, out] = call.numeric.batch;
  const u32 index = blockIdx.x, nbytes = u32(in.sizes[index]), count = nbytes / sizeof(Item);
  const u32 capacity = u32(out.chunks.sizes[index]) - HEADER_NBYTES - 1;
  if (out.statuses[index] != u64(Status::ok) || !count || nbytes % sizeof(Item)) return;
  if (Team::thread() == 0) {
    tile.header = {}, survey.loss = call.loss, tile.is_big_endian = call.numeric.type().is_big_endian();
    tile.header.count = count, tile.header.is_wide = Cells<Item>::IS_WIDE;
    grid_take_shape(&tile.header, call.shapes ? call.shapes[index] : call.shape);
  }
  copy_table(strands.codes, CODES);
  Team::sync();
  if (head_offset(count) + head_capacity(nbytes) > call.scratch_share || nbytes > call.cells_share) {
    if (Team::thread() == 0) out.report(index, {Status::scratch_too_small, 0});
    return;
  }

  const u8* data = in.chunk(index);
  u8 *scratch = call.scratch + index * call.scratch_share, *chunk = out.chunks.chunk(index);
  const Cells<Item> cells{call.cells + index * call.cells_share};
  if (misalignment(data, sizeof(Item)) || tile.is_big_endian) {  // each is read before its cell is written
    for (u32 i = Team::thread(); i < count; i += Team::THREADS)
      cells.store(i, Item(in_byte_order(load_number(data + i * sizeof(Item), sizeof(Item)), Cells<Item>::IS_WIDE,
                                        tile.is_big_endian)));
    data = cells.data;
  }
  const u32 body_nbytes =
      write_body(reinterpret_cast<const Item*>(data), cells, scratch, chunk + HEADER_NBYTES, capacity);
  if (!body_nbytes || Team::thread()) return;
  chunk[1] = GRID_MODE;
  out.report(index, {Status::ok, HEADER_NBYTES + body_nbytes});
}

SP_TEAM_KERNEL(grid_encode_32, Team, WARPS_PER_SM)(const EncodeCall call) { encode<u32>(call); }
SP_TEAM_KERNEL(grid_encode_64, Team, WARPS_PER_SM)(const EncodeCall call) { encode<u64>(call); }

}  // namespace shardpress::grid
