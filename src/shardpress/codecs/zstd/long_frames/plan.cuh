// What the decoder's kernels know of a frame and its blocks. It lies in the chunk's share of the scratch: the frame's
// plan, then the blocks' plans, and from the end downwards their literals and sequences.
#pragma once
#include "../../lz/tile_copier.cuh"
#include "../headers.cuh"
#include "../symbols.cuh"

namespace shardpress {
namespace zstd {

using Symbols = SymbolsFrom<1 << 27>;  // a RecordedSequence has 28 bits for a distance

struct BlockPlan {
  static constexpr u32 STRIPES = MAX_BLOCK_NBYTES / lz::TileCopier::STRIPE_NBYTES;

  // From the headers. Places are in the input, unless they are said to be in the scratch.
  BlockType type;
  Section content;
  u32 sequences_at, sequences;
  u32 literal_nbytes;
  u32 literals_at;  // in the scratch if `decodes_literals`
  bool decodes_literals;
  u32 recording_at;  // in the scratch
  Section earlier_tree;
  u32 earlier_modes_at[FIELDS];  // of the last block to give that table, or 0

  // From the sequences.
  u32 nbytes;
  History history;  // first as the block leaves it, in symbols, and then as the block inherits it

  // From the blocks before.
  u32 start, first_tile;

  // A block without sequences is one plain copy.
  SP_DEVICE u32 tiles() const {
    return sequences ? (nbytes + lz::TileCopier::TILE_NBYTES - 1) / lz::TileCopier::TILE_NBYTES : nbytes > 0;
  }
};

class FramePlan {
 public:
  u32 blocks;  // 0 if the chunk is left to the decoder that needs no plan
  u32 has_failed;
  FrameHeader header;
  u32 nbytes, tiles;
  u32 next_tile;
  u32 next_ticket;  // the first chunk's counts for the whole batch
  Progress written;

  SP_DEVICE BlockPlan& block(u32 index) { return reinterpret_cast<BlockPlan*>(this + 1)[index]; }
  SP_DEVICE u8* scratch(u32 at) { return reinterpret_cast<u8*>(this) + at; }

  SP_DEVICE u16* first_sequences(const BlockPlan& block) { return reinterpret_cast<u16*>(scratch(block.recording_at)); }
  SP_DEVICE lz::RecordedSequence* sequences(const BlockPlan& block) {
    return reinterpret_cast<lz::RecordedSequence*>(first_sequences(block) + BlockPlan::STRIPES);
  }

  // One thread walks the headers. It returns the number of blocks if the chunk is one frame whose headers are in order
  // and whose plan fits, and otherwise 0.
  SP_DEVICE u32 list_blocks(const Input& in, u32 capacity, u32 scratch_nbytes) {
    Section rest{0, in.nbytes};
    if (take(in, rest, MAGIC_NBYTES) != MAGIC) return 0;
    header = FrameHeader::read(in, rest, capacity);
    if (header.status != Status::ok) return 0;

    Inheritance earlier{};
    u32 count = 0, taken_nbytes = 0;
    for (bool is_last = false; !is_last;) {
      const BlockHeader found = BlockHeader::read(in, rest);
      if (!found.is_valid) return 0;
      if (rest.has(1)) prefetch(in.bytes + rest.at);
      is_last = found.is_last;

      BlockPlan plan{found.type, found.content};
      plan.literals_at = found.content.at;
      plan.nbytes = found.nbytes;
      plan.history = Symbols::history();
      if (found.type == BlockType::compressed && !read_sections(in, plan, earlier)) return 0;
      if (plan.sequences) {
        taken_nbytes += BlockPlan::STRIPES * sizeof(u16) + (plan.sequences + 2) * sizeof(lz::RecordedSequence);
        plan.recording_at = scratch_nbytes - taken_nbytes;
      }
      if (plan.decodes_literals) {
        taken_nbytes += round_up(plan.literal_nbytes + 1, sizeof(lz::RecordedSequence));
        plan.literals_at = scratch_nbytes - taken_nbytes;
      }
      if (sizeof(FramePlan) + (count + 1) * sizeof(BlockPlan) + taken_nbytes > scratch_nbytes) return 0;
      block(count++) = plan;
    }
    return rest.end - rest.at == header.has_checksum * CHECKSUM_NBYTES ? count : 0;
  }

  // One thread gives each block its place in the output and its history, once their sequences are read.
  SP_DEVICE void place_blocks() {
    History history;
    u32 start = 0, first_tile = 0;
    for (u32 index = 0, count = blocks; index < count && start <= header.nbytes; index++) {
      BlockPlan& plan = block(index);
      const History left = plan.history;
      plan.history = history, plan.start = start, plan.first_tile = first_tile;
      for (u32 i = 0; i < RECENT_DISTANCES; i++)
        history.distances[i] = Symbols::resolve(left.distances[i], plan.history);
      start += plan.nbytes;
      first_tile += plan.tiles();
    }
    has_failed = start > header.nbytes || (header.has_size && start != header.nbytes);
    nbytes = start;
    tiles = has_failed ? 0 : first_tile;
  }

 private:
  struct Inheritance {
    Section tree;
    u32 modes_at[FIELDS];
  };

  SP_DEVICE static bool read_sections(const Input& in, BlockPlan& plan, Inheritance& earlier) {
    Section rest = plan.content;
    const LiteralsHeader literals = LiteralsHeader::read(in, rest);
    if (!literals.is_valid) return false;
    plan.nbytes = plan.literal_nbytes = literals.nbytes;
    plan.literals_at = literals.stored.at;
    plan.decodes_literals = literals.type != LiteralsType::raw;
    if (literals.type == LiteralsType::huffman) earlier.tree = literals.stored;
    if (literals.type == LiteralsType::earlier_huffman) plan.earlier_tree = earlier.tree;

    plan.sequences_at = rest.at;
    plan.sequences = read_sequence_count(in, rest);
    if (!plan.sequences) return rest.at == rest.end;
    const u32 modes = in.byte(rest.at);
#pragma unroll
    for (u32 field = 0; field < FIELDS; field++) {
      if (mode_of(modes, field) != TableMode::earlier)
        earlier.modes_at[field] = rest.at;
      else if (!(plan.earlier_modes_at[field] = earlier.modes_at[field]))
        return false;
    }
    return rest.has(1);
  }
};

}  // namespace zstd
}  // namespace shardpress
