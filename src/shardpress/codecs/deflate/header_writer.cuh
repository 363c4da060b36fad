// Describes a dynamic block's two codes.
#pragma once
#include "codes.cuh"

namespace shardpress {
namespace deflate {

// All threads make one, with the same arguments, and call it in step. Making it plans the header.
template <class Team>
class HeaderWriter {
  using LengthBuilder = huffman::LengthBuilder<Team, WARP_SIZE, MAX_HEADER_CODE_BITS>;
  static constexpr u8 INSIDE_RUN = HEADER_SYMBOLS;  // no symbol: an earlier entry covers this length

  // What is written for one code length.
  struct Entry {
    u8 symbol;
    u8 extra;
  };

 public:
  struct Shared {
    Entry entries[ALL_SYMBOLS];
    u32 counts[WARP_SIZE];
    u8 lengths[WARP_SIZE];
    Code codes[WARP_SIZE];
    u16 counters[WARP_SIZE];
    typename LengthBuilder::Shared builder;
  };

  SP_DEVICE HeaderWriter(Shared& shared, const CodeLengths& lengths)
      : shared_(shared),
        main_count_(END_OF_BLOCK + count_listed(lengths.main[END_OF_BLOCK + lane_id()])),
        distance_count_(count_listed(lengths.distance[lane_id()])) {
    in_first_warp<Team>([&] {
      shared_.counts[lane_id()] = 0;
      __syncwarp();
      list_entries(lengths.main, main_count_, shared_.entries);
      list_entries(lengths.distance, distance_count_, shared_.entries + main_count_);
    });
    choose_lengths<LengthBuilder>(shared_.builder, shared_.counts, shared_.lengths);
    header_count_ = max(count_listed(shared_.lengths[header_symbol_at(lane_id())]), FEWEST_HEADER_SYMBOLS);
  }

  SP_DEVICE u32 bits() const {
    const u32 own_bits = shared_.counts[lane_id()] * (shared_.lengths[lane_id()] + run_extra_bits(lane_id()));
    return MAIN_COUNT_BITS + DISTANCE_COUNT_BITS + HEADER_COUNT_BITS + header_count_ * HEADER_LENGTH_BITS +
           warp_sum(own_bits);
  }

  SP_DEVICE void write(BitWriter<Team>& writer) const {
    writer.append(Bits{main_count_ - FIRST_LENGTH, MAIN_COUNT_BITS}
                      .then({distance_count_ - 1, DISTANCE_COUNT_BITS})
                      .then({header_count_ - FEWEST_HEADER_SYMBOLS, HEADER_COUNT_BITS}));
    writer.append_lanes(
        {shared_.lengths[header_symbol_at(lane_id())], lane_id() < header_count_ ? HEADER_LENGTH_BITS : 0});
    in_first_warp<Team>([&] { deal_codes(shared_.lengths, shared_.counters, shared_.codes); });
    const u32 count = main_count_ + distance_count_;
    for (u32 first = 0; first < count; first += Team::THREADS) {
      const Entry entry = first + Team::thread() < count ? shared_.entries[first + Team::thread()] : Entry{INSIDE_RUN};
      const Bits bits = shared_.codes[entry.symbol].with_extra(entry.extra, run_extra_bits(entry.symbol));
      writer.append_each(entry.symbol == INSIDE_RUN ? Bits{} : bits);
    }
  }

 private:
  // Up to the last lane whose length is not 0.
  SP_DEVICE static u32 count_listed(u32 own_length) { return highest_bit(ballot(own_length)) + 1; }

  // For one warp.
  SP_DEVICE void list_entries(const u8* lengths, u32 count, Entry* entries) {
#pragma unroll 1
    for (u32 first = 0, equal_from = 0; first < count; first += WARP_SIZE) {
      const u32 at = first + lane_id();
      const u32 changes = ballot(at && at < count && lengths[at - 1] != lengths[at]) & low_bits(lane_id() + 1);
      const u32 own_equal_from = changes ? first + highest_bit(changes) : equal_from;
      equal_from = from_lane(own_equal_from, WARP_SIZE - 1);
      if (at >= count) continue;
      const Entry entry = entries[at] = entry_for(lengths + at, at - own_equal_from, count - at);
      if (entry.symbol != INSIDE_RUN) atomicAdd(&shared_.counts[entry.symbol], 1u);
    }
  }

  // Equal lengths are cut into the longest runs, from their start. Only zeros need not be written once before that.
  SP_DEVICE static Entry entry_for(const u8* own, u32 equal_before, u32 left) {
    const u8 length = *own;
    if (length && !equal_before) return {length};
    const u32 longest = longest_run(length ? REPEAT : MANY_ZEROS), shortest = shortest_run(REPEAT);
    const u32 before_in_run = (equal_before - (length != 0)) % longest;
    const u32 wanted = before_in_run ? shortest : longest;
    u32 run = before_in_run + 1;
    for (u32 ahead = 1; run < wanted && ahead < left && own[ahead] == length; ahead++) run++;

    if (run < shortest) return {length};
    if (before_in_run) return {INSIDE_RUN};
    const u32 symbol = length ? REPEAT : run < shortest_run(MANY_ZEROS) ? FEW_ZEROS : MANY_ZEROS;
    return {u8(symbol), u8(run - shortest_run(symbol))};
  }

  SP_DEVICE static u32 longest_run(u32 symbol) { return shortest_run(symbol) + low_bits(run_extra_bits(symbol)); }

  Shared& shared_;
  const u32 main_count_;
  const u32 distance_count_;
  u32 header_count_;
};

}  // namespace deflate
}  // namespace shardpress
