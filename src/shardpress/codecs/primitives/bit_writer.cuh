// Writes a stream of bits, lowest first, as Zstandard and Deflate both do.
#pragma once
#include "bytes.cuh"
#include "warp.cuh"

namespace shardpress {

// Up to 64 bits. Those of `value` past `count` are 0.
struct Bits {
  u64 value;
  u32 count;

  SP_DEVICE Bits then(Bits next) const { return {value | next.value << count, count + next.count}; }
};

// All lanes make one, with the same arguments, and call it in step. It touches nothing outside
// out[0, capacity): what does not fit is counted, and dropped.
class BitWriter {
 public:
  static constexpr u32 MAX_LANE_BITS = 96;

  struct Shared {
    u32 words[WARP_SIZE * MAX_LANE_BITS / 32 + 1];  // aligned like the output; all 0 past the pending bits
  };

  SP_DEVICE BitWriter(Shared& shared, u8* out, u32 capacity)
      : shared_(shared), out_(out), capacity_(capacity), words_at_(-misalignment(out, WORD_NBYTES)) {
    pending_bits_ = 8 * -words_at_;
    for (u32 i = lane_id(); i < sizeof(Shared) / WORD_NBYTES; i += WARP_SIZE) shared_.words[i] = 0;
    __syncwarp();
  }

  // So far, counting a byte that is only begun.
  SP_DEVICE u32 nbytes() const { return words_at_ + (pending_bits_ + 7) / 8; }

  // Appends each lane's bits, in the order of the lanes. A lane brings at most MAX_LANE_BITS.
  SP_DEVICE void append_each(Bits first, Bits second = {}) {
    const u32 count = first.count + second.count, through_lane = warp_scan<Sum>(count);
    const u32 at = pending_bits_ + through_lane - count;
    merge(at, first.value);
    merge(at + first.count, second.value);
    advance(from_lane(through_lane, WARP_SIZE - 1));
  }

  // Appends once the bits that every lane brings.
  SP_DEVICE void append(Bits bits) {
    if (lane_id() == 0) merge(pending_bits_, bits.value);
    advance(bits.count);
  }

  SP_DEVICE void pad_to_byte() { advance(-pending_bits_ % 8); }

  // After a whole number of bytes, at least a word of them. The new ones must fit.
  SP_DEVICE void append_bytes(const u8* bytes, u32 count) {
    const u32 start = finish(), begun_nbytes = misalignment(out_ + (start + count), WORD_NBYTES);
    copy_bytes<WARP_SIZE>(out_ + start, bytes, count, lane_id());
    words_at_ = start + count - begun_nbytes;
    pending_bits_ = 8 * begun_nbytes;
    __syncwarp();
    const u32 begun_word = warp_or(lane_id() < begun_nbytes ? u32(out_[words_at_ + lane_id()]) << 8 * lane_id() : 0);
    if (lane_id() == 0) shared_.words[0] = begun_word;
    __syncwarp();
  }

  // Writes out the rest and returns the size, which may be past the capacity. Any lane may then change the output.
  SP_DEVICE u32 finish() {
    if (lane_id() == 0) store_bytes(words_at_, shared_.words[0], min(nbytes(), capacity_));
    __syncwarp();
    return nbytes();
  }

 private:
  SP_DEVICE void merge(u32 at, u64 value) {
    const u32 low = u32(value), high = u32(value >> 32);
    const u32 parts[] = {low << at % 32, __funnelshift_l(low, high, at), __funnelshift_l(high, 0, at)};
#pragma unroll
    for (u32 i = 0; i < 3; i++)
      if (parts[i]) atomicOr(&shared_.words[at / 32 + i], parts[i]);
  }

  SP_DEVICE void advance(u32 count) {
    pending_bits_ += count;
    const u32 whole_words = pending_bits_ / 32;
    __syncwarp();
    if (!whole_words) return;
    for (u32 i = lane_id(); i < whole_words; i += WARP_SIZE) {
      store_word(words_at_ + i * WORD_NBYTES, shared_.words[i]);
      shared_.words[i] = 0;
    }
    if (lane_id() == 0) {
      shared_.words[0] = shared_.words[whole_words];
      shared_.words[whole_words] = 0;
    }
    __syncwarp();
    words_at_ += whole_words * WORD_NBYTES;
    pending_bits_ %= 32;
  }

  SP_DEVICE void store_word(u32 at, u32 word) const {
    if (at < capacity_ && at + WORD_NBYTES <= capacity_)
      *reinterpret_cast<u32*>(out_ + at) = word;
    else
      store_bytes(at, word, capacity_);
  }

  SP_DEVICE void store_bytes(u32 at, u32 word, u32 end) const {
#pragma unroll 1
    for (u32 i = 0; i < WORD_NBYTES; i++)
      if (at + i < end) out_[at + i] = word >> 8 * i;
  }

  Shared& shared_;
  u8* const out_;
  const u32 capacity_;
  u32 words_at_;  // wraps around while the first word begins before the output
  u32 pending_bits_;
};

}  // namespace shardpress
