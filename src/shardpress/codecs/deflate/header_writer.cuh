// Describes a dynamic block's two codes.
#pragma once
#include "codes.cuh"

namespace shardpress {
namespace deflate {

// All lanes make one, with the same arguments, and call it in step. Making it plans the header.
class HeaderWriter {
  using LengthBuilder = huffman::LengthBuilder<WARP_SIZE, MAX_HEADER_CODE_BITS>;

  struct Run {
    u8 symbol;
    u8 extra;
  };

 public:
  struct Shared {
    Run runs[ALL_SYMBOLS];
    u32 counts[WARP_SIZE];
    u8 lengths[WARP_SIZE];
    Code codes[WARP_SIZE];
    u16 counters[WARP_SIZE];
    LengthBuilder::Shared builder;
  };

  SP_DEVICE HeaderWriter(Shared& shared, const CodeLengths& lengths)
      : shared_(shared),
        main_count_(END_OF_BLOCK + count_listed(lengths.main[END_OF_BLOCK + lane_id()])),
        distance_count_(count_listed(lengths.distance[lane_id()])) {
    shared_.counts[lane_id()] = 0;
    __syncwarp();
    if (lane_id() == 0) {
      list_runs(lengths.main, main_count_);
      list_runs(lengths.distance, distance_count_);
    }
    runs_ = from_lane(runs_, 0);
    __syncwarp();
    choose_lengths<WARP_SIZE, MAX_HEADER_CODE_BITS>(shared_.builder, shared_.counts, shared_.lengths);
    header_count_ = max(count_listed(shared_.lengths[header_symbol_at(lane_id())]), FEWEST_HEADER_SYMBOLS);
  }

  SP_DEVICE u32 bits() const {
    const u32 run_bits = warp_sum(shared_.counts[lane_id()] * (shared_.lengths[lane_id()] + run_extra_bits(lane_id())));
    return MAIN_COUNT_BITS + DISTANCE_COUNT_BITS + HEADER_COUNT_BITS + header_count_ * HEADER_LENGTH_BITS + run_bits;
  }

  SP_DEVICE void write(BitWriter& writer) const {
    writer.append(Bits{main_count_ - FIRST_LENGTH, MAIN_COUNT_BITS}
                      .then({distance_count_ - 1, DISTANCE_COUNT_BITS})
                      .then({header_count_ - FEWEST_HEADER_SYMBOLS, HEADER_COUNT_BITS}));
    writer.append_each(
        {shared_.lengths[header_symbol_at(lane_id())], lane_id() < header_count_ ? HEADER_LENGTH_BITS : 0});
    deal_codes(shared_.lengths, shared_.counters, shared_.codes);
    for (u32 first = 0; first < runs_; first += WARP_SIZE) {
      const Run run = shared_.runs[min(first + lane_id(), runs_ - 1)];
      const Bits bits = shared_.codes[run.symbol].with_extra(run.extra, run_extra_bits(run.symbol));
      writer.append_each(first + lane_id() < runs_ ? bits : Bits{});
    }
  }

 private:
  // Up to the last lane whose length is not 0.
  SP_DEVICE static u32 count_listed(u32 own_length) { return highest_bit(ballot(own_length)) + 1; }

  // One lane calls it.
  SP_DEVICE void list_runs(const u8* lengths, u32 count) {
    for (u32 at = 0, previous = 0; at < count;) {
      const u32 length = lengths[at];
      const u32 longest = !length ? longest_run(MANY_ZEROS) : length == previous ? longest_run(REPEAT) : 1;
      u32 equal = 1;
      while (equal < longest && at + equal < count && lengths[at + equal] == length) equal++;

      const u32 run_symbol = length ? REPEAT : equal < shortest_run(MANY_ZEROS) ? FEW_ZEROS : MANY_ZEROS;
      const bool is_run = equal >= shortest_run(run_symbol);
      const u32 symbol = is_run ? run_symbol : length;
      shared_.runs[runs_++] = {u8(symbol), u8(is_run ? equal - shortest_run(symbol) : 0)};
      shared_.counts[symbol]++;
      at += is_run ? equal : 1;
      previous = length;
    }
  }

  SP_DEVICE static u32 longest_run(u32 symbol) { return shortest_run(symbol) + low_bits(run_extra_bits(symbol)); }

  Shared& shared_;
  const u32 main_count_;
  const u32 distance_count_;
  u32 header_count_;
  u32 runs_ = 0;
};

}  // namespace deflate
}  // namespace shardpress
