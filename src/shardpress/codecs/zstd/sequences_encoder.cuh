// Writes a block's sequences section.
//
// A pass forwards turns distances into offset values and counts the codes. Tables are fitted to those. A pass
// backwards takes a sequence for each thread at a time: the three chains of states are followed, then each thread
// packs one sequence's bits.
#pragma once
#include "../lz/parsed_block.cuh"
#include "history.cuh"
#include "state_chains.cuh"

namespace shardpress {
namespace zstd {

// The codes of short lengths; each longer power of two has a code of its own.
struct ShortLengthCodes {
  static constexpr u32 LENGTHS = 128;
  u8 of[LENGTHS];  // by the length less the shortest one
};

__host__ __device__ constexpr ShortLengthCodes short_length_codes(const Alphabet& alphabet) {
  ShortLengthCodes codes{};
  for (u32 i = 0, code = 0; i < ShortLengthCodes::LENGTHS; i++)
    codes.of[i] = code += alphabet.bases[0] + i == alphabet.bases[code + 1];
  return codes;
}

__device__ constexpr ShortLengthCodes SHORT_LENGTH_CODES[] = {short_length_codes(ALPHABETS[LITERAL_LENGTH]),
                                                              short_length_codes(ALPHABETS[MATCH_LENGTH])};

struct CodedField {
  u32 code;
  Bits extra;
};

template <Field FIELD>
SP_DEVICE CodedField code_field(u32 value) {
  constexpr u32 LAST_CODE_BITS = 16;
  if (FIELD == OFFSET) return {highest_bit(value), {value & low_bits(highest_bit(value)), highest_bit(value)}};
  const Alphabet& alphabet = ALPHABETS[FIELD];
  value -= alphabet.bases[0];
  const u32 code = value < ShortLengthCodes::LENGTHS ? SHORT_LENGTH_CODES[FIELD == MATCH_LENGTH].of[value]
                                                     : alphabet.codes - 1 - LAST_CODE_BITS + highest_bit(value);
  return {code, {value & low_bits(alphabet.extra_bits[code]), alphabet.extra_bits[code]}};
}

struct CodedSequence {
  CodedField fields[FIELDS];

  SP_DEVICE explicit CodedSequence(lz::StoredSequence sequence)
      : fields{code_field<LITERAL_LENGTH>(sequence.literal_nbytes), code_field<OFFSET>(sequence.offset),
               code_field<MATCH_LENGTH>(sequence.match_nbytes)} {}
};

// All threads make one, with the same arguments, and call it in step.
template <class Team>
class SequencesEncoder {
  using Chains = StateChains<Team>;
  static constexpr u32 FITTING_WARPS = Team::WARPS < FIELDS ? Team::WARPS : FIELDS;

 public:
  struct Shared {
    Transitions transitions;
    u16 next_states[ALL_STATES];
    typename BitWriter<Team>::Shared writer;
    union {
      struct {
        u32 counts[FIELDS][TABLE_SYMBOLS];
        u32 distances_of_warps[RECENT_DISTANCES][Team::WARPS];
        Distribution distributions[FIELDS];
        TableMode modes[FIELDS];
        DealingShared dealing[FITTING_WARPS];
      } fitting;
      Chains chains;
    };
  };

  SP_DEVICE SequencesEncoder(Shared& shared, const lz::ParsedBlock& block, u32 count)
      : shared_(shared), block_(block), count_(count) {}

  // Returns the size, which may be past the capacity; only the first 4 bytes are written regardless of it.
  SP_DEVICE u32 write(u8* out, u32 capacity, History history) {
    const u32 count_nbytes = count_ < TWO_BYTE_COUNT ? 1 : count_ < THREE_BYTE_COUNT_BIAS ? 2 : 3;
    const u32 count_field = count_nbytes == 1   ? count_
                            : count_nbytes == 2 ? (TWO_BYTE_COUNT + count_ / 256) | count_ % 256 << 8
                                                : THREE_BYTE_COUNT | (count_ - THREE_BYTE_COUNT_BIAS) << 8;
    store_integer(out, count_field, count_nbytes, Team::thread());
    if (!count_) return count_nbytes;

    count_codes(history);
    build_tables();
    const u32 header_nbytes = count_nbytes + 1;
    BitWriter<Team> writer(shared_.writer, out + header_nbytes, max(capacity, header_nbytes) - header_nbytes);
    store_integer(out + count_nbytes, describe_tables(writer), 1, Team::thread());
    write_stream(writer);
    return header_nbytes + writer.finish();
  }

 private:
  // Threads past the ends get some valid sequence.
  SP_DEVICE lz::StoredSequence load(u32 index) const { return block_.sequence(min(index, count_ - 1)); }

  SP_DEVICE void count_codes(History& history) {
    for (u32 i = Team::thread(); i < FIELDS * TABLE_SYMBOLS; i += Team::THREADS)
      shared_.fitting.counts[i / TABLE_SYMBOLS][i % TABLE_SYMBOLS] = 0;
    Team::sync();
    lz::StoredSequence next = load(Team::thread());
    for (u32 first = 0; first < count_; first += Team::THREADS) {
      const u32 index = first + Team::thread();
      lz::StoredSequence sequence = next;
      next = load(index + Team::THREADS);  // early, to hide its latency
      sequence.offset = offset_value_of<Team>(sequence.offset, sequence.literal_nbytes != 0, count_ - first, history,
                                              shared_.fitting.distances_of_warps);
      if (index >= count_) continue;
      block_.sequence(index) = sequence;
      const CodedSequence coded(sequence);
#pragma unroll
      for (u32 field = 0; field < FIELDS; field++)
        atomicAdd(&shared_.fitting.counts[field][coded.fields[field].code], 1u);
    }
    Team::sync();
  }

  // A warp takes a field at a time.
  SP_DEVICE void build_tables() {
#pragma unroll 1
    for (u32 field = Team::agreed_warp(); field < FIELDS; field += Team::WARPS) {
      const TableMode mode = choose_distribution(field);
      if (lane_id() == 0) shared_.fitting.modes[field] = mode;
      build_encoding_table(shared_.fitting.distributions[field], shared_.fitting.dealing[field % FITTING_WARPS],
                           shared_.transitions[field], shared_.next_states + first_state(field));
    }
    Team::sync();
  }

  SP_DEVICE TableMode choose_distribution(u32 field) {
    const Alphabet& alphabet = ALPHABETS[field];
    Distribution& distribution = shared_.fitting.distributions[field];
    const OwnCounts counts = OwnCounts::from(shared_.fitting.counts[field]);
    if (counts.warp_used_symbols() == 1) {
      distribution.set_one_symbol(counts.warp_last_symbol());
      return TableMode::one_symbol;
    }

    fit_distribution(counts, count_, alphabet.max_log, distribution);
    __syncwarp();
    const u32 fitted_bits = estimate_bits(counts, distribution.shares, distribution.log);
    const u32 predefined_bits = estimate_bits(counts, alphabet.predefined_shares, alphabet.predefined_log);
    if (Description(distribution).warp_bits() + fitted_bits < predefined_bits) return TableMode::described;
    __syncwarp();
    distribution.set_predefined(alphabet);
    return TableMode::predefined;
  }

  // Returns the byte of their modes.
  SP_DEVICE u32 describe_tables(BitWriter<Team>& writer) const {
    u32 modes = 0;
#pragma unroll 1
    for (u32 field = 0; field < FIELDS; field++) {
      const TableMode mode = shared_.fitting.modes[field];
      if (mode == TableMode::described) Description(shared_.fitting.distributions[field]).write(writer);
      if (mode == TableMode::one_symbol)
        writer.append({OwnCounts::from(shared_.fitting.counts[field]).warp_last_symbol(), 8});
      modes |= u32(mode) << mode_shift(field);
    }
    Team::sync();
    return modes;
  }

  // From the last sequence to the first.
  SP_DEVICE void write_stream(BitWriter<Team>& writer) {
    lz::StoredSequence next = load(count_ - 1 - Team::thread());
    for (u32 done = 0; done < count_; done += Team::THREADS) {
      const u32 turn = done + Team::thread();
      const CodedSequence coded(next);
      next = load(count_ - 1 - turn - Team::THREADS);  // early, to hide its latency
      Transition steps[FIELDS];
#pragma unroll
      for (u32 field = 0; field < FIELDS; field++) steps[field] = shared_.transitions[field][coded.fields[field].code];
      const auto own_in = [&](u32 batch) {
        return batch ? CodedSequence(load(count_ - 1 - turn - batch * Team::THREADS)) : coded;
      };
      if (done % Chains::STEPS == 0)
        shared_.chains.follow(own_in, min(count_ - done, Chains::STEPS), done == 0, shared_.transitions);

      const u32 batch = done % Chains::STEPS / Team::THREADS;
      const auto shed = [&](u32 field) { return steps[field].shed(shared_.chains.own_state_before(field, batch)); };
      Bits first{}, second{};
      if (turn < count_) {
        if (turn) first = shed(OFFSET).then(shed(MATCH_LENGTH)).then(shed(LITERAL_LENGTH));
        first = first.then(coded.fields[LITERAL_LENGTH].extra);
        second = coded.fields[MATCH_LENGTH].extra.then(coded.fields[OFFSET].extra);
      }
      writer.append_each(first, second);
    }
    const auto final_of = [&](u32 field) { return final_state(shared_.chains.state_after(field)); };
    close_stream(writer, final_of(MATCH_LENGTH).then(final_of(OFFSET)).then(final_of(LITERAL_LENGTH)));
  }

  Shared& shared_;
  const lz::ParsedBlock block_;
  const u32 count_;
};

}  // namespace zstd
}  // namespace shardpress
