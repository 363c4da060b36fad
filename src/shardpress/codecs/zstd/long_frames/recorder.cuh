// Stands in for a SequenceCopier, and notes a block's sequences for a TileCopier.
#pragma once
#include "../../lz/tile_copier.cuh"
#include "../format.cuh"

namespace shardpress {
namespace zstd {

// All lanes make one, with the same arguments, and call it in step. There is room for two more than all sequences.
class SequenceRecorder {
  static constexpr u32 STRIPE_NBYTES = lz::TileCopier::STRIPE_NBYTES;

 public:
  SP_DEVICE SequenceRecorder(lz::RecordedSequence* sequences, u16* first_sequences)
      : sequences_(sequences), first_sequences_(first_sequences) {}

  SP_DEVICE u32 written() const { return written_; }

  // A distance of 0 is refused here, since its decrement would be taken for a symbol.
  SP_DEVICE bool copy_sequences(const lz::Sequence& sequence, u32 count) {
    const bool mine = lane_id() < count;
    const u32 nbytes = mine ? sequence.literal_nbytes + sequence.match_nbytes : 0;
    const u32 end = written_ + warp_scan<Sum>(nbytes), start = end - nbytes, index = count_ + lane_id();
    if (any_lane(end > MAX_BLOCK_NBYTES || (mine && !sequence.distance))) return false;
    if (mine) sequences_[index] = {start, sequence.literal_start, sequence.distance};
#pragma unroll 1
    for (u32 stripe = first_stripe_from(start); stripe * STRIPE_NBYTES < end; stripe++)
      first_sequences_[stripe] = index;
    written_ = from_lane(end, WARP_SIZE - 1);
    count_ += count;
    return true;
  }

  // The last call.
  SP_DEVICE bool copy_literals(u32 start, u32 nbytes) {
    const u32 end = written_ + nbytes;
    if (end > MAX_BLOCK_NBYTES) return false;
    if (lane_id() < 2) sequences_[count_ + lane_id()] = {written_ + lane_id() * nbytes, start + lane_id() * nbytes, 1};
    for (u32 stripe = first_stripe_from(written_) + lane_id(); stripe * STRIPE_NBYTES < end; stripe += WARP_SIZE)
      first_sequences_[stripe] = count_;
    written_ = end;
    return true;
  }

 private:
  SP_DEVICE static u32 first_stripe_from(u32 position) { return (position + STRIPE_NBYTES - 1) / STRIPE_NBYTES; }

  lz::RecordedSequence* const sequences_;
  u16* const first_sequences_;
  u32 written_ = 0, count_ = 0;
};

}  // namespace zstd
}  // namespace shardpress
