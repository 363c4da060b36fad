// Decodes and executes a block's sequences, 32 at a time.
//
// Only the chain of states is serial. One lane follows it, skipping each sequence's extra bits and noting where
// they are. Each lane then reads one sequence's bits, and the warp resolves the distances and copies.
#pragma once
#include "../lz/sequence_copier.cuh"
#include "../primitives/shared_address.cuh"
#include "fse_decoder.cuh"
#include "headers.cuh"
#include "history.cuh"

namespace shardpress {
namespace zstd {

// All lanes make one for each frame, with the same arguments, and call it in step.
class SequencesDecoder {
  static constexpr u32 MAX_SEQUENCE_BITS = 31 + 16 + 16 + 3 * MAX_TABLE_LOG;
  using Window = StreamWindow<3 * WARP_SIZE>;
  static_assert(Window::REACH_BITS >= WARP_SIZE * MAX_SEQUENCE_BITS + 3 * MAX_TABLE_LOG, "");

  struct alignas(VECTOR_NBYTES) Step {
    StateEntry entries[FIELDS];
    u32 position;  // of the extra bits
  };

 public:
  // Needed only during a call. The distributions are kept instead of their tables.
  struct Shared {
    StateEntry tables[ALL_STATES];
    union {
      DealingShared dealing;
      struct {
        Window window;
        union {
          Step steps[WARP_SIZE];
          lz::SequenceCopier::Shared copier;
        };
      } batch;
    };
  };

  // Any distance from `too_far` on comes out as that.
  SP_DEVICE SequencesDecoder(Shared& shared, Distribution (&distributions)[FIELDS], const Input& in,
                             History history = {}, u32 too_far = TOO_FAR)
      : shared_(shared), distributions_(distributions), in_(in), history_(history), too_far_(too_far) {}

  SP_DEVICE const History& history() const { return history_; }

  // For a decoder that starts in the middle of a frame: reads a table from the block whose modes are at `modes_at`.
  // The caller recalls every table that the next block repeats.
  SP_DEVICE bool recall_table(u32 field, u32 modes_at) {
    has_tables_ = true;
    Section section{modes_at + 1, in_.nbytes};
#pragma unroll 1
    for (u32 passed = 0; passed <= field; passed++)
      if (!read_table(mode_of(in_.byte(modes_at), passed), ALPHABETS[passed], section, distributions_[field]))
        return false;
    return true;
  }

  // `section` is the rest of the block, and `copier` has `literal_nbytes` literals, all of which it gets to copy.
  template <class Copier>
  SP_DEVICE bool execute(Section section, u32 literal_nbytes, Copier& copier) {
    const u32 count = read_sequence_count(in_, section);
    u32 used_literals = 0;
    if (count ? !read_tables(section) : section.at != section.end) return false;
    if (count && !execute_stream(BackwardStream::of(in_, section), count, literal_nbytes, used_literals, copier))
      return false;
    return copier.copy_literals(used_literals, literal_nbytes - used_literals);
  }

 private:
  SP_DEVICE bool read_tables(Section& section) {
    const u32 modes = in_.byte(section.at++);
    if (modes & 3) return false;
#pragma unroll 1
    for (u32 field = 0; field < FIELDS; field++) {
      const Alphabet& alphabet = ALPHABETS[field];
      Distribution& distribution = distributions_[field];
      if (!read_table(mode_of(modes, field), alphabet, section, distribution)) return false;
      build_decoding_table(distribution, alphabet.extra_bits, shared_.dealing, shared_.tables + first_state(field));
    }
    return has_tables_ = true;
  }

  SP_DEVICE bool read_table(TableMode mode, const Alphabet& alphabet, Section& section, Distribution& out) const {
    switch (mode) {
      case TableMode::predefined:
        out.set_predefined(alphabet);
        return true;
      case TableMode::one_symbol:
        out.set_one_symbol(in_.byte(section.at));
        return in_.byte(section.at++) < alphabet.codes;
      case TableMode::described:
        return read_distribution(in_, section, alphabet.codes, alphabet.max_log, out);
      default:
        return has_tables_;
    }
  }

  template <class Copier>
  SP_DEVICE bool execute_stream(BackwardStream stream, u32 count, u32 literal_nbytes, u32& used_literals,
                                Copier& copier) {
    Step current{};  // in lane 0
    for (u32 first = 0; first < count; first += WARP_SIZE) {
      if (stream.is_overrun()) return false;
      const u32 batch = min(count - first, WARP_SIZE);
      const u32 window_top = shared_.batch.window.load<WARP_SIZE>(in_, stream.position, lane_id());
      __syncwarp();
      current.position = window_top;
      if (lane_id() == 0) {
        if (first == 0) read_first_states(current);
        follow_states(current, batch);
      }
      __syncwarp();

      Step step = shared_.batch.steps[min(lane_id(), batch - 1)];
      lz::Sequence sequence = read_sequence(step, batch);
      // No new states follow the last sequence.
      const bool is_last = first + batch == count;
      stream.position -= window_top - from_lane(is_last ? step.position : current.position, is_last ? batch - 1 : 0);

      const u32 literals_end = used_literals + warp_scan<Sum>(sequence.literal_nbytes);
      sequence.literal_start = literals_end - sequence.literal_nbytes;
      used_literals = from_lane(literals_end, batch - 1);
      __syncwarp();
      if (used_literals > literal_nbytes || !copier.copy_sequences(sequence, batch)) return false;
    }
    return stream.is_used_up();
  }

  SP_DEVICE void read_first_states(Step& current) const {
#pragma unroll
    for (u32 field = 0; field < FIELDS; field++) {
      const u32 state = shared_.batch.window.read(current.position, distributions_[field].log);
      current.entries[field] = shared_.tables[first_state(field) + state];
    }
  }

  SP_DEVICE void follow_states(Step& current, u32 count) {
    u32 tables[FIELDS];  // their addresses, less the size that next_state adds
#pragma unroll
    for (u32 field = 0; field < FIELDS; field++)
      tables[field] = opaque(shared_address(shared_.tables + first_state(field)) -
                             (u32(sizeof(StateEntry)) << distributions_[field].log));
    const auto advance = [&](u32 field, u32& upcoming) {
      const u32 state = current.entries[field].next_state(upcoming);
      current.entries[field] = in_shared<StateEntry>(tables[field] + state * u32(sizeof(StateEntry)));
    };

#pragma unroll 4
    for (u32 i = 0; i < count; i++) {
      shared_.batch.steps[i] = current;
      const StateEntry sum{current.entries[0].bits + current.entries[1].bits + current.entries[2].bits};
      u32 upcoming = shared_.batch.window.peek(sum.past_extra_bits(current.position));
      current.position = sum.past_all_bits(current.position);
      advance(LITERAL_LENGTH, upcoming);
      advance(MATCH_LENGTH, upcoming);
      advance(OFFSET, upcoming);
    }
  }

  SP_DEVICE lz::Sequence read_sequence(Step& step, u32 count) {
    const auto read = [&](u32 field) {
      const StateEntry entry = step.entries[field];
      const u32 base = field == OFFSET ? 1u << entry.symbol() : ALPHABETS[field].bases[entry.symbol()];
      return base + shared_.batch.window.read(step.position, entry.extra_bits());
    };
    const u32 offset_value = min(read(OFFSET), too_far_ + RECENT_DISTANCES);
    const u32 match_nbytes = read(MATCH_LENGTH);
    const u32 literal_nbytes = read(LITERAL_LENGTH);
    return {0, literal_nbytes, match_nbytes, distance_of(offset_value, literal_nbytes != 0, count, history_)};
  }

  Shared& shared_;
  Distribution (&distributions_)[FIELDS];
  const Input in_;
  History history_;
  const u32 too_far_;
  bool has_tables_ = false;
};

}  // namespace zstd
}  // namespace shardpress
