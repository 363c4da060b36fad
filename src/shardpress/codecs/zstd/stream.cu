// Decodes a step of one long frame, a warp for each block. The kernels run in the order in which they stand here.
//
// A block's sequences are read twice: first for its size and for the distances that it leaves, and then, once the host
// has given it a place, to write its cells.
#include "../lz/cells.cuh"
#include "decode.cuh"
#include "symbols.cuh"

using namespace shardpress;
using namespace shardpress::zstd;

using Warps = Block<128>;
using Symbols = SymbolsFrom<0xe000'0000>;
constexpr u32 PAST_ANY_WINDOW = 0xc000'0000;

// Mirrors ZstdBlock in native/zstd_blocks.c. Places are in the input, and 0 stands for none.
struct ListedBlock {
  u32 at, end;
  u32 literals_at, literals_end;  // in the buffer for decoded literals
  u32 tree_at;                    // of the last block to give one
  u32 modes_at[FIELDS];           // of the last block to give that table
};

// Mirrors MEASURE in streams/zstd.py.
struct Measure {
  static constexpr u32 FAILED = ~0u;

  u32 nbytes;
  u32 has_literals;
  History left;  // in symbols
};

struct StreamCall {
  const u8* bytes;
  u64 nbytes;
  const ListedBlock* blocks;
  u64 count;
  u8* literals;
  Measure* measures;

  SP_DEVICE Input input() const { return {bytes, u32(nbytes)}; }
};

SP_DEVICE BlockHeader header_of(const Input& in, const ListedBlock& block) {
  Section rest{block.at, block.end};
  return BlockHeader::read(in, rest);
}

// Stands in for a CellWriter, and only counts.
struct Counter {
  u32 nbytes = 0;

  // A distance of 0 is refused here, since its decrement would be taken for a symbol.
  SP_DEVICE bool copy_sequences(const lz::Sequence& sequence, u32 count) {
    const bool mine = lane_id() < count;
    nbytes += warp_sum(mine ? sequence.literal_nbytes + sequence.match_nbytes : 0);
    return !any_lane(mine && !sequence.distance) && nbytes <= MAX_BLOCK_NBYTES;
  }
  SP_DEVICE bool copy_literals(u32, u32 literal_nbytes) { return (nbytes += literal_nbytes) <= MAX_BLOCK_NBYTES; }
};

// `section` follows the literals. The history moves on.
template <class Copier>
SP_DEVICE bool read_sequences(WarpDecoder::Shared& shared, const Input& in, const ListedBlock& block, Section section,
                              u32 literal_nbytes, History& history, Copier& copier) {
  SequencesDecoder decoder(shared.sequences, shared.distributions, in, history, PAST_ANY_WINDOW);
  if (Section modes = section; read_sequence_count(in, modes)) {
#pragma unroll 1
    for (u32 field = 0; field < FIELDS; field++) {
      if (mode_of(in.byte(modes.at), field) != TableMode::earlier) continue;
      if (!block.modes_at[field] || !decoder.recall_table(field, block.modes_at[field])) return false;
    }
  }
  if (!decoder.execute(section, literal_nbytes, copier)) return false;
  history = decoder.history();
  return true;
}

SP_DEVICE u32 measure_block(WarpDecoder::Shared& shared, const Input& in, const ListedBlock& block, History& history) {
  BlockHeader header = header_of(in, block);
  if (!header.is_valid) return Measure::FAILED;
  if (header.type != BlockType::compressed) return header.nbytes;
  const LiteralsHeader literals = LiteralsHeader::read(in, header.content);
  Counter counter;
  const bool is_valid =
      literals.is_valid && read_sequences(shared, in, block, header.content, literals.nbytes, history, counter);
  return is_valid ? counter.nbytes : Measure::FAILED;
}

SP_DEVICE bool decode_literals(WarpDecoder::Shared& shared, const Input& in, const ListedBlock& block, u8* literals) {
  BlockHeader header = header_of(in, block);
  if (!header.is_valid || header.type != BlockType::compressed) return true;
  LiteralsDecoder decoder(shared.literals, shared.tree, in);
  const LiteralsType type{in.byte(header.content.at) & 3};
  if (Section tree{block.tree_at, in.nbytes}; tree.at && type == LiteralsType::earlier_huffman) decoder.read_tree(tree);
  return decoder.decode(header.content, literals + block.literals_end, block.literals_end - block.literals_at).is_valid;
}

// Two warps a block: one for its sequences, and one for its literals.
SP_TEAM_KERNEL(zstd_measure, Warps, 32)(const StreamCall call) {
  __shared__ WarpDecoder::Shared all_shared[Warps::WARPS];
  WarpDecoder::Shared& shared = all_shared[agreed_warp_id()];
  const u32 task = blockIdx.x * Warps::WARPS + agreed_warp_id(), number = task / 2;
  if (number >= call.count) return;
  Measure& measure = call.measures[number];
  if (task % 2) {
    const bool has_literals = decode_literals(shared, call.input(), call.blocks[number], call.literals);
    if (lane_id() == 0) measure.has_literals = has_literals;
  } else {
    History history = Symbols::history();
    const u32 nbytes = measure_block(shared, call.input(), call.blocks[number], history);
    if (lane_id() == 0) measure.nbytes = nbytes, measure.left = history;
  }
}

struct WriteCall {
  StreamCall stream;  // with the blocks that are sound and fit
  const u32* starts;  // of each block's content
  u64 reach;          // before the step
  u64 inherited[RECENT_DISTANCES];
  History* left;  // by the last block
  lz::Cells step;

  // Each of three lanes follows a symbol back. Nearly every block with sequences leaves none.
  SP_DEVICE History history_before(u32 number) const {
    u32 distance = Symbols::of_place(lane_id() % RECENT_DISTANCES), decrements = 0;
    for (; Symbols::is_symbol(distance); number--) {
      const u32 place = Symbols::place_of(distance);
      decrements += Symbols::decrements_of(distance);
      if (!number) {
        distance = u32(place == 0 ? inherited[0] : place == 1 ? inherited[1] : inherited[2]);
        break;
      }
      distance = stream.measures[number - 1].left.distances[place];
    }
    distance -= decrements;
    return {{from_lane(distance, 0), from_lane(distance, 1), from_lane(distance, 2)}};
  }
};

SP_DEVICE bool write_block(const WriteCall& call, WarpDecoder::Shared& shared, lz::CellWriter& cells, u32 number) {
  const Input in = call.stream.input();
  const ListedBlock& block = call.stream.blocks[number];
  BlockHeader header = header_of(in, block);
  cells.take_literals_from(in.bytes + header.content.at);
  if (header.type == BlockType::run && header.nbytes) return cells.copy_sequences({0, 1, header.nbytes - 1, 1}, 1);
  if (header.type != BlockType::compressed) return cells.copy_literals(0, header.nbytes);
  const LiteralsHeader literals = LiteralsHeader::read(in, header.content);
  const bool are_raw = literals.type == LiteralsType::raw;
  cells.take_literals_from(are_raw ? in.bytes + literals.stored.at
                                   : call.stream.literals + (block.literals_end - literals.nbytes));
  Section counted = header.content;
  History history = read_sequence_count(in, counted) ? call.history_before(number) : History{};
  return read_sequences(shared, in, block, header.content, literals.nbytes, history, cells);
}

// One warp a block, and one more for the history that they leave. Only a match that reaches too far can fail here.
SP_TEAM_KERNEL(zstd_write, Warps, 32)(const WriteCall call) {
  __shared__ WarpDecoder::Shared all_shared[Warps::WARPS];
  __shared__ lz::CellWriter::Shared spans[Warps::WARPS];
  const u32 warp = agreed_warp_id(), number = blockIdx.x * Warps::WARPS + warp;
  if (number > call.stream.count) return;
  if (number == call.stream.count) {
    const History left = call.history_before(number);
    if (lane_id() == 0) *call.left = left;
    return;
  }
  const u32 start = call.starts[number];
  lz::CellWriter cells(spans[warp], call.step, start, start + call.stream.measures[number].nbytes,
                       start + u32(call.reach));
  if (!write_block(call, all_shared[warp], cells, number) && lane_id() == 0) call.step.fail_at(start);
}
