// A step of one long stream, written as cells: for each byte of content its value, or where it is repeated from.
//
// Writing a cell needs no earlier content of the step, so any number of warps write at once, each from wherever it can
// start to parse. resolve.cu then turns the cells into bytes.
#pragma once
#include "../primitives/bytes.cuh"
#include "sequence.cuh"

namespace shardpress {
namespace lz {

// A cell below it is a byte. Any other is this plus an earlier position in the step.
constexpr u32 FIRST_POINTER = 256;

// Mirrors Steps.cells() in engine/steps.py.
struct Cells {
  struct Status {
    u32 failed_at;  // the cells before it are sound
    u32 next_tile;
  };

  u32* cells;
  u64 nbytes;
  Status* status;
  const u8* window;  // a ring with the content of the earlier steps
  u64 window_nbytes;
  u64 window_end;

  SP_DEVICE void fail_at(u32 position) const { atomicMin(&status->failed_at, position); }
  SP_DEVICE u32 sound_nbytes() const { return min(u32(nbytes), status->failed_at); }
};

// Takes sequences as a SequenceCopier does, and trusts none of their matches. All lanes make one, with the same
// arguments, and call it in step. The caller vouches that the literals lie inside their buffer.
class CellWriter {
 public:
  struct Shared {
    Span spans[WARP_SIZE];
  };

  // It writes from `start` up to `end` at most. A match may reach `reach` bytes before `start`.
  SP_DEVICE CellWriter(Shared& shared, const Cells& step, u32 start, u32 end, u32 reach)
      : shared_(shared), step_(step), end_(end), written_(start), origin_(start - reach) {}

  SP_DEVICE u32 written() const { return written_; }
  SP_DEVICE void take_literals_from(const u8* literals) { literals_ = literals; }

  // No later match may reach what is written so far.
  SP_DEVICE void begin_stream() { origin_ = written_; }

  // Each of the first `count` lanes brings one sequence, which is not empty. One without a match has a distance of 1.
  SP_DEVICE bool copy_sequences(const Sequence& sequence, u32 count) {
    const bool mine = lane_id() < count;
    const u32 nbytes = mine ? sequence.literal_nbytes + sequence.match_nbytes : 0;
    const u32 end = written_ + warp_scan<Sum>(nbytes), start = end - nbytes;
    const u32 reach = min(start + sequence.literal_nbytes - origin_, u32(step_.window_nbytes));
    if (any_lane(mine && (end > end_ || !reaches_output(sequence.distance, reach)))) return false;
    const u32 last_end = from_lane(end, WARP_SIZE - 1);
    if (last_end - written_ >= count * LONG_SEQUENCE_NBYTES) {
      for (u32 lane = 0; lane < count; lane++) {
        copy_literals(from_lane(sequence.literal_start, lane), from_lane(sequence.literal_nbytes, lane));
        write_match(from_lane(sequence.distance, lane), from_lane(sequence.match_nbytes, lane));
      }
    } else {
      if (mine) shared_.spans[lane_id()] = Span::of(sequence, start);
      __syncwarp();
      write_rows(mine ? start : ~0u, last_end);
    }
    __syncwarp();
    return true;
  }

  SP_DEVICE bool copy_short_sequences(const Sequence& sequence, u32, u32 count) {
    return copy_sequences(sequence, count);
  }

  // One run of literals, the same in every lane.
  SP_DEVICE bool copy_literals(u32 start, u32 nbytes) {
    if (nbytes > end_ - written_) return false;
    const u8* __restrict__ const from = literals_ + start;
    u32* __restrict__ const to = step_.cells + written_;
#pragma unroll 8
    for (u32 i = lane_id(); i < nbytes; i += WARP_SIZE) to[i] = from[i];
    written_ += nbytes;
    return true;
  }

 private:
  static constexpr u32 LONG_SEQUENCE_NBYTES = 128;  // on average, from which they go one at a time

  // A row is 32 cells, one from each lane, whatever sequences they belong to.
  SP_DEVICE void write_rows(u32 own_span_start, u32 end) {
    const u32 lane = lane_id(), lanes_so_far = (2u << lane) - 1;
    u32 earlier_spans = 0;
    for (u32 row = written_; row < end; row += WARP_SIZE) {
      const u32 span_starts = warp_or(shift_left_or_zero(1, own_span_start - row)), position = row + lane;
      const Span span = shared_.spans[earlier_spans + __popc(span_starts & lanes_so_far) - 1];
      earlier_spans += __popc(span_starts);
      if (position < end) step_.cells[position] = cell_at(position, span);
    }
    written_ = end;
  }

  SP_DEVICE u32 cell_at(u32 position, const Span& span) const {
    if (position < span.match_start) return literals_[position + span.literal_shift];
    u32 offset = position - span.match_start;
    if (offset >= span.distance) offset %= span.distance;
    return cell_from(span.match_start, span.distance - offset);
  }

  SP_DEVICE void write_match(u32 distance, u32 nbytes) {
    u32 offset = lane_id(), stride = WARP_SIZE;
    if (distance <= WARP_SIZE) offset %= distance, stride %= distance;
    u32* const to = step_.cells + written_;
    if (stride == 0) {
      const u32 cell = cell_from(written_, distance - offset);
#pragma unroll 4
      for (u32 i = lane_id(); i < nbytes; i += WARP_SIZE) to[i] = cell;
    } else {
#pragma unroll 4
      for (u32 i = lane_id(); i < nbytes; i += WARP_SIZE) {
        to[i] = cell_from(written_, distance - offset);
        offset += stride - (offset + stride >= distance ? distance : 0);
      }
    }
    written_ += nbytes;
  }

  // For the byte that lies `back` before a match. One that overlaps itself points there too, so runs make short chains.
  SP_DEVICE u32 cell_from(u32 match_start, u32 back) const {
    if (back <= match_start) return FIRST_POINTER + match_start - back;
    const u32 before_step = back - match_start, window_end = u32(step_.window_end);
    return step_.window[window_end - before_step + (before_step > window_end ? u32(step_.window_nbytes) : 0)];
  }

  Shared& shared_;
  const Cells& step_;
  const u8* literals_ = nullptr;
  const u32 end_;
  u32 written_;
  u32 origin_;  // the first position that a match may reach; it wraps around below 0
};

}  // namespace lz
}  // namespace shardpress
