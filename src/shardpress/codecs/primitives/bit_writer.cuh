// Writes a stream of bits, lowest first, as Zstandard and Deflate both do.
#pragma once
#include "bytes.cuh"
#include "team.cuh"

namespace shardpress {

// Up to 64 bits. Those of `value` past `count` are 0.
struct Bits {
  u64 value;
  u32 count;

  SP_DEVICE Bits then(Bits next) const { return {value | next.value << count, count + next.count}; }
};

constexpr u32 MAX_THREAD_BITS = 96;

// All threads make one, with the same arguments, and call it in step. It touches nothing outside
// out[0, capacity): what does not fit is counted, and dropped.
template <class Team>
class BitWriter {
  static constexpr u32 WORDS = Team::THREADS * MAX_THREAD_BITS / 32 + 1;

 public:
  struct Shared {
    u32 words[WORDS];  // aligned like the output; all 0 past the pending bits
    u32 warp_bits[Team::WARPS];
  };

  SP_DEVICE BitWriter(Shared& shared, u8* out, u32 capacity)
      : shared_(shared), out_(out), capacity_(capacity), words_at_(-misalignment(out, WORD_NBYTES)) {
    pending_bits_ = 8 * -words_at_;
    for (u32 i = Team::thread(); i < WORDS; i += Team::THREADS) shared_.words[i] = 0;
    Team::sync();
  }

  // So far, counting a byte that is only begun.
  SP_DEVICE u32 nbytes() const { return words_at_ + (pending_bits_ + 7) / 8; }

  // Appends each thread's bits, in the order of the threads. A thread brings at most MAX_THREAD_BITS.
  SP_DEVICE void append_each(Bits first, Bits second = {}) {
    const Scanned places = team_scan<Sum, Team>(first.count + second.count, shared_.warp_bits);
    merge(pending_bits_ + places.before, first.value);
    merge(pending_bits_ + places.before + first.count, second.value);
    advance(places.total);
  }

  // The same for the lanes of the first warp alone.
  SP_DEVICE void append_lanes(Bits first, Bits second = {}) {
    append_each(Team::warp() ? Bits{} : first, Team::warp() ? Bits{} : second);
  }

  // Appends once the bits that every thread brings.
  SP_DEVICE void append(Bits bits) {
    if (Team::thread() == 0) merge(pending_bits_, bits.value);
    advance(bits.count);
  }

  SP_DEVICE void pad_to_byte() { advance(-pending_bits_ % 8); }

  // After a whole number of bytes, at least a word of them. The new ones must fit.
  SP_DEVICE void append_bytes(const u8* bytes, u32 count) {
    const u32 start = finish(), begun_nbytes = misalignment(out_ + (start + count), WORD_NBYTES);
    copy_bytes<Team::THREADS>(out_ + start, bytes, count, Team::thread());
    words_at_ = start + count - begun_nbytes;
    pending_bits_ = 8 * begun_nbytes;
    Team::sync();
    const u32 begun_word = warp_or(lane_id() < begun_nbytes ? u32(out_[words_at_ + lane_id()]) << 8 * lane_id() : 0);
    if (Team::thread() == 0) shared_.words[0] = begun_word;
    Team::sync();
  }

  // Writes out the rest and returns the size, which may be past the capacity. Any thread may then change the output.
  SP_DEVICE u32 finish() {
    if (Team::thread() == 0) store_bytes(words_at_, shared_.words[0], min(nbytes(), capacity_));
    Team::sync();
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
    Team::sync();
    if (!whole_words) return;
    for (u32 i = Team::thread(); i < whole_words; i += Team::THREADS) {
      store_word(words_at_ + i * WORD_NBYTES, shared_.words[i]);
      shared_.words[i] = 0;
    }
    if (Team::thread() == 0) {
      shared_.words[0] = shared_.words[whole_words];
      shared_.words[whole_words] = 0;
    }
    Team::sync();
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
