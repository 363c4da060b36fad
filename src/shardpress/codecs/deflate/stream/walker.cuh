// Goes through gzip members from any state, a stride at a time.
#pragma once
#include "../../lz/cells.cuh"
#include "../block_reader.cuh"
#include "../wrappers.cuh"

namespace shardpress {
namespace deflate {

// All that decoding from a bit on depends on, apart from the window. Mirrors streams/gzip.py.
struct alignas(8) State {
  // From FIRST_HEADER on, it is within the dynamic block that starts at that bit.
  enum Within : u32 { NOWHERE, FILE, MEMBER, STORED_BLOCK, FIXED_BLOCK, LAST_FIXED_BLOCK, FIRST_HEADER = 8 };

  u32 position;
  u32 within;

  SP_DEVICE bool operator==(const State& other) const { return position == other.position && within == other.within; }
  SP_DEVICE bool is_among_tokens() const { return within >= FIXED_BLOCK; }
};

constexpr u32 TRAILER_NBYTES = 8, LONGEST_HEADER_NBYTES = 128 << 10;

// All lanes make one with the same arguments, and call it in step.
//
// A Taker has take_tokens(decoder, position, limit), take_stored(section) and end_member(trailer_at).
class Walker {
  static_assert(TokenReader::MAX_TOKEN_BITS <= 8 * (TRAILER_NBYTES - 1), "a trailer leaves room for any token");

 public:
  using Blocks = BlockReader<lz::CellWriter>;

  SP_DEVICE Walker(Blocks::Shared& shared, const Input& in) : in_(in), blocks_(shared, in) {}

  // The bits that the header of the current block takes.
  SP_DEVICE u32 header_nbits() const { return header_nbits_; }

  // Passes a header, a stored block, or the tokens that start before `limit`. The last block of a member takes the
  // trailer along. If the bits are invalid, or the input ends, it returns false and leaves the state as it was.
  template <class Taker>
  SP_DEVICE bool stride(State& state, u32 limit, Taker& taker) {
    State next = state;
    bool is_valid;
    if (state.is_among_tokens())
      is_valid = pass_tokens(next, limit, taker);
    else if (state.within == State::STORED_BLOCK)
      is_valid = pass_stored(next, false, taker);
    else
      is_valid = state.within == State::MEMBER ? enter_block(next, taker) : enter_member(next);
    if (!is_valid || next.position > 8 * in_.nbytes) return false;
    state = next;
    return true;
  }

 private:
  // The header's length is bounded, or a name at a wrong guess could be all of the input.
  SP_DEVICE bool enter_member(State& state) const {
    u32 at = state.position / 8;
    const Input near{in_.bytes, min(in_.nbytes, at + LONGEST_HEADER_NBYTES)};
    if (skip_gzip_header(near, at) != Status::ok || at > near.nbytes) return false;
    state = {8 * at, State::MEMBER};
    return true;
  }

  // A stored block has a state of its own at its sizes, since a search cannot tell its header from the padding.
  template <class Taker>
  SP_DEVICE bool enter_block(State& state, Taker& taker) {
    const u32 start = state.position, header = in_.bits(start, BLOCK_HEADER_BITS);
    const bool is_last = header & 1;
    state.position += BLOCK_HEADER_BITS;
    switch (BlockType{header >> 1}) {
      case BlockType::stored:
        state = {round_up(state.position, 8), State::STORED_BLOCK};
        return !is_last || pass_stored(state, true, taker);
      case BlockType::fixed:
        state.within = is_last ? State::LAST_FIXED_BLOCK : State::FIXED_BLOCK;
        return true;
      case BlockType::dynamic:
        if (!load_codes(start)) return false;
        state = {start + header_nbits_, start};
        return true;
      default:
        return false;
    }
  }

  template <class Taker>
  SP_DEVICE bool pass_stored(State& state, bool is_last, Taker& taker) const {
    Section stored;
    return blocks_.find_stored(state.position, stored) && taker.take_stored(stored) && end_block(state, is_last, taker);
  }

  // A token near the end of the input may be cut, and zeros would complete it wrongly. So none is read there.
  template <class Taker>
  SP_DEVICE bool pass_tokens(State& state, u32 limit, Taker& taker) {
    limit = min(limit, 8 * (in_.nbytes - (TRAILER_NBYTES - 1)));
    if (state.position >= limit || !load_codes(state.within)) return false;
    const Stop stop = taker.take_tokens(blocks_.tokens(), state.position, limit);
    if (stop != Stop::end) return stop == Stop::none;
    const bool is_dynamic = state.within >= State::FIRST_HEADER;
    return end_block(state, is_dynamic ? in_.bits(state.within, 1) : state.within == State::LAST_FIXED_BLOCK, taker);
  }

  template <class Taker>
  SP_DEVICE bool end_block(State& state, bool is_last, Taker& taker) const {
    state.within = State::MEMBER;
    if (!is_last) return true;
    const u32 trailer_at = (state.position + 7) / 8;
    state = {8 * (trailer_at + TRAILER_NBYTES), State::FILE};
    taker.end_member(trailer_at);
    return true;
  }

  SP_DEVICE bool load_codes(u32 within) {
    if (within == loaded_) return true;
    u32 end = within + BLOCK_HEADER_BITS;
    const bool is_valid =
        blocks_.prepare_codes(within < State::FIRST_HEADER ? BlockType::fixed : BlockType::dynamic, end);
    loaded_ = is_valid ? within : u32(State::NOWHERE);
    header_nbits_ = end - within;
    return is_valid;
  }

  const Input in_;
  Blocks blocks_;
  u32 loaded_ = State::NOWHERE, header_nbits_ = 0;
};

}  // namespace deflate
}  // namespace shardpress
