// Executes recorded sequences, a tile of the output with each thread block, trusting none of their matches.
//
// Every byte of the tile is traced back to a literal, or to a byte before the tile. That needs no output, so all tiles
// do it at once. Only fetching the bytes of the last few tiles has to wait for those.
#pragma once
#include "../primitives/progress.cuh"
#include "../primitives/shared_address.cuh"
#include "../primitives/team.cuh"
#include "sequence.cuh"

namespace shardpress {
namespace lz {

// Its lengths follow from the next one's starts.
struct alignas(8) RecordedSequence {
  u64 start : 18;  // in its block's output
  u64 literal_start : 18;
  u64 distance : 28;
};

// The whole team makes one, with the same arguments, and calls it in step.
class TileCopier {
 public:
  using Team = Block<256>;
  static constexpr u32 ROWS = 32, STRIPE_NBYTES = ROWS * WARP_SIZE, TILE_NBYTES = Team::WARPS * STRIPE_NBYTES;

  // A block of the format, in which only the distances are untrusted. All sequences have a match, except
  // sequences[count], which has the last literals. One more follows, for its starts.
  struct Recording {
    const RecordedSequence* sequences;
    u32 count;
    const u16* first_sequences;  // for each stripe, the one that has its first byte
    const u8* literals;          // at least one byte can be read
    u32 start;                   // in the output
  };

  // What to add to a position's cell to get its source, before and from the start of a sequence's match.
  struct alignas(VECTOR_NBYTES) Shifts {
    u32 match_start, of_literals, of_match;
  };

  // A cell is the number of a literal, or else OUTPUT plus a position in the output.
  struct Shared {
    u32 cells[TILE_NBYTES];
    Shifts spans[Team::WARPS][WARP_SIZE];
    u32 written;
  };

  // `written` counts the bytes of `out` that are there.
  SP_DEVICE TileCopier(Shared& shared, u8* out, Progress& written) : shared_(shared), out_(out), written_(written) {}

  // Fills the output from `start` to `end`, which are a tile of the block. distance_of(recorded) gives a true distance.
  // It returns false, having written nothing, if a match reaches outside the output.
  template <class DistanceOf>
  SP_DEVICE bool copy(const Recording& block, u32 start, u32 end, DistanceOf distance_of) const {
    const u32 stripe = start + Team::agreed_warp() * STRIPE_NBYTES;
    const Cells tile{opaque(shared_address(shared_.cells) - (OUTPUT + start) * u32(sizeof(u32)))};
    const bool is_sound = stripe >= end || trace_stripe(block, tile, stripe, end, distance_of);
    for (u32 past = max(stripe, end) + lane_id(); past < stripe + STRIPE_NBYTES; past += WARP_SIZE)
      tile[OUTPUT + past] = 0;
    if (Team::thread() == 0) shared_.written = written_.read();
    if (Team::any(!is_sound)) return false;

    u32 cells[ROWS];
    const u32 own = stripe + lane_id(), written = shared_.written;
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) cells[row] = (&tile[OUTPUT + own])[row * WARP_SIZE];
    if (stripe > start) trace_tile(cells, tile, OUTPUT + start);

    // A cell that has been fetched holds its byte, and so is below OUTPUT.
    const u64 literals = u64(block.literals), out = u64(out_) - OUTPUT;
#pragma unroll
    for (u32& cell : cells)
      if (cell < OUTPUT + written)
        cell = *settled(reinterpret_cast<const u8*>((cell < OUTPUT ? literals : out) + cell));
    if (written < start) {
      if (Team::thread() == 0) written_.wait_for(start);
      Team::sync();
#pragma unroll
      for (u32& cell : cells)
        if (cell >= OUTPUT) cell = *settled(reinterpret_cast<const u8*>(out + cell));
    }
    u8* const own_out = settled(out_ + own);
    const i32 own_nbytes = opaque(end - own);
#pragma unroll
    for (u32 row = 0; row < ROWS; row++)
      if (i32(row * WARP_SIZE) < own_nbytes) own_out[row * WARP_SIZE] = cells[row];
    return true;
  }

 private:
  static constexpr u32 OUTPUT = 1 << 18;

  // The tile's cells, by the cell that points to each.
  struct Cells {
    u32 address_of_0;

    SP_DEVICE u32& operator[](u32 cell) const { return in_shared<u32>(address_of_0 + cell * u32(sizeof(u32))); }
  };

  // Leaves cells that are literals, or lie before the stripe.
  template <class DistanceOf>
  SP_DEVICE bool trace_stripe(const Recording& block, Cells tile, u32 stripe, u32 tile_end,
                              DistanceOf distance_of) const {
    const u32 end = min(stripe + STRIPE_NBYTES, tile_end);
    u32 index = block.first_sequences[(stripe - block.start) / STRIPE_NBYTES] + lane_id();
    const RecordedSequence* own = block.sequences + min(index, block.count);
    RecordedSequence following[] = {own[0], own[1]};
    bool is_sound = true;
    for (u32 at = stripe; at < end;) {
      const RecordedSequence sequence = following[0], next = following[1];
      const bool has_match = index < block.count, starts_later = lane_id() > 0 && index <= block.count;
      index += WARP_SIZE;
      own = block.sequences + min(index, block.count);
      following[0] = own[0], following[1] = own[1];  // early, to hide their latency

      const u32 start = block.start + u32(sequence.start), literal_start = sequence.literal_start;
      const u32 match_start = start + (u32(next.literal_start) - literal_start);
      const u32 distance = distance_of(u32(sequence.distance));
      const bool reaches = reaches_output(distance, match_start);
      is_sound &= reaches || !has_match;
      shared_.spans[Team::warp()][lane_id()] = {OUTPUT + match_start, literal_start - start - OUTPUT,
                                                reaches ? -distance : -1u};
      __syncwarp();
      const u32 stop = min(block.start + from_lane(u32(next.start), WARP_SIZE - 1), end);
      trace_rows(tile, OUTPUT + stripe, OUTPUT + at, OUTPUT + stop, starts_later ? OUTPUT + start : ~0u);
      at = stop;
    }
    return is_sound;
  }

  // A row is 32 bytes of output, one for each lane. All positions are given as cells.
  SP_DEVICE void trace_rows(Cells tile, u32 stripe, u32 first, u32 end, u32 own_span_start) const {
    const u32 lane = lane_id(), lanes_so_far = (2u << lane) - 1;
    u32 spans = opaque(shared_address(shared_.spans[Team::warp()]));
    const auto source_in = [&](u32 row) {
      const u32 span_starts = warp_or(shift_left_or_zero(1, own_span_start - row)), position = row + lane;
      const Shifts span = in_shared<Shifts>(spans + __popc(span_starts & lanes_so_far) * u32(sizeof(Shifts)));
      spans += __popc(span_starts) * u32(sizeof(Shifts));
      return position + (position < span.match_start ? span.of_literals : span.of_match);
    };
    for (u32 row = first, next = source_in(row); row < end; row += WARP_SIZE) {
      const u32 position = row + lane;
      u32 cell = next;
      next = source_in(row + WARP_SIZE);  // early, to hide its latency
      if (cell >= stripe && cell < row) cell = tile[cell];
      if (any_lane(cell >= row)) cell = from_lane(cell, first_source(cell >= row ? cell - row : lane));
      if (position < end) tile[position] = cell;
      __syncwarp();
    }
  }

  // Follows cells from stripe to stripe, until they are literals or lie before the tile.
  SP_DEVICE void trace_tile(u32 (&cells)[ROWS], Cells tile, u32 start) const {
    constexpr u32 ROWS_AT_ONCE = 8;
#pragma unroll
    for (u32 first = 0; first < ROWS; first += ROWS_AT_ONCE) {
      for (u32 highest = start; highest >= start;) {
        highest = 0;
#pragma unroll
        for (u32 row = first; row < first + ROWS_AT_ONCE; row++) {
          if (cells[row] >= start) cells[row] = tile[cells[row]];
          highest = max(highest, cells[row]);
        }
      }
    }
  }

  Shared& shared_;
  u8* const out_;
  Progress& written_;
};

}  // namespace lz
}  // namespace shardpress
