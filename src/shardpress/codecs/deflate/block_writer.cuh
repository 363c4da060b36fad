// Writes a parsed block in whichever way is shortest: with codes of its own, with the fixed ones, or stored.
#pragma once
#include "../primitives/histogram.cuh"
#include "header_writer.cuh"
#include "items.cuh"

namespace shardpress {
namespace deflate {

// All threads make one, with the same arguments, and call it in step.
template <class Team>
class BlockWriter {
  using MainBuilder = huffman::LengthBuilder<Team, MAIN_SYMBOLS, MAX_CODE_BITS>;
  using DistanceBuilder = huffman::LengthBuilder<Team, DISTANCE_SYMBOLS, MAX_CODE_BITS>;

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
      typename MainBuilder::Shared main_builder;
      typename DistanceBuilder::Shared distance_builder;
      typename HeaderWriter<Team>::Shared header;
      u16 counters[WARP_SIZE];
      typename ItemOwners<Team>::Shared owners;
    };
    u32 warp_sums[2][Team::WARPS];
  };

  SP_DEVICE BlockWriter(Shared& shared, BitWriter<Team>& writer, const lz::ParsedBlock& block, bool is_last)
      : shared_(shared), writer_(writer), block_(block), counts_(block.counts()), is_last_(is_last) {}

  // `bytes` are what was parsed.
  SP_DEVICE void write(const u8* bytes, u32 nbytes) {
    const u32 extra_bits = count_symbols();
    choose_lengths<MainBuilder>(shared_.main_builder, shared_.counts.main, shared_.lengths.main);
    choose_lengths<DistanceBuilder>(shared_.distance_builder, shared_.counts.distance, shared_.lengths.distance);
    const HeaderWriter<Team> header(shared_.header, shared_.lengths);
    const u32 dynamic_bits = header.bits() + count_code_bits([&](u32 symbol) { return shared_.lengths.main[symbol]; },
                                                             shared_.lengths.distance[lane_id()]);
    const u32 fixed_bits = count_code_bits(fixed_main_bits, FIXED_DISTANCE_BITS);
    if (min(dynamic_bits, fixed_bits) + extra_bits >= 8 * nbytes + STORED_SIZES_BITS)
      return write_stored(bytes, nbytes);

    const bool is_dynamic = dynamic_bits < fixed_bits;
    write_block_header(is_dynamic ? BlockType::dynamic : BlockType::fixed, is_last_);
    if (is_dynamic) header.write(writer_);
    in_first_warp<Team>([&] {
      if (!is_dynamic) set_fixed(shared_.lengths);
      deal_codes(shared_.lengths.main, shared_.counters, shared_.codes.main);
      deal_codes(shared_.lengths.distance, shared_.counters, shared_.codes.distance);
    });
    write_sequences();
    writer_.append(shared_.codes.main[END_OF_BLOCK].with_extra(0, 0));
  }

 private:
  // Returns the number of extra bits.
  SP_DEVICE u32 count_symbols() {
    if (Team::thread() < DISTANCE_SYMBOLS) shared_.counts.distance[Team::thread()] = 0;
    count_bytes<Team>(shared_.counts.main, block_.literals(), counts_.literals);
    if (Team::thread() == 0) shared_.counts.main[END_OF_BLOCK] = 1;
    u32 extra_bits = 0;
    lz::StoredSequence next = load(Team::thread());
    for (u32 index = Team::thread(); index < counts_.sequences; index += Team::THREADS) {
      const Pieces pieces{u32(next.match_nbytes)};
      const CodedNumber distance = CodedNumber::of_distance(next.offset);
      next = load(index + Team::THREADS);  // early, to hide its latency
      atomicAdd(&shared_.counts.distance[distance.symbol], pieces.count());
#pragma unroll 1
      for (u32 piece = 0; piece < pieces.count(); piece++) {
        const CodedNumber length = CodedNumber::of_length(pieces.nbytes_of(piece));
        atomicAdd(&shared_.counts.main[length.symbol], 1u);
        extra_bits += length.extra_bits + distance.extra_bits;
      }
    }
    return team_scan<Sum, Team>(extra_bits, shared_.warp_sums[0]).total;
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
    lz::StoredSequence next = load(Team::thread());
    for (u32 first = 0; first < counts_.sequences; first += Team::THREADS) {
      PlacedSequence own{u32(next.match_nbytes) << 16 | u32(next.literal_nbytes), u32(next.offset)};
      next = load(first + Team::THREADS + Team::thread());
      const Scanned literals = team_scan<Sum, Team>(own.literal_nbytes(), shared_.warp_sums[0]);
      const Scanned items = team_scan<Sum, Team>(own.items(), shared_.warp_sums[1]);
      own.first_literal = used_literals + literals.before;
      own.first_item = items.before;
      write_items(own, items.total);
      used_literals += literals.total;
    }
    for (u32 at = used_literals; at < counts_.literals; at += Team::THREADS * GROUP_LITERALS)
      writer_.append_each(encode_literals(at + Team::thread() * GROUP_LITERALS, counts_.literals));
  }

  SP_DEVICE void write_items(const PlacedSequence& own, u32 items) {
    ItemOwners<Team> owners(shared_.owners, own);
    for (u32 first = 0; first < items; first += Team::THREADS) {
      const PlacedSequence owner = owners.of_row(first);
      const u32 item = first + Team::thread() - owner.first_item, groups = count_groups(owner.literal_nbytes());
      Bits bits{};
      if (item < groups)
        bits =
            encode_literals(owner.first_literal + item * GROUP_LITERALS, owner.first_literal + owner.literal_nbytes());
      else if (first + Team::thread() < items)
        bits = encode_match(owner.pieces().nbytes_of(item - groups), owner.distance);
      writer_.append_each(bits);
    }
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
  BitWriter<Team>& writer_;
  const lz::ParsedBlock block_;
  const lz::ParsedBlock::Counts counts_;
  const bool is_last_;
};

}  // namespace deflate
}  // namespace shardpress
