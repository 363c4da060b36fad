// Encodes a chunk of `ans`. A warp takes it, or else a block whose eight warps share one table and take a strand each.
#pragma once
#include "../numeric/stream_writer.cuh"
#include "planes.cuh"

namespace shardpress::ans {

// Mirrors STRANDED_NBYTES in __init__.py. In less, the states of more strands would take too great a share.
constexpr u32 STRANDED_NBYTES = 32 << 10;

// One pass counts the symbols, and one for each coded plane writes its stream. The whole team makes every call
// together.
template <u32 UNIT, class Team = Warp>
class BodyWriter {
  using Row = Planes<UNIT>;

  // Bytes take many values, so a block spends its shared memory against bank conflicts. Exponents take few, and a block
  // spends it on windows that hold a whole strand.
  static constexpr bool AVOIDS_CONFLICTS = Team::WARPS > 1 && UNIT == 1;
  static constexpr u32 COPIES = AVOIDS_CONFLICTS ? 16 : 1;
  static constexpr u32 WINDOW = Team::WARPS == 1 ? WINDOW_NBYTES : AVOIDS_CONFLICTS ? 1824 : 4096;
  using Stream = StreamWriter<Team, COPIES, WINDOW>;

 public:
  struct Shared {
    SymbolCounts counts[Row::CODED];
    Cargo cargo[Row::CODED];
    union {
      LaneCounts<AVOIDS_CONFLICTS ? ALPHABET : 1> lane_counts;
      typename Stream::Shared stream;
    };
  };

  SP_DEVICE BodyWriter(Shared& shared, const Content& content)
      : shared_(shared),
        content_(content),
        rows_(Row::rows_in(content.nbytes)),
        strands_(content.nbytes < STRANDED_NBYTES ? 1 : MAX_STRANDS) {}

  // Returns the mode.
  SP_DEVICE u32 write(Writer& out) const {
    const u32 padding_nbytes = RAW_PLANES_OFFSET - out.nbytes, raw_nbytes = Row::raw_nbytes(rows_, strands_);
    u8* padding = out.reserve(padding_nbytes);
    u8* raw = out.reserve(raw_nbytes);
    if (!out.fits()) return STORED_MODE;
    if (Team::thread() < padding_nbytes) padding[Team::thread()] = 0;
    count_and_store_raw(raw, raw_nbytes);
#pragma unroll 1
    for (u32 plane = 0; plane < Row::CODED; plane++) write_stream(plane, out);
    return strands_;
  }

 private:
  // A warp prefetches a page at a time. A large chunk does not stay in the L2 cache from one pass to the next. Floats
  // pass through that so fast that long pages of theirs would be pushed out before their use.
  static constexpr u32 PAGE_ROWS = WARP_SIZE * LINE_NBYTES / Row::ROW_NBYTES;
  static constexpr u32 CACHED_ROWS = (128 << 10) / Row::ROW_NBYTES;

  SP_DEVICE bool is_large() const { return rows_ > CACHED_ROWS; }
  SP_DEVICE u32 page_rows() const { return UNIT > 1 && is_large() ? 1 : PAGE_ROWS; }

  SP_DEVICE void prefetch_page(u32 row) const {
    warp_prefetch(content_.data, content_.nbytes, row * Row::ROW_NBYTES, page_rows() * Row::ROW_NBYTES);
  }

  SP_DEVICE void count_and_store_raw(u8* raw, u32 raw_nbytes) const {
    const RowRange own = rows_of_strand(Team::agreed_warp(), Team::WARPS, rows_);
    prefetch_page(own.first);
    clear_counts();
    for (u32 first = own.first; first < own.end; first += page_rows()) {
      if (first + page_rows() < own.end) prefetch_page(first + page_rows());
      // The next row's load is under way while a row is counted.
      typename Row::Units next = Row::load(content_, first);
#pragma unroll
      for (u32 i = 0; i < PAGE_ROWS && i < page_rows() && first + i < own.end; i++) {
        const Row planes = Row::split(next, content_.type);
        if (i + 1 < page_rows()) next = Row::load(content_, first + i + 1);
        planes.store_raw(raw, raw_nbytes, first + i);
        if (Row::RAW && first + i == rows_ - 1) planes.store_cargo(shared_.cargo);
        count(planes);
      }
    }
    if constexpr (AVOIDS_CONFLICTS) {
      Team::sync();
      shared_.lane_counts.sum_into(shared_.counts[0]);
    }
  }

  SP_DEVICE void clear_counts() const {
    if constexpr (AVOIDS_CONFLICTS) {
      shared_.lane_counts.clear();
    } else if (Team::agreed_warp() == 0) {
      for (SymbolCounts& counts : shared_.counts) counts.clear();
    }
    Team::sync();
  }

  SP_DEVICE void count(const Row& planes) const {
    if constexpr (AVOIDS_CONFLICTS) {
      shared_.lane_counts.add(planes.coded(0));
    } else {
#pragma unroll
      for (u32 plane = 0; plane < Row::CODED; plane++) shared_.counts[plane].add(planes.coded(plane));
    }
  }

  SP_DEVICE void write_stream(u32 plane, Writer& out) const {
    const auto row_at = [&](u32 row) {
      if (is_large() && row % page_rows() == 0 && row) prefetch_page(row - page_rows());
      return Row::split(Row::load(content_, row), content_.type).coded(plane);
    };
    const auto cargo_of = [&](u32 strand) -> u32 {
      return Row::has_cargo(strands_) ? shared_.cargo[plane].of_state[strand * WARP_SIZE + lane_id()] : 0;
    };
    Stream(shared_.stream, strands_, rows_).write(shared_.counts[plane], out, row_at, cargo_of);
  }

  Shared& shared_;
  const Content content_;
  const u32 rows_, strands_;
};

// The body of an encoder's kernel.
template <u32 UNIT, class Team>
SP_DEVICE void encode_own_chunk(const NumericCall& call, typename BodyWriter<UNIT, Team>::Shared& shared) {
  numeric::encode_own_chunk<Team>(
      call, [&](const Content& content, Writer& out) { return BodyWriter<UNIT, Team>(shared, content).write(out); });
}

}  // namespace shardpress::ans
