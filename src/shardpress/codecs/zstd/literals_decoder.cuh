// Decodes a block's literals. Each Huffman stream is serial, and has one lane; the others load and store for it.
#pragma once
#include "headers.cuh"
#include "tree_reader.cuh"

namespace shardpress {
namespace zstd {

struct Literals {
  bool is_valid;
  const u8* bytes;
  u32 nbytes;
};

// All lanes make one for each frame, with the same arguments, and call it in step.
class LiteralsDecoder {
  static constexpr u32 LANES_PER_STREAM = WARP_SIZE / STREAMS;
  static constexpr u32 ROUND_SYMBOLS = 64;  // of each stream
  static constexpr u32 FEWEST_FOR_FOUR_STREAMS = 6;
  using Window = StreamWindow<3 * LANES_PER_STREAM>;
  static_assert(Window::REACH_BITS >= ROUND_SYMBOLS * MAX_CODE_BITS, "");

  struct Decoding {
    u8 lengths[1 << MAX_CODE_BITS];  // by pattern
    u8 symbols[1 << MAX_CODE_BITS];
    u16 counters[WEIGHT_VALUES];
    Window windows[STREAMS];
    u8 decoded[STREAMS][ROUND_SYMBOLS + WORD_NBYTES];  // padded, for the banks
  };

 public:
  // Needed only during a call. The tree is kept instead of its table, which a later block builds again.
  union Shared {
    TreeReader::Shared reader;
    Decoding decoding;
  };

  SP_DEVICE LiteralsDecoder(Shared& shared, Tree& tree, const Input& in) : shared_(shared), tree_(tree), in_(in) {}

  // Literals that need decoding go to the very end of the `room_nbytes` before `room_end`. The block moves on.
  SP_DEVICE Literals decode(Section& block, u8* room_end, u32 room_nbytes) {
    auto [is_valid, type, streams, nbytes, stored] = LiteralsHeader::read(in_, block);
    if (!is_valid || nbytes > room_nbytes) return {};
    if (type == LiteralsType::raw) return {true, in_.bytes + stored.at, nbytes};
    u8* const out = room_end - nbytes;
    if (type == LiteralsType::run) fill_bytes<WARP_SIZE>(out, in_.byte(stored.at), nbytes, lane_id());
    if (type == LiteralsType::huffman) read_tree(stored);
    if (streams && !(code_bits_ && decode_streams(stored, streams, out, nbytes))) return {};
    __syncwarp();
    return {true, out, nbytes};
  }

  // The section moves on. If it holds no valid tree, the literals that need one are refused.
  SP_DEVICE void read_tree(Section& stored) { code_bits_ = TreeReader(shared_.reader, in_, tree_).read(stored); }

 private:
  // A lane fills the few patterns of a long code alone; the warp fills those of a short one together.
  SP_DEVICE void build_table() {
    constexpr u32 FEW_PATTERNS = 8;
    Decoding& table = shared_.decoding;
    const auto fill = [&](u32 symbol, u32 weight, u32 first_pattern, u32 rank, u32 threads) {
#pragma unroll 1
      for (u32 i = rank; i < count_patterns(weight); i += threads) {
        table.lengths[first_pattern + i] = code_bits_ + 1 - weight;
        table.symbols[first_pattern + i] = symbol;
      }
    };
    deal_patterns(tree_.weights, table.counters, [&](u32 symbol, u32 weight, u32 first_pattern) {
      const bool is_short = count_patterns(weight) > FEW_PATTERNS;
      if (!is_short) fill(symbol, weight, first_pattern, 0, 1);
      for (u32 owners = ballot(is_short); owners; owners &= owners - 1) {
        const u32 owner = lowest_bit(owners);
        fill(from_lane(symbol, owner), from_lane(weight, owner), from_lane(first_pattern, owner), lane_id(), WARP_SIZE);
      }
    });
  }

  // It is overrun from the start if the jump table lies.
  SP_DEVICE BackwardStream find_stream(Section stored, u32 index) const {
    Section stream{0, stored.at + JUMP_TABLE_NBYTES};
    for (u32 i = 0; i <= index; i++)
      stream = {stream.end,
                i + 1 < STREAMS ? stream.end + in_.integer(stored.at + i * JUMP_NBYTES, JUMP_NBYTES) : stored.end};
    return BackwardStream::of(in_, stream);
  }

  SP_DEVICE bool decode_streams(Section stored, u32 streams, u8* out, u32 nbytes) {
    if (streams == STREAMS && nbytes < FEWEST_FOR_FOUR_STREAMS) return false;
    build_table();
    const u32 index = lane_id() / LANES_PER_STREAM, rank = lane_id() % LANES_PER_STREAM;
    const u32 share = streams == STREAMS ? (nbytes + STREAMS - 1) / STREAMS : nbytes;
    BackwardStream stream = streams == STREAMS ? find_stream(stored, index) : BackwardStream::of(in_, stored);
    u32 at = min(index * share, nbytes);
    const u32 end = min(at + share, nbytes);

    Window& window = shared_.decoding.windows[index];
    u8* const decoded = shared_.decoding.decoded[index];
    for (u32 done = 0; done < share; done += ROUND_SYMBOLS) {
      if (any_lane(stream.is_overrun())) return false;
      const u32 position = window.load<LANES_PER_STREAM>(in_, stream.position, rank);
      const u32 count = min(end - at, ROUND_SYMBOLS);
      __syncwarp();
      const u32 used_bits = rank == 0 ? position - decode_symbols(window, position, decoded, count) : 0;
      __syncwarp();
      stream.position -= from_lane(used_bits, lane_id() - rank);
      u8* const own_out = out + at + rank;
#pragma unroll
      for (u32 i = 0; i < ROUND_SYMBOLS; i += LANES_PER_STREAM)
        if (i + rank < count) own_out[i] = decoded[i + rank];
      at += count;
    }
    return !any_lane(index < streams && !stream.is_used_up());
  }

  // Returns the position after them. One peek holds two codes.
  SP_DEVICE u32 decode_symbols(const Window& window, u32 position, u8* decoded, u32 count) const {
    const Decoding& table = shared_.decoding;
    const u32 unused_bits = 32 - code_bits_;
#pragma unroll 4
    for (u32 i = 0; i + 1 < count; i += 2) {
      const u32 upcoming = window.peek(position);
      const u32 first = upcoming >> unused_bits, first_length = table.lengths[first];
      const u32 second = upcoming << first_length >> unused_bits;
      position -= first_length + table.lengths[second];
      const u8 first_symbol = table.symbols[first], second_symbol = table.symbols[second];
      decoded[i] = first_symbol;
      decoded[i + 1] = second_symbol;
    }
    if (count % 2 == 0) return position;
    const u32 last = window.peek(position) >> unused_bits;
    decoded[count - 1] = table.symbols[last];
    return position - table.lengths[last];
  }

  Shared& shared_;
  Tree& tree_;
  const Input in_;
  u32 code_bits_ = 0;  // 0 until the frame has a tree
};

}  // namespace zstd
}  // namespace shardpress
