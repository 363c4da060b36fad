// Decodes in the output itself: each item's room holds its code, then its cell, and at last its value.
#include "strand_reader.h"
#include "team.cuh"

namespace shardpress::grid {

__host__ __device__ constexpr GridSymbols make_symbols() {
  GridSymbols symbols{};
  grid_make_tables(nullptr, &symbols);
  return symbols;
}

__device__ constexpr GridSymbols SYMBOLS = make_symbols();

constexpr u32 LEVEL_FIELD = ~0u << GRID_KIND_BITS;

// A cell is the first four bytes of its item.
template <class Item, bool IS_ALIGNED>
struct Cells {
  u8* data;

  SP_DEVICE u8* address(u32 index) const { return data + index * u32(sizeof(Item)); }

  SP_DEVICE u32 operator[](u32 index) const {
    return IS_ALIGNED ? *reinterpret_cast<const u32*>(address(index)) : u32(load_number(address(index), sizeof(u32)));
  }

  template <class Number>
  SP_DEVICE void store(u32 index, Number number) const {
    if (IS_ALIGNED)
      *reinterpret_cast<Number*>(address(index)) = number;
    else
      store_number(address(index), number, sizeof(Number));
  }

  // The atomic needs no answer, so the thread does not wait for the cell.
  SP_DEVICE void add_bits(u32 index, u32 bits) const {
    if (IS_ALIGNED)
      atomicOr(reinterpret_cast<u32*>(address(index)), bits);
    else
      store(index, (*this)[index] | bits);
  }
};

struct ReaderShared {
  GridSymbols symbols;
  GridHeader header;
  GridSequence kinds, codes;
  Passes passes;
  u32 part_sums[Team::THREADS];
};

template <class Item, bool IS_ALIGNED>
class TileReader {
  static constexpr bool IS_WIDE = sizeof(Item) == sizeof(u64);

 public:
  SP_DEVICE TileReader(ReaderShared& shared, u8* out) : shared_(shared), header_(shared.header), cells_{out} {}

  // The output is zero at first.
  SP_DEVICE bool read(bool is_big_endian) const {
    if (header_.special_count) {
      if (!read_kinds()) return false;
      sum_along(header_.kind_axes, grid_kind_field(&header_));
    }
    if (!read_codes()) return false;
    if (!header_.interpolates)
      sum_along(header_.lorenzo_axes, LEVEL_FIELD);
    else if (header_.special_count)
      interpolate<true>();
    else
      interpolate<false>();
    finish(is_big_endian);
    return true;
  }

 private:
  // A thread takes a strand, and calls put(position, code) in rising order. It ends with a barrier.
  template <class MakePut>
  SP_DEVICE bool read_sequence(const GridSequence& sequence, u32 length, bool has_signs, MakePut make_put) const {
    bool is_valid = true;
    for (u32 strand = Team::thread(); strand < grid_strands_in(sequence.tokens) && is_valid; strand += Team::THREADS) {
      GridStrandReader reader;
      auto put = make_put();
      is_valid = grid_open_strand(&sequence, strand, length, &reader);
      for (u32 token = 0; is_valid && token < reader.tokens; token++) {
        const i32 code = grid_read_token(&reader, &shared_.symbols, has_signs, !token);
        is_valid = code;
        if (is_valid) put(reader.position - 1, code);
      }
      is_valid = is_valid && grid_is_used_up(&reader);
    }
    return !Team::any(!is_valid);
  }

  SP_DEVICE bool read_kinds() const {
    const u32 field = grid_kind_field(&header_);
    return read_sequence(shared_.kinds, header_.count, false,
                         [&] { return [&](u32 position, i32 code) { cells_.store(position, code & field); }; });
  }

  SP_DEVICE bool read_codes() const {
    const bool has_specials = header_.special_count;
    const GridPass* first = header_.interpolates ? shared_.passes.at : &shared_.passes.whole;
    return read_sequence(shared_.codes, header_.count - header_.interpolates, true, [&] {
      return [&, next = first, pass = GridPass{}](u32 position, i32 code) mutable {
        while (position >= pass.end) pass = *next++;
        const u32 at = grid_locate(&pass, position - pass.first).cell, bits = u32(code) << GRID_KIND_BITS;
        if (has_specials)
          cells_.add_bits(at, bits);
        else
          cells_.store(at, bits);
      };
    });
  }

  template <bool HAS_SPECIALS>
  SP_DEVICE void interpolate() const {
    const u32 top = header_.top;
    if (Team::thread() == 0) cells_.store(0, cells_[0] | header_.anchor << GRID_KIND_BITS);
    for (u32 number = 0; number < header_.pass_count; number++) {
      Team::sync();
      const GridPass pass = shared_.passes.at[number];
      const u32 count = pass.end - pass.first;
      for (u32 start = 0; own_point(start, 0) < count; start += ROUND_POINTS) {
        Neighbourhood near[POINTS];
        u32 own[POINTS];
#pragma unroll
        for (u32 i = 0; i < POINTS; i++) {
          near[i] = Neighbourhood::of(pass, own_point(start, own_point(start, i) < count ? i : 0), cells_);
          own[i] = cells_[near[i].at];
        }
#pragma unroll
        for (u32 i = 0; i < POINTS; i++) {
          const u32 kind = HAS_SPECIALS ? own[i] & GRID_MAX_SPECIALS : 0;
          const i32 predicted = near[i].predict(shared_.passes, pass, cells_, top, HAS_SPECIALS, kind);
          cells_.store(near[i].at, grid_correct(predicted, i32(own[i]) >> GRID_KIND_BITS, kind, pass.step, top));
        }
      }
    }
    Team::sync();
  }

  // Undoes the differences in one field of the cells. A warp takes a line that is a long row, and a thread any other.
  SP_DEVICE void sum_along(u32 axes, u32 field) const {
    for (u32 axis = 0; axis < GRID_AXES; axis++) {
      const u32 length = header_.lengths[axis], stride = header_.strides[axis];
      if (!(axes >> axis & 1) || length == 1) continue;
      if (stride == 1 && length >= WARP_SIZE / 2)
        sum_lines<WARP_SIZE>(length, stride, field);
      else
        sum_lines<1>(length, stride, field);
      Team::sync();
    }
  }

  // If the lines are too few to go round, each is cut into parts, whose sums are found first.
  template <u32 LANES>
  SP_DEVICE void sum_lines(u32 length, u32 stride, u32 field) const {
    constexpr u32 WORKERS = Team::THREADS / LANES;
    const u32 lines = header_.count / length, parts = max(WORKERS / lines, 1u), part_length = (length - 1) / parts + 1;
    const u32 worker = LANES > 1 ? Team::agreed_warp() : Team::thread(), part = parts > 1 ? worker / lines : 0;
    const u32 begin = min(part * part_length, length), count = part < parts ? min(part_length, length - begin) : 0;
    const auto start_of = [&](u32 line) { return (line / stride * length + begin) * stride + line % stride; };
    u32 before = 0;
    if (parts > 1) {
      const u32 sum = sum_part<LANES, false>(start_of(worker % lines), count, stride, field, 0);
      if (Team::thread() % LANES == 0) shared_.part_sums[worker] = sum;
      Team::sync();
      for (u32 earlier = worker % lines; earlier < worker; earlier += lines) before += shared_.part_sums[earlier];
    }
    for (u32 line = parts > 1 ? worker % lines : worker; line < lines; line += WORKERS)
      sum_part<LANES, true>(start_of(line), count, stride, field, before);
  }

  template <u32 LANES, bool STORES>
  SP_DEVICE u32 sum_part(u32 start, u32 count, u32 stride, u32 field, u32 sum) const {
    constexpr u32 LOADS = LANES > 1 ? 4 : 8;
    for (u32 first = 0; first < count; first += LOADS * LANES) {
      const auto place_of = [&](u32 i) { return first + i * LANES + Team::thread() % LANES; };
      u32 found[LOADS];
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) found[i] = place_of(i) < count ? cells_[start + place_of(i) * stride] : 0;
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) {
        if (LANES > 1 && first + i * LANES >= count) break;
        const u32 own = sum + (LANES > 1 ? warp_scan<Sum>(found[i] & field) : found[i] & field);
        sum = LANES > 1 ? from_lane(own, LANES - 1) : own;
        if (STORES && place_of(i) < count)
          cells_.store(start + place_of(i) * stride, (found[i] & ~field) | (own & field));
      }
    }
    return sum;
  }

  SP_DEVICE void finish(bool is_big_endian) const {
    constexpr u32 LOADS = 8;
    const GridScale scale = grid_scale_of(&header_);
    const u32 count = header_.count;
    const bool is_plain = !header_.special_count && !header_.avoids;
    for (u32 first = Team::thread(); first < count; first += LOADS * Team::THREADS) {
      u32 found[LOADS];
#pragma unroll
      for (u32 i = 0; i < LOADS; i++)
        found[i] = first + i * Team::THREADS < count ? cells_[first + i * Team::THREADS] : 0;
#pragma unroll
      for (u32 i = 0; i < LOADS; i++) {
        u64 bits = grid_float_of(scale, found[i], IS_WIDE);
        if (!is_plain) bits = grid_item_of(&header_, found[i], bits, IS_WIDE);
        if (first + i * Team::THREADS < count)
          cells_.store(first + i * Team::THREADS, Item(in_byte_order(bits, IS_WIDE, is_big_endian)));
      }
    }
  }

  ReaderShared& shared_;
  const GridHeader& header_;
  const Cells<Item, IS_ALIGNED> cells_;
};

template <class Item>
SP_OUTLINED bool read_misaligned(ReaderShared& shared, u8* out, bool is_big_endian) {
  return TileReader<Item, false>(shared, out).read(is_big_endian);
}

template <class Item>
struct BodyReader {
  using Team = grid::Team;
  using Shared = ReaderShared;

  // The whole team calls it with the same arguments.
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32, const Decoded<Memory>& out) {
    const u32 nbytes = in.nbytes - in.at;
    GridCursor cursor{const_cast<u8*>(in.take(nbytes)), 0, nbytes, false, bool(out.nbytes % sizeof(Item))};
    if (Team::thread() == 0) read_head(shared, cursor, out.nbytes / sizeof(Item));
    copy_table(shared.symbols, SYMBOLS);
    fill_bytes<Team::THREADS>(out.sink.data, 0, out.nbytes, Team::thread());
    if (Team::any(cursor.has_failed) || !shared.passes.lay_out(shared.header)) return false;
    const bool is_big_endian = out.type.is_big_endian();
    if (misalignment(out.sink.data, sizeof(Item))) return read_misaligned<Item>(shared, out.sink.data, is_big_endian);
    return TileReader<Item, true>(shared, out.sink.data).read(is_big_endian);
  }

  SP_DEVICE static void read_head(Shared& shared, GridCursor& cursor, u32 count) {
    GridHeader& header = shared.header;
    header = {}, shared.kinds = shared.codes = {};
    header.count = count, header.is_wide = sizeof(Item) == sizeof(u64);
    grid_transfer_header(&cursor, &header);
    if (header.special_count) grid_transfer_sequence(&cursor, &shared.kinds, count);
    grid_transfer_sequence(&cursor, &shared.codes, count - header.interpolates);
    grid_require(&cursor, cursor.at == cursor.nbytes);
  }
};

// A chunk of another mode keeps what `bitpack`'s kernel has made of it.
template <class Item>
SP_DEVICE void decode(const NumericCall& call) {
  __shared__ ReaderShared shared;
  const Batch& in = call.batch.in;
  if (in.in_bounds(blockIdx.x) && in.sizes[blockIdx.x] >= HEADER_NBYTES && in.chunk(blockIdx.x)[1] == GRID_MODE)
    decode_own_chunk<BodyReader<Item>>(call, shared);
}

SP_TEAM_KERNEL(grid_decode_32, Team, 32)(const NumericCall call) { decode<u32>(call); }
SP_TEAM_KERNEL(grid_decode_64, Team, 32)(const NumericCall call) { decode<u64>(call); }

}  // namespace shardpress::grid
