// A warp's rANS states, and the words that refill them.
#pragma once
#include "symbols.cuh"

namespace shardpress::numeric {

// The states follow the words.
struct Strand {
  const u8* words;
  u32 word_nbytes;
};

// All lanes make every call together. A damaged strand gives arbitrary states, and shows in `has_ended_well`.
template <u32 NBYTES = WINDOW_NBYTES>
class StateReader {
 public:
  SP_DEVICE bool open(Window<NBYTES>& window, Strand strand) {
    window_ = window.bytes;
    unread_end_ = shared_address(window_);
    words_ = strand.words;
    window_start_ = strand.word_nbytes;
    state_ = u32(load_integer<sizeof(u32)>(words_ + strand.word_nbytes + lane_id() * sizeof(u32)));
    slide_window();
    return !any_lane(state_ < LEAST_STATE || state_ >> STATE_BITS);
  }

  // What the writer had put into this lane's state before its first symbol.
  SP_DEVICE u32 cargo() const { return state_ - LEAST_STATE; }

  SP_DEVICE bool has_ended_well(u32 cargo_bits = 0) const {
    return !any_lane(cargo() >> cargo_bits) && window_start_ + i32(unread_in_window()) == 0;
  }

 protected:
  // The refills that follow may take that many bytes.
  SP_DEVICE void make_ready(u32 nbytes) {
    if (unread_in_window() < nbytes) slide_window();
  }

  SP_DEVICE void refill() {
    const bool takes_word = state_ < LEAST_STATE;
    const u32 takers = ballot(takes_word);
    const u32 word = in_shared<u16>(unread_end_ - __popc(takers & ~low_bits(lane_id())) * u32(sizeof(u16)));
    state_ = takes_word ? state_ * 65536 + word : state_;
    unread_end_ -= __popc(takers) * sizeof(u16);
  }

  u32 state_;

 private:
  static constexpr u32 WINDOW_ROWS = NBYTES / (WARP_SIZE * VECTOR_NBYTES);

  SP_DEVICE u32 unread_in_window() const { return unread_end_ - shared_address(window_); }

  // In aligned vectors, which stray by up to 16 bytes before the words and 20 after them. That is inside the stream.
  SP_DEVICE void slide_window() {
    const i32 unread = window_start_ + i32(unread_in_window());
    const u32 skew = misalignment(words_, sizeof(u16));
    // Never 0, since lanes that take no word may load the one past the end.
    const u32 spare = VECTOR_NBYTES - misalignment(words_ + unread - skew, VECTOR_NBYTES);
    window_start_ = unread + i32(spare) - i32(NBYTES);
    unread_end_ = shared_address(window_) + (NBYTES - spare);

    // No branches, so that the loads wait as one. Where the window reaches before the words, it repeats their start.
    const i32 lowest = -i32(misalignment(words_ - skew, VECTOR_NBYTES));
    uint4 vectors[WINDOW_ROWS];
#pragma unroll
    for (u32 row = 0; row < WINDOW_ROWS; row++) {
      const i32 from = max(window_start_ + i32((row * WARP_SIZE + lane_id()) * VECTOR_NBYTES), lowest);
      vectors[row] = load_skewed_vector(words_ + from - skew, skew);
    }
    __syncwarp();
#pragma unroll
    for (u32 row = 0; row < WINDOW_ROWS; row++)
      reinterpret_cast<uint4*>(window_)[row * WARP_SIZE + lane_id()] = vectors[row];
    __syncwarp();
  }

  // The vector that starts `skew` bytes, under 4, past an aligned one.
  SP_DEVICE static uint4 load_skewed_vector(const u8* aligned, u32 skew) {
    const uint4 low = *reinterpret_cast<const uint4*>(aligned);
    const u32 next = skew ? *reinterpret_cast<const u32*>(aligned + VECTOR_NBYTES) : 0, bits = 8 * skew;
    return make_uint4(__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
                      __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, next, bits));
  }

  u8* window_;
  u32 unread_end_;  // a shared address in the window
  const u8* words_;
  i32 window_start_;  // in the words, and negative at their beginning
};

}  // namespace shardpress::numeric
