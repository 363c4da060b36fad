// Writes a parsed block in whichever way is shortest: with codes of its own, with the fixed ones, or stored.
#pragma once
#include "../lz/parsed_block.cuh"
#include "../primitives/histogram.cuh"
#include "header_writer.cuh"

namespace shardpress {
namespace deflate {

// A match of any length, as matches that Deflate can hold. All but the first two are of the longest kind.
struct Pieces {
  u32 nbytes;

  SP_DEVICE u32 count() const { return (nbytes + LONGEST_MATCH_NBYTES - 1) / LONGEST_MATCH_NBYTES; }

  SP_DEVICE u32 nbytes_of(u32 piece) const {
    const u32 odd_nbytes = nbytes - (count() - 1) * LONGEST_MATCH_NBYTES;
    const u32 first_nbytes = max(odd_nbytes, SHORTEST_MATCH_NBYTES);
    return piece == 0 ? first_nbytes : LONGEST_MATCH_NBYTES - (piece == 1 ? first_nbytes - odd_nbytes : 0);
  }
};

// All lanes make one, with the same arguments, and call it in step.
class BlockWriter {
  static constexpr u32 GROUP_LITERALS = WORD_NBYTES;  // what a lane codes at once

 public:
  struct Shared {
    union {
      struct {
        u32 main[MAIN_SYMBOLS];
        u32 distance[DISTANCE_SYMBOLS];
      } counts;
      struct {
        Code main[MAIN_SYMBOLS];
        Code distance[DISTANCE_SYMBOLS];
      } codes;
    };
    CodeLengths lengths;
    union {
      huffman::LengthBuilder<MAIN_SYMBOLS, MAX_CODE_BITS>::Shared main_builder;
      huffman::LengthBuilder<DISTANCE_SYMBOLS, MAX_CODE_BITS>::Shared distance_builder;
      HeaderWriter::Shared header;
      u16 counters[WARP_SIZE];
    };
  };

  SP_DEVICE BlockWriter(Shared& shared, BitWriter& writer, const lz::ParsedBlock& block, bool is_last)
      : shared_(shared), writer_(writer), block_(block), counts_(block.counts()), is_last_(is_last) {}

  // `bytes` are what was parsed.
  SP_DEVICE void write(const u8* bytes, u32 nbytes) {
    const u32 extra_bits = count_symbols();
    choose_lengths<MAIN_SYMBOLS, MAX_CODE_BITS>(shared_.main_builder, shared_.counts.main, shared_.lengths.main);
    choose_lengths<DISTANCE_SYMBOLS, MAX_CODE_BITS>(shared_.distance_builder, shared_.counts.distance,
                                                    shared_.lengths.distance);
    const HeaderWriter header(shared_.header, shared_.lengths);
    const u32 dynamic_bits = header.bits() + count_code_bits([&](u32 symbol) { return shared_.lengths.main[symbol]; },
                                                             shared_.lengths.distance[lane_id()]);
    const u32 fixed_bits = count_code_bits(fixed_main_bits, FIXED_DISTANCE_BITS);
    if (min(dynamic_bits, fixed_bits) + extra_bits >= 8 * nbytes + STORED_SIZES_BITS)
      return write_stored(bytes, nbytes);

    const bool is_dynamic = dynamic_bits < fixed_bits;
    write_block_header(is_dynamic ? BlockType::dynamic : BlockType::fixed, is_last_);
    if (is_dynamic)
      header.write(writer_);
    else
      set_fixed(shared_.lengths);
    deal_codes(shared_.lengths.main, shared_.counters, shared_.codes.main);
    deal_codes(shared_.lengths.distance, shared_.counters, shared_.codes.distance);
    write_sequences();
    writer_.append(shared_.codes.main[END_OF_BLOCK].with_extra(0, 0));
  }

 private:
  // Returns the number of extra bits.
  SP_DEVICE u32 count_symbols() {
    shared_.counts.distance[lane_id()] = 0;
    warp_count_bytes(shared_.counts.main, block_.literals(), counts_.literals);
    if (lane_id() == 0) shared_.counts.main[END_OF_BLOCK] = 1;
    u32 extra_bits = 0;
    lz::StoredSequence next = load(lane_id());
    for (u32 index = lane_id(); index < counts_.sequences; index += WARP_SIZE) {
      const Pieces pieces{next.match_nbytes};
      const CodedNumber distance = CodedNumber::of_distance(next.offset);
      next = load(index + WARP_SIZE);  // early, to hide its latency
      atomicAdd(&shared_.counts.distance[distance.symbol], pieces.count());
#pragma unroll 1
      for (u32 piece = 0; piece < pieces.count(); piece++) {
        const CodedNumber length = CodedNumber::of_length(pieces.nbytes_of(piece));
        atomicAdd(&shared_.counts.main[length.symbol], 1u);
        extra_bits += length.extra_bits + distance.extra_bits;
      }
    }
    __syncwarp();
    return warp_sum(extra_bits);
  }

  template <class MainBits>
  SP_DEVICE u32 count_code_bits(MainBits main_bits, u32 own_distance_bits) const {
    u32 bits = shared_.counts.distance[lane_id()] * own_distance_bits;
    for (u32 symbol = lane_id(); symbol < MAIN_SYMBOLS; symbol += WARP_SIZE)
      bits += shared_.counts.main[symbol] * main_bits(symbol);
    return warp_sum(bits);
  }

  SP_DEVICE void write_block_header(BlockType type, bool is_last) {
    writer_.append({u32(type) << 1 | is_last, BLOCK_HEADER_BITS});
  }

  SP_DEVICE void write_stored(const u8* bytes, u32 nbytes) {
    for (u32 at = 0; at < nbytes; at += MAX_STORED_NBYTES) {
      const u32 size = min(nbytes - at, MAX_STORED_NBYTES);
      write_block_header(BlockType::stored, is_last_ && at + size == nbytes);
      writer_.pad_to_byte();
      writer_.append({~size << 16 | size, STORED_SIZES_BITS});
      writer_.append_bytes(bytes + at, size);
    }
  }

  // An empty one past the last.
  SP_DEVICE lz::StoredSequence load(u32 index) const {
    return index < counts_.sequences ? block_.sequence(index) : lz::StoredSequence{};
  }

  SP_DEVICE void write_sequences() {
    u32 used_literals = 0;
    lz::StoredSequence next = load(lane_id());
    for (u32 first = 0; first < counts_.sequences; first += WARP_SIZE) {
      const lz::StoredSequence sequence = next;
      next = load(first + WARP_SIZE + lane_id());
      const u32 literals_end = used_literals + warp_scan<Sum>(sequence.literal_nbytes);
      write_items(sequence, literals_end);
      used_literals = from_lane(literals_end, WARP_SIZE - 1);
    }
    for (u32 at = used_literals; at < counts_.literals; at += WARP_SIZE * GROUP_LITERALS)
      writer_.append_each(encode_literals(at + lane_id() * GROUP_LITERALS, counts_.literals));
  }

  // Each lane brings a sequence. An item is a group of its literals or a piece of its match, and the lanes
  // take the items in turn, whatever sequences they belong to.
  SP_DEVICE void write_items(lz::StoredSequence own, u32 own_literals_end) {
    const u32 own_items = count_groups(own.literal_nbytes) + Pieces{own.match_nbytes}.count();
    const u32 own_end = warp_scan<Sum>(own_items), own_first = own_end - own_items;
    const u32 items = from_lane(own_end, WARP_SIZE - 1), own_lengths = u32(own.match_nbytes) << 16 | own.literal_nbytes;
    for (u32 row = 0, earlier_owners = 0; row < items; row += WARP_SIZE) {
      const u32 firsts = warp_or(shift_left_or_zero(own_items > 0, own_first - row));
      const u32 owner = earlier_owners + __popc(firsts & low_bits(lane_id() + 1)) - 1;
      earlier_owners += __popc(firsts);

      const u32 item = row + lane_id() - from_lane(own_first, owner), lengths = from_lane(own_lengths, owner);
      const u32 literals_end = from_lane(own_literals_end, owner), distance = from_lane(own.offset, owner);
      const u32 literal_nbytes = u16(lengths), groups = count_groups(literal_nbytes);
      Bits bits{};
      if (item < groups)
        bits = encode_literals(literals_end - literal_nbytes + item * GROUP_LITERALS, literals_end);
      else if (row + lane_id() < items)
        bits = encode_match(Pieces{lengths >> 16}.nbytes_of(item - groups), distance);
      writer_.append_each(bits);
    }
  }

  SP_DEVICE static u32 count_groups(u32 literal_nbytes) {
    return (literal_nbytes + GROUP_LITERALS - 1) / GROUP_LITERALS;
  }

  // A group, or what there is of it before `end`.
  SP_DEVICE Bits encode_literals(u32 at, u32 end) const {
    if (at >= end) return {};
    const u32 word = load_words<1>(block_.literals() + at).at[0];
    const auto code_of = [&](u32 i) { return at + i < end ? shared_.codes.main[u8(word >> 8 * i)] : Code{}; };
    const auto encode_pair = [&](u32 first) {
      const Code second = code_of(first + 1);
      return code_of(first).with_extra(second.value, second.bits);
    };
    return encode_pair(0).then(encode_pair(2));
  }

  SP_DEVICE Bits encode_match(u32 nbytes, u32 distance) const {
    const Bits length = CodedNumber::of_length(nbytes).in(shared_.codes.main);
    return length.then(CodedNumber::of_distance(distance).in(shared_.codes.distance));
  }

  Shared& shared_;
  BitWriter& writer_;
  const lz::ParsedBlock block_;
  const lz::ParsedBlock::Counts counts_;
  const bool is_last_;
};

}  // namespace deflate
}  // namespace shardpress
