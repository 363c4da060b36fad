// Decodes and executes the tokens of a block, with all 32 lanes reading the one stream at once.
//
// A reader that starts at a wrong bit soon falls into step with the true tokens. So in each round:
// 1. Every lane surveys a segment of the stream from a guess, and again from where the lane before it ended, until
//    they agree. The first lane is right, so each pass settles at least one more.
// 2. A scan gives each lane room for its literals and sequences, and it reads its segment into that.
// 3. The warp copies the sequences, 32 at a time.
#pragma once
#include "../lz/sequence.cuh"
#include "bit_window.cuh"
#include "tokens.cuh"

namespace shardpress {
namespace deflate {

// All lanes make one, with the same arguments, and call it in step.
class TokensDecoder {
  static constexpr u32 SEGMENT_BITS = 7 * 32;  // an odd number of words, so that lanes use different banks
  static constexpr u32 ROOM_WORDS = 576;
  static constexpr u32 ENOUGH_LANES = 28;  // settling the rest is not worth a pass
  static constexpr u32 NO_LIMIT = ~0u;

  // In one word. A segment's last literals are a sequence of their own, with no distance.
  struct PackedSequence {
    static_assert(SEGMENT_BITS <= 0xff, "a segment's literals are counted in a byte");
    u32 bits;

    SP_DEVICE static PackedSequence of(u32 literals, u32 length, u32 distance) {
      return {distance << 16 | length << 8 | literals};
    }
    SP_DEVICE u32 literal_nbytes() const { return u8(bits); }
    SP_DEVICE u32 distance() const { return bits >> 16; }
    SP_DEVICE u32 match_nbytes() const { return distance() ? u8(bits >> 8) + SHORTEST_MATCH_NBYTES : 0; }
  };
  static_assert(ROOM_WORDS >= SEGMENT_BITS, "one segment always fits");

 public:
  static constexpr u32 ROUND_BITS = WARP_SIZE * SEGMENT_BITS;
  using Window = BitWindow<SEGMENT_BITS + 4>;
  static_assert(Window::REACH_BITS >= ROUND_BITS + TokenReader::MAX_TOKEN_BITS, "");

  // Literals grow up from the start, and sequences down from the end.
  union Room {
    u8 literals[ROOM_WORDS * WORD_NBYTES];
    PackedSequence sequences[ROOM_WORDS];
  };

  SP_DEVICE TokensDecoder(const TokenReader& reader, Window& window, Room& room, const Input& in)
      : reader_(reader), window_(window), room_(room), in_(in) {}

  // Up to and including the end of the block, or else up to the first token at or after `limit`, which gives
  // Stop::none. `copier` takes its literals from the room, and may share the window's memory. Positions are in bits.
  template <class Copier>
  SP_DEVICE Stop execute(u32& position, Copier& copier, u32 limit = NO_LIMIT) {
    do {
      u32 passes = 0;
      const Round round = survey_round(position, limit, passes);
      const u32 through_own = warp_scan<Sum>(round.own.counts), before_own = through_own - round.own.counts;
      const bool fits = literals_in(through_own) + sequences_in(through_own) * WORD_NBYTES <= sizeof(Room);
      const u32 lanes = min(round.lanes, trailing_zeros(ballot(!fits)));
      if (lane_id() < lanes) unpack(round.own, before_own);
      __syncwarp();

      const Stop stop = advance(position, round, lanes);
      if (stop == Stop::invalid || !copy_out(sequences_in(from_lane(through_own, lanes - 1)), copier))
        return Stop::invalid;
      if (stop == Stop::end) return stop;
    } while (position < limit);
    return Stop::none;
  }

  // Goes as far, but only adds up the bytes that the tokens stand for, and the passes that it took. Distances are not
  // checked.
  SP_DEVICE Stop measure(u32& position, u32 limit, u32& nbytes, u32& passes) {
    Stop stop;
    do {
      const Round round = survey_round(position, limit, passes);
      nbytes += warp_sum(lane_id() < round.lanes ? literals_in(round.own.counts) + round.own.match_nbytes : 0);
      stop = advance(position, round, round.lanes);
    } while (stop == Stop::none && position < limit);
    return stop;
  }

 private:
  // Counts of literals and of sequences share a word, and so a scan.
  static constexpr u32 ONE_LITERAL = 1, ONE_SEQUENCE = 1 << 16;
  SP_DEVICE static u32 literals_in(u32 counts) { return counts % ONE_SEQUENCE; }
  SP_DEVICE static u32 sequences_in(u32 counts) { return counts / ONE_SEQUENCE; }

  // Of the tokens from `start` that begin before `limit`.
  struct Survey {
    u32 start;
    u32 end;
    u32 limit;
    u32 counts;
    u32 counts_at_match;
    u32 match_nbytes;
    Stop why;

    SP_DEVICE void take_literal(u32) { counts += ONE_LITERAL; }
    SP_DEVICE void take_match(u32 length, u32) {
      counts_at_match = counts += ONE_SEQUENCE;
      match_nbytes += length + SHORTEST_MATCH_NBYTES;
    }
    SP_DEVICE void stop(Stop reason) { why = reason, limit = 0; }
    SP_DEVICE bool stops() const { return why != Stop::none; }
  };

  struct Round {
    Survey own;
    u32 first;  // where it starts in the window
    u32 lanes;  // that have surveyed true tokens of this block, from the first on
  };

  struct Unpacker {
    u8* literal;
    PackedSequence* sequence;
    const u8* first_literal;  // of the next sequence

    SP_DEVICE void take_literal(u32 byte) { *literal++ = byte; }
    SP_DEVICE void take_match(u32 length, u32 distance) {
      *--sequence = PackedSequence::of(literal - first_literal, length, distance);
      first_literal = literal;
    }
    SP_DEVICE void stop(Stop) {}
  };

  SP_DEVICE Survey survey(u32 start, u32 limit) const {
    Survey found{start, start, limit};
    while (found.end < found.limit) reader_.read(window_, found.end, found);
    if (found.counts != found.counts_at_match) found.counts += ONE_SEQUENCE;
    return found;
  }

  SP_DEVICE Round survey_round(u32 position, u32 limit, u32& passes) const {
    const u32 first = window_.load(in_, position),
              nbits = limit == NO_LIMIT ? ROUND_BITS : min(limit - position, ROUND_BITS);
    const u32 useful_lanes = (nbits + SEGMENT_BITS - 1) / SEGMENT_BITS;
    const u32 own_limit = first + min((lane_id() + 1) * SEGMENT_BITS, nbits);
    Survey own{};
    for (u32 start = first + lane_id() * SEGMENT_BITS, is_stale = true;;) {
      if (is_stale) own = survey(start, own_limit);
      passes++;
      // After a stop, which may be a wrong guess's, the next lane keeps its own guess.
      start = from_lane(own.stops() ? 0 : own.end, lane_id() - 1);
      is_stale = lane_id() && start && start != own.start;
      const u32 agreeing = trailing_zeros(ballot(is_stale));
      const u32 wanted = min(trailing_zeros(ballot(own.stops())) + 1, useful_lanes);
      if (agreeing >= min(wanted, ENOUGH_LANES)) return {own, first, min(agreeing, wanted)};
    }
  }

  // Moves past the tokens of the first `lanes`.
  SP_DEVICE Stop advance(u32& position, const Round& round, u32 lanes) const {
    const Stop stop{from_lane(u32(round.own.why), lanes - 1)};
    position += from_lane(round.own.end, lanes - 1) - round.first;
    return position > 8 * in_.nbytes ? Stop::invalid : stop;
  }

  SP_DEVICE void unpack(const Survey& own, u32 earlier_counts) const {
    u8* const literals = room_.literals + literals_in(earlier_counts);
    Unpacker unpacker{literals, room_.sequences + (ROOM_WORDS - sequences_in(earlier_counts)), literals};
    for (u32 position = own.start; position < own.end;) reader_.read(window_, position, unpacker);
    if (unpacker.literal != unpacker.first_literal) unpacker.take_match(0, 0);
  }

  template <class Copier>
  SP_DEVICE bool copy_out(u32 count, Copier& copier) const {
    for (u32 first = 0, used_literals = 0; first < count; first += WARP_SIZE) {
      const u32 index = first + lane_id();
      const PackedSequence own = index < count ? room_.sequences[ROOM_WORDS - 1 - index] : PackedSequence{};
      const u32 literals_end = used_literals + warp_scan<Sum>(own.literal_nbytes());
      used_literals = from_lane(literals_end, WARP_SIZE - 1);
      const lz::Sequence sequence{literals_end - own.literal_nbytes(), own.literal_nbytes(), own.match_nbytes(),
                                  max(own.distance(), 1u)};
      if (any_lane(sequence.distance > WINDOW_NBYTES)) return false;
      if (!copier.copy_short_sequences(sequence, 0, min(count - first, WARP_SIZE))) return false;
    }
    return true;
  }

  const TokenReader& reader_;
  Window& window_;
  Room& room_;
  const Input in_;
};

}  // namespace deflate
}  // namespace shardpress
