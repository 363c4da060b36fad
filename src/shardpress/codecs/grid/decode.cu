// Decodes in the output itself: each item's room holds its code, then its cell, and at last its value.
#include "sequence_reader.cuh"

namespace shardpress::grid {

// Mirrors Grid._decode in __init__.py.
struct DecodeCall {
  NumericCall numeric;
  u64 is_restored;  // whether the encoder has left the items in the output
};

template <bool HAS_SPECIALS, class Cells>
SP_OUTLINED void interpolate(Cells cells, u32 number, u32 first, u32 end) {
  cells = cells.in_global_memory();
  const GridPass& pass = tile.passes[number];
  for (u32 start = first; own_point(start, 0) < end; start += ROUND_POINTS) {
    // Past the end, a thread repeats its first point.
    const auto point = [&](u32 i) { return own_point(start, own_point(start, i) < end ? i : 0); };
    Neighbourhood near[POINTS];
    u32 own[POINTS];
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      near[i] = Neighbourhood::of(pass, point(i), cells);
      own[i] = cells[near[i].at];
    }
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      const u32 kind = HAS_SPECIALS ? own[i] & GRID_MAX_SPECIALS : 0, top = tile.header.top;
      const i32 predicted = near[i].predict<HAS_SPECIALS>(pass, cells, top, kind);
      cells.store(near[i].at, grid_correct(predicted, i32(own[i]) >> GRID_KIND_BITS, kind, pass.step, top));
    }
  }
}

// Adds up a field of `count` cells, each with those before it, and returns the sum. LANES threads work together.
template <u32 LANES, bool STORES, class Cells>
SP_DEVICE u32 sum_part(Cells cells, u32 start, u32 count, u32 stride, u32 field, u32 sum) {
  constexpr u32 LOADS = LANES > 1 ? 4 : 16;
  for (u32 first = 0; first < count; first += LOADS * LANES) {
    const auto place_of = [&](u32 i) { return first + i * LANES + Team::thread() % LANES; };
    u32 found[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) found[i] = place_of(i) < count ? cells[start + place_of(i) * stride] : 0;
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      if (first + i * LANES >= count) break;
      const u32 own = sum + (LANES > 1 ? warp_scan<Sum>(found[i] & field) : found[i] & field);
      sum = LANES > 1 ? from_lane(own, LANES - 1) : own;
      if (STORES && place_of(i) < count) cells.store(start + place_of(i) * stride, (found[i] & ~field) | (own & field));
    }
  }
  return sum;
}

// Sums the lines among the cells from `first` to `end`. If they are too few to go round, each is cut into parts, whose
// sums are found first.
template <u32 LANES, class Cells>
SP_OUTLINED void sum_lines(Cells cells, u32 first, u32 end, u32 length, u32 stride, u32 field) {
  constexpr u32 WORKERS = Team::THREADS / LANES;
  cells = cells.in_global_memory();
  u32* part_sums = reinterpret_cast<u32*>(windows);
  const u32 lines = (end - first) / length, parts = max(WORKERS / lines, 1u), part_length = (length - 1) / parts + 1;
  const u32 worker = LANES > 1 ? Team::agreed_warp() : Team::thread(), part = parts > 1 ? worker / lines : 0;
  const u32 begin = min(part * part_length, length), count = part < parts ? min(part_length, length - begin) : 0;
  const auto start_of = [&](u32 line) { return first + (line / stride * length + begin) * stride + line % stride; };
  u32 before = 0;
  if (parts > 1) {
    const u32 sum = sum_part<LANES, false>(cells, start_of(worker % lines), count, stride, field, 0);
    if (Team::thread() % LANES == 0) part_sums[worker] = sum;
    Team::sync();
    for (u32 earlier = worker % lines; earlier < worker; earlier += lines) before += part_sums[earlier];
  }
  for (u32 line = parts > 1 ? worker % lines : worker; line < lines; line += WORKERS)
    sum_part<LANES, true>(cells, start_of(line), count, stride, field, before);
}

// Undoes the differences in a field of whole planes, which are the indices of the first axis longer than 1. The plane
// before them is done, and starts the lines along that axis. A warp takes a long row, and a thread any other line.
template <class Cells>
SP_DEVICE void sum_planes(Cells cells, u32 axes, u32 field, u32 first, u32 end) {
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    const u32 stride = tile.header.strides[axis], span = stride * tile.header.lengths[axis];
    if (!(axes >> axis & 1) || span == stride) continue;
    const bool is_outermost = span == tile.header.count;
    const u32 start = is_outermost && first ? first - stride : first;
    const u32 length = is_outermost ? (end - start) / stride : tile.header.lengths[axis];
    if (stride == 1 && length >= WARP_SIZE / 2)
      sum_lines<WARP_SIZE>(cells, start, end, length, stride, field);
    else
      sum_lines<1>(cells, start, end, length, stride, field);
    Team::sync();
  }
}

template <class Cells>
SP_DEVICE void sum_and_finish(Cells cells) {
  u32 plane = 1;
  for (u32 axis = GRID_AXES; axis--;) plane = tile.header.lengths[axis] > 1 ? tile.header.strides[axis] : plane;
  finish_in_stages(cells, max(STAGE_CELLS / plane, 1u) * plane, plane, [&](u32 first, u32 end) {
    prefetch_stage(cells.data, sizeof(typename Cells::Item), end);
    sum_planes(cells, tile.header.lorenzo_axes, LEVEL_FIELD, first, end);
  });
}

template <class Item>
struct BodyReader {
  using Team = grid::Team;

  struct Shared {
    GridSequence kinds, codes;
    bool is_restored;
  };

  // The whole team calls it with the same arguments.
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32, const Decoded<Memory>& out) {
    const u32 nbytes = in.nbytes - in.at;
    GridCursor cursor{const_cast<u8*>(in.take(nbytes)), 0, nbytes, false, bool(out.nbytes % sizeof(Item))};
    if (Team::thread() == 0) read_head(shared, cursor, out);
    if (shared.is_restored) return !Team::any(cursor.has_failed);
    copy_table(symbols, SYMBOLS);
    fill_bytes<Team::THREADS>(out.sink.data, 0, out.nbytes, Team::thread());
    if (Team::any(cursor.has_failed) || !lay_out_passes()) return false;
    if (misalignment(out.sink.data, sizeof(Item))) return read_cells(shared, Cells<Item, false>{out.sink.data});
    return read_cells(shared, Cells<Item>{out.sink.data});
  }

  SP_DEVICE static void read_head(Shared& shared, GridCursor& cursor, const Decoded<Memory>& out) {
    GridHeader& header = tile.header;
    header = {}, shared.kinds = shared.codes = {}, tile.is_big_endian = out.type.is_big_endian();
    header.count = out.nbytes / sizeof(Item), header.is_wide = sizeof(Item) == sizeof(u64);
    grid_transfer_header(&cursor, &header);
    if (header.special_count) grid_transfer_sequence(&cursor, &shared.kinds, header.count);
    grid_transfer_sequence(&cursor, &shared.codes, header.count - header.interpolates);
    grid_require(&cursor, cursor.at == cursor.nbytes);
  }

  // They are zero at first.
  template <class Cells>
  SP_DEVICE static bool read_cells(const Shared& shared, Cells cells) {
    const GridHeader& header = tile.header;
    if (header.special_count) {
      if (Team::any(!read_sequence(cells, shared.kinds, false))) return false;
      sum_planes(cells, header.kind_axes, grid_kind_field(&header), 0, header.count);
    }
    if (Team::any(!read_sequence(cells, shared.codes, true))) return false;
    if (!header.interpolates) {
      sum_and_finish(cells);
      return true;
    }
    if (Team::thread() == 0) cells.store(0, cells[0] | header.anchor << GRID_KIND_BITS);
    interpolate_and_finish(cells, [&](u32 number, u32 first, u32 end) {
      header.special_count ? interpolate<true>(cells, number, first, end)
                           : interpolate<false>(cells, number, first, end);
    });
    return true;
  }
};

// A chunk of another mode keeps what `bitpack`'s kernel has made of it.
template <class Item>
SP_DEVICE void decode(const DecodeCall& call) {
  __shared__ typename BodyReader<Item>::Shared shared;
  const Batch& in = call.numeric.batch.in;
  if (!in.in_bounds(blockIdx.x) || in.sizes[blockIdx.x] < HEADER_NBYTES || in.chunk(blockIdx.x)[1] != GRID_MODE) return;
  if (Team::thread() == 0) shared.is_restored = call.is_restored;
  Team::sync();
  decode_own_chunk<BodyReader<Item>>(call.numeric, shared);
}

SP_TEAM_KERNEL(grid_decode_32, Team, WARPS_PER_SM)(const DecodeCall call) { decode<u32>(call); }
SP_TEAM_KERNEL(grid_decode_64, Team, WARPS_PER_SM)(const DecodeCall call) { decode<u64>(call); }

}  // namespace shardpress::grid
