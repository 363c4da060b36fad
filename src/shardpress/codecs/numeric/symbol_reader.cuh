#pragma once
#include "cursors.cuh"
#include "symbols.cuh"

namespace shardpress::numeric {

// All lanes make every call together. A damaged stream gives arbitrary rows, and shows in `has_ended_well`.
class SymbolReader {
 public:
  struct alignas(VECTOR_NBYTES) Shared {
    u32 slots[FREQUENCY_SUM];  // from the top: 12 bits of slot less start, 12 of frequency, 8 of symbol
    u8 window[WINDOW_NBYTES];
  };

  // Takes the whole stream from `in`.
  SP_DEVICE bool open(Shared& shared, Reader& in) {
    shared_ = &shared;
    const u32 word_count = u32(in.take_number(WORD_NBYTES));
    u32 frequencies[SYMBOLS_PER_LANE];
    if (word_count > in.nbytes || !read_frequencies(in, frequencies) || !build_slots(frequencies)) return false;
    words_ = in.take(word_count * sizeof(u16));
    const u8* states = in.take(STATES_NBYTES);
    if (in.has_failed) return false;
    window_start_ = word_count * sizeof(u16);
    unread_in_window_ = 0;
    state_ = u32(load_integer<sizeof(u32)>(states + lane_id() * sizeof(u32)));
    return !any_lane(state_ < LEAST_STATE || state_ >> STATE_BITS);
  }

  SP_DEVICE Symbols read_row() {
    if (unread_in_window_ < MAX_ROW_NBYTES) slide_window();
    const u32 own_and_later_lanes = ~low_bits(lane_id());
    Symbols symbols{};
#pragma unroll
    for (u32 step = 0; step < ROW_STEPS; step++) {
      const u32 slot = shared_->slots[state_ % FREQUENCY_SUM];
      u32& word = symbols.at[step / WORD_NBYTES];
      word = __funnelshift_r(word, slot, 8);
      state_ = (slot >> 8 & 0xfff) * (state_ >> FREQUENCY_BITS) + (slot >> 20);
      const u32 takers = ballot(state_ < LEAST_STATE);
      const u32 own_word = unread_in_window_ - __popc(takers & own_and_later_lanes) * sizeof(u16);
      if (state_ < LEAST_STATE)
        state_ = __byte_perm(*reinterpret_cast<const u16*>(shared_->window + own_word), state_, 0x5410);
      unread_in_window_ -= __popc(takers) * sizeof(u16);
    }
    return symbols;
  }

  SP_DEVICE bool has_ended_well() const {
    return !any_lane(state_ != LEAST_STATE) && window_start_ + i32(unread_in_window_) == 0;
  }

 private:
  SP_DEVICE static bool read_frequencies(Reader& in, u32 (&frequencies)[SYMBOLS_PER_LANE]) {
    const u8* bitmap = in.take(BITMAP_NBYTES);
    if (in.has_failed) return false;
    const u32 present = bitmap[lane_id()];
    const Share shorts = share_of(__popc(present));
    const u8* next = in.take(shorts.total);
    if (in.has_failed) return false;
    next += shorts.start;
    u32 long_ones = 0;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      frequencies[i] = present >> i & 1 ? *next++ : 0;
      long_ones |= u32(!frequencies[i]) << i & present;
    }

    const Share longs = share_of(__popc(long_ones) * sizeof(u16));
    next = in.take(longs.total);
    if (in.has_failed) return false;
    next += longs.start;
    bool has_zero = false;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      if (!(long_ones >> i & 1)) continue;
      frequencies[i] = u32(load_integer<sizeof(u16)>(next));
      has_zero |= !frequencies[i];
      next += sizeof(u16);
    }
    return !any_lane(has_zero);
  }

  // Marks the first slot of each symbol, and then spreads each mark over the slots after it.
  SP_DEVICE bool build_slots(const u32 (&frequencies)[SYMBOLS_PER_LANE]) {
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) sum += frequencies[i];
    auto [start, total] = share_of(sum);
    if (total != FREQUENCY_SUM) return false;
    u32* slots = shared_->slots;
    for (u32 slot = lane_id(); slot < FREQUENCY_SUM; slot += WARP_SIZE) slots[slot] = 0;
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      if (frequencies[i]) slots[start] = start << 20 | frequencies[i] << 8 | (lane_id() * SYMBOLS_PER_LANE + i);
      start += frequencies[i];
    }
    __syncwarp();
    u32 mark = 0;
#pragma unroll 4
    for (u32 slot = lane_id(); slot < FREQUENCY_SUM; slot += WARP_SIZE) {
      const u32 own = slots[slot], marked = ballot(own) & low_bits(lane_id() + 1);
      const u32 carried = from_lane(mark, WARP_SIZE - 1), nearest = from_lane(own, highest_bit(marked | 1));
      mark = marked ? nearest : carried;
      slots[slot] = (slot - (mark >> 20)) << 20 | (mark & low_bits(20));
    }
    __syncwarp();
    return true;
  }

  // Loads stray by up to 18 bytes before the words and 4 after them, which is inside the stream.
  SP_DEVICE void slide_window() {
    window_start_ += i32(unread_in_window_) - i32(WINDOW_NBYTES);
    unread_in_window_ = WINDOW_NBYTES;
    if (window_start_ > 0)
      warp_prefetch(words_, window_start_, max(window_start_ - i32(WINDOW_NBYTES), 0), WINDOW_NBYTES);
    __syncwarp();
#pragma unroll
    for (u32 first = 0; first < WINDOW_NBYTES; first += WARP_SIZE * VECTOR_NBYTES) {
      const u32 at = first + lane_id() * VECTOR_NBYTES;
      const i32 from = window_start_ + i32(at);
      if (from > -i32(VECTOR_NBYTES))
        *reinterpret_cast<uint4*>(shared_->window + at) = vector_of(load_words<VECTOR_WORDS>(words_ + from), 0);
    }
    __syncwarp();
  }

  Shared* shared_;
  const u8* words_;
  i32 window_start_;  // in the words, and negative at their beginning
  u32 unread_in_window_;
  u32 state_;
};

}  // namespace shardpress::numeric
