// Codes a tile in scratch, and puts it over what `bitpack`'s kernel has written if it is smaller.
#include "strand_writer.h"
#include "survey.cuh"

namespace shardpress::grid {

__host__ __device__ constexpr GridCodes make_codes() {
  GridCodes codes{};
  grid_make_tables(&codes, nullptr);
  return codes;
}

__device__ constexpr GridCodes CODES = make_codes();

// Mirrors Grid._encode in __init__.py.
struct EncodeCall {
  NumericCall numeric;
  u8* scratch;
  u64 scratch_share;
  const u64* shapes;
  u64 shape;
  GridLoss loss;
};

// Mirrors Grid.scratch_size. A token and a cell for each item come first, and then the body up to the codes' strands.
struct Scratch {
  static constexpr u32 MARGIN = 1024, TOKEN_MARGIN = sizeof(GridTokenGroup);

  GridToken* tokens;
  u32* cells;
  u8* head;

  SP_DEVICE static u32 head_nbytes(u32 nbytes) { return nbytes / 4 + MARGIN - TOKEN_MARGIN; }
  SP_DEVICE static u32 cells_at(u32 count) { return count * sizeof(GridToken) + TOKEN_MARGIN; }
  SP_DEVICE static u32 head_at(u32 count) { return cells_at(count) + count * sizeof(u32); }

  SP_DEVICE Scratch(u8* start, u32 count)
      : tokens(settled(reinterpret_cast<GridToken*>(start))),
        cells(settled(reinterpret_cast<u32*>(start + cells_at(count)))),
        head(start + head_at(count)) {}
};

struct WriterShared {
  GridCodes codes;
  GridHeader header;
  GridLoss loss;
  Survey survey;
  Passes passes;
  GridCursor cursor;
  GridSequence sequence;
  GridStart starts[GRID_MAX_STRANDS + 1];
  u32 warp_totals[2][Team::WARPS];
};

// The whole team makes every call.
template <bool IS_WIDE>
class TileWriter {
 public:
  SP_DEVICE TileWriter(WriterShared& shared, GridItems items, Scratch scratch)
      : shared_(shared), header_(shared.header), items_(items), scratch_(scratch) {}

  // Returns the body's size, or 0 if it does not fit. Only a body that fits touches `out`.
  SP_DEVICE u32 write(u8* out, u32 capacity, u32 head_capacity) {
    GridCursor& cursor = shared_.cursor;
    if (Team::thread() == 0) {
      cursor = {scratch_.head, 0, min(capacity, head_capacity), true, false};
      grid_transfer_header(&cursor, &shared_.header);
    }
    shared_.passes.lay_out(header_);
    if (header_.special_count || !header_.interpolates) fill_cells();
    if (header_.special_count) {
      collect_differences(header_.kind_axes, 0, grid_kind_field(&header_));
      code_strands(false);
      if (!put_sequence()) return 0;
    }
    tokens_ = 0;
    if (header_.interpolates)
      interpolate();
    else
      collect_differences(header_.lorenzo_axes, GRID_KIND_BITS, ~0u);
    const u32 head_nbytes = cursor.at;
    code_strands(true);

    // The counts are written twice: first into the scratch, to learn whether all fits.
    if (Team::thread() == 0) {
      cursor.nbytes = capacity, cursor.has_failed |= head_nbytes + MAX_COUNTS_NBYTES > head_capacity;
      grid_transfer_sequence(&cursor, &shared_.sequence, header_.count);
    }
    if (Team::any(Team::thread() == 0 && cursor.has_failed)) return 0;
    copy_bytes<Team::THREADS>(out, scratch_.head, head_nbytes, Team::thread());
    if (Team::thread() == 0) cursor.data = out, cursor.at = head_nbytes;
    put_sequence();
    return cursor.at;
  }

 private:
  static constexpr u32 MAX_COUNTS_NBYTES = 8;

  SP_DEVICE u32 cell_of(GridLeveller leveller, u64 bits) const {
    return grid_cell_of(&header_, leveller, bits, IS_WIDE);
  }

  SP_DEVICE void fill_cells() const {
    constexpr u32 LOADS = 8;
    const GridLeveller leveller = grid_leveller_of(&header_);
    const GridQuantiser quantiser = grid_quantiser(header_.step);
    const u32 count = header_.count, anchor = header_.anchor;
    for (u32 first = Team::thread(); first < count; first += LOADS * Team::THREADS) {
      u64 found[LOADS];
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) found[i] = grid_load_item(items_, min(first + i * Team::THREADS, count - 1));
#pragma unroll
      for (u32 i = 0; i < LOADS; i++)
        if (first + i * Team::THREADS < count)
          scratch_.cells[first + i * Team::THREADS] = grid_in_steps(quantiser, anchor, cell_of(leveller, found[i]));
    }
    Team::sync();
  }

  // Appends a token for each of a pass's points whose code(load(number)) is not zero. Each round ends with a barrier.
  // A thread that is past the end repeats the last point, and must then store nothing.
  template <class Load, class Code>
  SP_DEVICE void collect(u32 first, u32 count, Load load, Code code) {
    for (u32 start = 0; start < count; start += ROUND_POINTS, turn_ ^= 1) {
      decltype(load(0)) loaded[POINTS];
      i32 codes[POINTS];
      u32 votes[POINTS], in_warp = 0;
#pragma unroll
      for (u32 i = 0; i < POINTS; i++) loaded[i] = load(min(own_point(start, i), count - 1));
#pragma unroll
      for (u32 i = 0; i < POINTS; i++) {
        codes[i] = own_point(start, i) < count ? code(loaded[i]) : 0;
        votes[i] = ballot(codes[i]), in_warp += __popc(votes[i]);
      }
      if (lane_id() == 0) shared_.warp_totals[turn_][Team::warp()] = in_warp;
      Team::sync();
      const u32 total = lane_id() < Team::WARPS ? shared_.warp_totals[turn_][lane_id()] : 0;
      u32 at = tokens_ + warp_sum(lane_id() < Team::warp() ? total : 0);
      tokens_ += warp_sum(total);
#pragma unroll
      for (u32 i = 0; i < POINTS; i++) {
        if (codes[i])
          scratch_.tokens[at + __popc(votes[i] & low_bits(lane_id()))] = {first + own_point(start, i), codes[i]};
        at += __popc(votes[i]);
      }
    }
  }

  SP_DEVICE void collect_differences(u32 axes, u32 shift, u32 field) {
    const GridPass& whole = shared_.passes.whole;
    GridDivisor divisors[GRID_AXES - 1];
    u32 lengths[GRID_AXES], strides[GRID_AXES];
#pragma unroll
    for (u32 axis = 0; axis < GRID_AXES; axis++) {
      if (axis) divisors[axis - 1] = whole.divisors[axis - 1];
      lengths[axis] = header_.lengths[axis], strides[axis] = header_.strides[axis];
    }
    const auto difference_at = [&](u32 at) {
      u32 inside = 0, outer = 0, sum = 0;
#pragma unroll
      for (u32 axis = 0; axis < GRID_AXES; axis++) {
        const u32 quotient = axis == GRID_AXES - 1 ? at : grid_divide(at, divisors[axis]);
        inside |= u32(quotient != outer * lengths[axis]) << axis, outer = quotient;
      }
      const u32 outside = ~(inside & axes);
#pragma unroll
      for (u32 set = 0; set < GRID_AXIS_SETS; set++) {
        u32 corner = at, is_negative = 0;
#pragma unroll
        for (u32 axis = 0; axis < GRID_AXES; axis++)
          if (set >> axis & 1) corner -= strides[axis], is_negative ^= 1;
        const u32 cell = set & outside ? 0 : i32(scratch_.cells[corner]) >> shift;
        sum += is_negative ? -cell : cell;
      }
      return sum;
    };
    collect(0, header_.count, difference_at, [&](u32 difference) { return i32(difference & field); });
  }

  SP_DEVICE void interpolate() {
    struct Loaded {
      Neighbourhood near;
      u64 bits;
    };
    const GridLeveller leveller = grid_leveller_of(&header_);
    const u32 top = header_.top;
    if (Team::thread() == 0)
      scratch_.cells[0] =
          header_.anchor << GRID_KIND_BITS | (cell_of(leveller, grid_load_item(items_, 0)) & GRID_MAX_SPECIALS);
    Team::sync();
    for (u32 number = 0; number < header_.pass_count; number++) {
      const GridPass pass = shared_.passes.at[number];
      const GridQuantiser quantiser = grid_quantiser(pass.step);
      const bool is_last = number + 1 == header_.pass_count;
      const auto load = [&](u32 point) {
        const Neighbourhood near = Neighbourhood::of(pass, point, scratch_.cells);
        return Loaded{near, grid_load_item(items_, near.at)};
      };
      collect(pass.first, pass.end - pass.first, load, [&](const Loaded& loaded) {
        const u32 own = cell_of(leveller, loaded.bits), kind = own & GRID_MAX_SPECIALS;
        const i32 predicted =
            loaded.near.predict(shared_.passes, pass, scratch_.cells, top, leveller.special_count, kind);
        const i32 code = kind ? 0 : grid_quantise(quantiser, (own >> GRID_KIND_BITS) - predicted);
        if (!is_last) scratch_.cells[loaded.near.at] = grid_correct(predicted, code, kind, pass.step, top);
        return code;
      });
    }
  }

  // A thread takes a strand. Afterwards `starts` and `sequence` say where each one's bytes go.
  SP_DEVICE void code_strands(bool has_signs) const {
    const u32 strands = grid_strands_in(tokens_);
    Team::sync();
    for (u32 strand = Team::thread(); strand < strands; strand += Team::THREADS)
      shared_.starts[strand].position = strand ? scratch_.tokens[strand * GRID_STRAND_TOKENS - 1].position + 1 : 0;
    u32 nbytes = 0;
    for (u32 first = 0; first < strands; first += Team::THREADS) {
      Team::sync();
      const u32 strand = first + Team::thread();
      u32 own_nbytes = 0;
      if (strand < strands)
        own_nbytes = grid_write_strand(scratch_.tokens + strand * GRID_STRAND_TOKENS, grid_tokens_of(strand, tokens_),
                                       shared_.starts[strand].position, &shared_.codes, has_signs);
      const Scanned scanned = team_scan<Sum, Team>(own_nbytes, shared_.warp_totals[0]);
      if (strand < strands) shared_.starts[strand].offset = nbytes + scanned.before;
      nbytes += scanned.total;
    }
    if (Team::thread() == 0) shared_.sequence = {tokens_, nbytes}, shared_.starts[strands].offset = nbytes;
  }

  // Writes the coded strands at the cursor, and returns whether they fit. A warp copies a strand.
  SP_DEVICE bool put_sequence() const {
    GridCursor& cursor = shared_.cursor;
    const GridStart* starts = shared_.starts;
    if (Team::thread() == 0) grid_transfer_sequence(&cursor, &shared_.sequence, header_.count);
    if (Team::any(Team::thread() == 0 && cursor.has_failed)) return false;
    u8* out = cursor.data + cursor.at - shared_.sequence.nbytes;
    const u32 strands = grid_strands_in(tokens_);
    for (u32 strand = 1 + Team::thread(); strand < strands; strand += Team::THREADS)
      grid_transfer_start(&shared_.sequence, strand, starts[strand], true);
    for (u32 strand = Team::agreed_warp(); strand < strands; strand += Team::WARPS)
      copy_bytes<WARP_SIZE>(out + starts[strand].offset,
                            reinterpret_cast<const u8*>(scratch_.tokens + strand * GRID_STRAND_TOKENS),
                            starts[strand + 1].offset - starts[strand].offset, lane_id());
    Team::sync();
    return true;
  }

  WriterShared& shared_;
  const GridHeader& header_;
  const GridItems items_;
  const Scratch scratch_;
  u32 tokens_ = 0;
  u32 turn_ = 0;  // two tables of totals take turns, so that a round needs one barrier
};

// Returns the body's size, or 0.
template <bool IS_WIDE>
SP_DEVICE u32 write_body(WriterShared& shared, GridItems items, u8* scratch, u8* out, u32 capacity) {
  const u32 count = shared.header.count, nbytes = count * (IS_WIDE ? sizeof(u64) : sizeof(u32));
  if (!shared.survey.find_scale(shared.header, items, shared.loss)) return 0;
  shared.survey.plan(shared.header, items);
  return TileWriter<IS_WIDE>(shared, items, Scratch(scratch, count)).write(out, capacity, Scratch::head_nbytes(nbytes));
}

template <bool IS_WIDE>
SP_OUTLINED u32 write_unusual_body(WriterShared& shared, GridItems items, u8* scratch, u8* out, u32 capacity) {
  items.is_wide = IS_WIDE;
  return write_body<IS_WIDE>(shared, items, scratch, out, capacity);
}

template <class Item>
SP_DEVICE void encode(const EncodeCall& call) {
  constexpr bool IS_WIDE = sizeof(Item) == sizeof(u64);
  __shared__ WriterShared shared;
  const auto& [in, out] = call.numeric.batch;
  const u32 index = blockIdx.x, nbytes = u32(in.sizes[index]), count = nbytes / sizeof(Item);
  const u32 packed_nbytes = u32(out.chunks.sizes[index]);
  if (out.statuses[index] != u64(Status::ok) || !count || nbytes % sizeof(Item)) return;
  if (Team::thread() == 0) {
    shared.header = {}, shared.loss = call.loss;
    shared.header.count = count, shared.header.is_wide = IS_WIDE;
    grid_take_shape(&shared.header, call.shapes ? call.shapes[index] : call.shape);
  }
  copy_table(shared.codes, CODES);
  Team::sync();
  if (Scratch::head_at(count) + Scratch::head_nbytes(nbytes) > call.scratch_share) {
    if (Team::thread() == 0) out.report(index, {Status::scratch_too_small, 0});
    return;
  }

  const u8* data = in.chunk(index);
  u8 *scratch = call.scratch + index * call.scratch_share, *chunk = out.chunks.chunk(index);
  const GridItems items{data, IS_WIDE, call.numeric.type().is_big_endian(), !misalignment(data, sizeof(Item))};
  const u32 capacity = packed_nbytes - HEADER_NBYTES - 1;
  const u32 body_nbytes =
      items.is_aligned && !items.is_big_endian
          ? write_body<IS_WIDE>(shared, {data, IS_WIDE, false, true}, scratch, chunk + HEADER_NBYTES, capacity)
          : write_unusual_body<IS_WIDE>(shared, items, scratch, chunk + HEADER_NBYTES, capacity);
  if (!body_nbytes || Team::thread()) return;
  chunk[1] = GRID_MODE;
  out.report(index, {Status::ok, HEADER_NBYTES + body_nbytes});
}

SP_TEAM_KERNEL(grid_encode_32, Team, 32)(const EncodeCall call) { encode<u32>(call); }
SP_TEAM_KERNEL(grid_encode_64, Team, 32)(const EncodeCall call) { encode<u64>(call); }

}  // namespace shardpress::grid
