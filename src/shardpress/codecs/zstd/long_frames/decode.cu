// Decodes each frame with many thread blocks. The kernels run in the order in which they stand here.
//
// 1. A thread walks a frame's headers, notes which block has each repeated table, and shares out the scratch.
// 2. Warps decode the blocks' literals and sequences into scratch. Inherited repeat offsets are symbols for now.
// 3. A thread sums the blocks' sizes, and resolves the symbols from block to block.
// 4. Thread blocks copy the frame's tiles (see tile_copier.cuh), and a warp checks its checksum.
//
// A chunk is left to the decoder of one warp if it holds several frames, if its headers are wrong, or if its plan does
// not fit the scratch, as with tiny blocks or very short sequences. Both decoders accept the same frames.
#include "../../primitives/batch.cuh"
#include "../decode.cuh"
#include "plan.cuh"
#include "recorder.cuh"

using namespace shardpress;
using namespace shardpress::zstd;

using Warps = Block<128>;
using Copier = lz::TileCopier;

// Mirrors decode() in __init__.py.
struct DecodeCall {
  CodecCall codec;
  u8* scratch;
  u64 scratch_stride;  // each chunk's share: a multiple of VECTOR_NBYTES, and at least a FramePlan
  u64 usual_blocks;    // of a frame; it only shares out the work

  SP_DEVICE FramePlan& plan(u64 index) const {
    return *reinterpret_cast<FramePlan*>(settled(scratch + index * scratch_stride));
  }
  SP_DEVICE Input input(u64 index) const { return {codec.in.chunk(index), u32(codec.in.sizes[index])}; }
};

// One thread a chunk.
SP_TEAM_KERNEL(zstd_list_blocks, Warp, 32)(const DecodeCall call) {
  const u64 index = u64(blockIdx.x) * WARP_SIZE + threadIdx.x;
  if (index >= call.codec.in.count) return;
  FramePlan& plan = call.plan(index);
  plan.blocks = plan.has_failed = plan.tiles = plan.next_tile = plan.next_ticket = 0;
  plan.written.reset();
  if (call.codec.admit(index, Limits::max_encoded_nbytes(Limits::MAX_CHUNK_NBYTES)) != Status::ok) return;
  const u32 capacity = u32(min(call.codec.out.capacities[index], u64(Limits::MAX_CHUNK_NBYTES)));
  plan.blocks = plan.list_blocks(call.input(index), capacity, u32(min(call.scratch_stride, u64(1) << 30)));
}

SP_DEVICE bool read_literals(WarpDecoder::Shared& shared, const Input& in, FramePlan& frame, const BlockPlan& block) {
  if (!block.decodes_literals) return true;
  LiteralsDecoder decoder(shared.literals, shared.tree, in);
  if (Section tree = block.earlier_tree; tree.has(1)) decoder.read_tree(tree);
  Section content = block.content;
  const u32 nbytes = block.literal_nbytes;
  return decoder.decode(content, frame.scratch(block.literals_at + nbytes), nbytes).is_valid;
}

SP_DEVICE bool read_sequences(WarpDecoder::Shared& shared, const Input& in, FramePlan& frame, BlockPlan& block) {
  if (!block.sequences) return true;
  SequencesDecoder decoder(shared.sequences, shared.distributions, in, Symbols::history());
#pragma unroll 1
  for (u32 field = 0; field < FIELDS; field++)
    if (block.earlier_modes_at[field] && !decoder.recall_table(field, block.earlier_modes_at[field])) return false;
  SequenceRecorder recorder(frame.sequences(block), frame.first_sequences(block));
  if (!decoder.execute({block.sequences_at, block.content.end}, block.literal_nbytes, recorder)) return false;
  if (lane_id() == 0) block.nbytes = recorder.written(), block.history = decoder.history();
  return true;
}

// Tasks of class 0 take longest. Sixteen literals take about as long as a sequence.
constexpr u32 TASK_CLASSES = 3;

SP_DEVICE u32 class_of_task(const BlockPlan& block, bool is_of_sequences) {
  const u32 work = is_of_sequences ? block.sequences : block.literal_nbytes / 16;
  return work >= 12000 ? 0 : work >= 5000 ? 1 : 2;
}

// A warp takes the sequences or the literals of a block. Warps draw those tasks from a counter, which goes through the
// batch once for each class, so that no long task starts late.
SP_TEAM_KERNEL(zstd_read_blocks, Warps, 32)(const DecodeCall call) {
  __shared__ WarpDecoder::Shared all_shared[Warps::WARPS];
  WarpDecoder::Shared& shared = all_shared[agreed_warp_id()];
  const u32 usual_blocks = call.usual_blocks, tasks = 2 * call.codec.in.count * usual_blocks;
  for (;;) {
    const u32 ticket = from_lane(lane_id() == 0 ? atomicAdd(&call.plan(0).next_ticket, 1u) : 0, 0);
    if (ticket >= TASK_CLASSES * tasks) return;
    const u32 task = ticket % tasks, index = task / 2 / usual_blocks;
    const bool is_of_sequences = task % 2;
    FramePlan& frame = call.plan(index);
    const u32 blocks = from_lane(frame.blocks, 0);
    for (u32 number = task / 2 % usual_blocks; number < blocks; number += usual_blocks) {
      BlockPlan& block = frame.block(number);
      if (from_lane(class_of_task(block, is_of_sequences), 0) != ticket / tasks) continue;
      const Input in = call.input(index);
      if (!(is_of_sequences ? read_sequences(shared, in, frame, block) : read_literals(shared, in, frame, block)))
        frame.has_failed = true;
      __syncwarp();
    }
  }
}

// One thread a chunk.
SP_TEAM_KERNEL(zstd_place_blocks, Warp, 32)(const DecodeCall call) {
  const u64 index = u64(blockIdx.x) * WARP_SIZE + threadIdx.x;
  if (index >= call.codec.in.count) return;
  if (FramePlan& plan = call.plan(index); plan.blocks && !plan.has_failed) plan.place_blocks();
}

// Several thread blocks a chunk, which draw its tiles in order. Those that start late join the frames that take long.
SP_TEAM_KERNEL(zstd_copy_tiles, Copier::Team, 40)(const DecodeCall call) {
  constexpr u32 THREADS = Copier::Team::THREADS;
  __shared__ Copier::Shared shared;
  __shared__ u32 drawn_tile;
  const u64 index = blockIdx.x % u32(call.codec.in.count);
  FramePlan& frame = call.plan(index);
  const u32 tiles = frame.tiles, blocks = frame.blocks;
  if (!tiles) return;
  const u8* const in = call.codec.in.chunk(index);
  u8* const out = call.codec.out.chunks.chunk(index);

  for (u32 number = 0;;) {
    // Drawing sooner would hide its latency, but deals a block tiles in a row, which then cannot overlap.
    if (threadIdx.x == WARP_SIZE) drawn_tile = atomicAdd(&frame.next_tile, 1u);
    __syncthreads();
    const u32 tile = drawn_tile;
    if (tile >= tiles) return;
    while (number + 1 < blocks && frame.block(number + 1).first_tile <= tile) number++;

    const BlockPlan& block = frame.block(number);
    const u8* const literals = block.decodes_literals ? frame.scratch(block.literals_at) : in + block.literals_at;
    const u32 start = block.start + (tile - block.first_tile) * Copier::TILE_NBYTES;
    u32 end = block.start + block.nbytes;
    if (block.sequences) {
      end = min(end, start + Copier::TILE_NBYTES);
      const Copier::Recording recording{frame.sequences(block), block.sequences, frame.first_sequences(block), literals,
                                        block.start};
      const auto distance_of = [&](u32 distance) { return Symbols::resolve(distance, block.history); };
      if (!Copier(shared, out, frame.written).copy(recording, start, end, distance_of)) frame.has_failed = true;
    } else if (block.type == BlockType::run) {
      fill_bytes<THREADS>(out + start, *literals, end - start, threadIdx.x);
    } else {
      copy_bytes<THREADS>(out + start, literals, end - start, threadIdx.x);
    }
    __syncthreads();
    if (threadIdx.x == 0) frame.written.publish_after(start, end);
  }
}

// One warp a chunk.
SP_TEAM_KERNEL(zstd_check_frames, Warp, 32)(const DecodeCall call) {
  const u64 index = blockIdx.x;
  const FramePlan& frame = call.plan(index);
  Result result{frame.blocks ? Status::corrupt : UNDECIDED, 0};
  if (frame.blocks && !frame.has_failed) {
    const Input in = call.input(index);
    if (!frame.header.has_checksum || in.integer(in.nbytes - CHECKSUM_NBYTES, CHECKSUM_NBYTES) ==
                                          u32(xxh64::warp_hash(call.codec.out.chunks.chunk(index), frame.nbytes)))
      result = {Status::ok, frame.nbytes};
  }
  if (lane_id() == 0) call.codec.out.report(index, result);
}
