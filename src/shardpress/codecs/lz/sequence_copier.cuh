// Executes sequences with one warp, trusting none of their matches.
#pragma once
#include "../primitives/bytes.cuh"
#include "../primitives/warp.cuh"
#include "sequence.cuh"

namespace shardpress {
namespace lz {

// All lanes make one, with the same arguments, and call it in step. The caller vouches that the literals
// lie inside `literals`. A call that would read or write outside the output returns false instead.
// The literals may lie in the output itself, as long as none lies before the place that it is copied to.
class SequenceCopier {
 public:
  struct Shared {
    Span spans[WARP_SIZE];
  };

  SP_DEVICE SequenceCopier(Shared& shared, const u8* literals, u8* out, u32 capacity, u32 written = 0)
      : shared_(shared), literals_(literals), out_(out), capacity_(capacity), written_(written) {}

  SP_DEVICE u32 written() const { return written_; }

  // Each of the first `count` lanes brings one sequence, of less than 64 MiB in all. One without a match has
  // literals, and a distance of 1.
  SP_DEVICE bool copy_sequences(const Sequence& sequence, u32 count) {
    const bool is_long = sequence.literal_nbytes + sequence.match_nbytes > LONG_SEQUENCE_NBYTES;
    u32 first = 0;
    for (u32 long_lanes = ballot(is_long && lane_id() < count);; long_lanes &= long_lanes - 1) {
      const u32 stop = min(trailing_zeros(long_lanes), count);
      if (first < stop && !copy_short_sequences(sequence, first, stop - first)) return false;
      if (!long_lanes) return true;
      if (!copy_literals(from_lane(sequence.literal_start, stop), from_lane(sequence.literal_nbytes, stop)))
        return false;
      if (!copy_match(from_lane(sequence.distance, stop), from_lane(sequence.match_nbytes, stop))) return false;
      first = stop + 1;
    }
  }

  // The same for `count` lanes from `first` on, at a cost that suits sequences of up to a few hundred bytes.
  SP_DEVICE bool copy_short_sequences(const Sequence& sequence, u32 first, u32 count) {
    const u32 index = lane_id() - first;
    const bool mine = index < count;
    const u32 nbytes = mine ? sequence.literal_nbytes + sequence.match_nbytes : 0;
    const u32 end = written_ + warp_scan<Sum>(nbytes);
    const u32 start = end - nbytes, match_start = start + sequence.literal_nbytes;
    if (any_lane(mine && (end > capacity_ || !reaches_output(sequence.distance, match_start)))) return false;

    if (mine) {
      // One wait for all far sources, instead of one in each row.
      if (match_start - sequence.distance < written_) prefetch(out_ + (match_start - sequence.distance));
      shared_.spans[index] = Span::of(sequence, start);
    }
    __syncwarp();
    copy_rows(mine ? start : ~0u, from_lane(end, WARP_SIZE - 1));
    return true;
  }

  // One run of literals, the same in every lane.
  SP_DEVICE bool copy_literals(u32 start, u32 nbytes) {
    if (nbytes > capacity_ - written_) return false;
    const u8* from = literals_ + start;
    if (u64(from) - u64(out_ + written_) < nbytes)
      append_overlapping(from, nbytes);
    else
      append(from, nbytes);
    return true;
  }

  // One match, the same in every lane.
  SP_DEVICE bool copy_match(u32 distance, u32 nbytes) {
    if (nbytes > capacity_ - written_ || !reaches_output(distance, written_)) return false;
    // A match that overlaps itself doubles the bytes that are ready to be repeated in each pass.
    const u32 source = written_ - distance, end = written_ + nbytes;
    while (written_ < end) append(out_ + source, min(written_ - source, end - written_));
    return true;
  }

 private:
  static constexpr u32 LONG_SEQUENCE_NBYTES = 256;
  static constexpr u32 MOVED_ROWS = 4;

  SP_DEVICE void append(const u8* from, u32 nbytes) {
    copy_bytes<WARP_SIZE>(out_ + written_, from, nbytes, lane_id());
    written_ += nbytes;
    __syncwarp();
  }

  SP_DEVICE void append_overlapping(const u8* from, u32 nbytes) {
    u8* to = out_ + written_;
    written_ += nbytes;
    if (to == from) return;
    for (u32 first = lane_id(); first - lane_id() < nbytes; first += MOVED_ROWS * WARP_SIZE) {
      u8 bytes[MOVED_ROWS];
#pragma unroll
      for (u32 row = 0; row < MOVED_ROWS; row++)
        bytes[row] = first + row * WARP_SIZE < nbytes ? from[first + row * WARP_SIZE] : 0;
      __syncwarp();
#pragma unroll
      for (u32 row = 0; row < MOVED_ROWS; row++)
        if (first + row * WARP_SIZE < nbytes) to[first + row * WARP_SIZE] = bytes[row];
    }
    __syncwarp();
  }

  // A row is 32 bytes of output, one from each lane, whatever sequences they belong to.
  SP_DEVICE void copy_rows(u32 own_span_start, u32 end) {
    const u32 lane = lane_id(), lanes_so_far = (2u << lane) - 1;
    u32 earlier_spans = 0;
    for (u32 row = written_; row < end; row += WARP_SIZE) {
      const u32 span_starts = warp_or(shift_left_or_zero(1, own_span_start - row));
      const Span span = shared_.spans[earlier_spans + __popc(span_starts & lanes_so_far) - 1];
      earlier_spans += __popc(span_starts);

      // Lanes past `end` go on with the last match, which reads only what is already written.
      const u32 position = row + lane;
      const bool is_literal = position < span.match_start;
      const bool from_this_row = !is_literal && span.distance <= lane;
      const u8* source = is_literal ? literals_ + (position + span.literal_shift) : out_ + (position - span.distance);
      u32 byte = from_this_row ? 0 : *source;
      if (any_lane(from_this_row)) byte = from_lane(byte, first_source(from_this_row ? lane - span.distance : lane));
      __syncwarp();  // a lane may overwrite the literal of another
      if (position < end) out_[position] = byte;
      __syncwarp();
    }
    written_ = end;
  }

  Shared& shared_;
  const u8* const literals_;
  u8* const out_;
  const u32 capacity_;
  u32 written_;
};

}  // namespace lz
}  // namespace shardpress
