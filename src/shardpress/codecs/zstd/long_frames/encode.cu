// Encodes each chunk of more than 64 KiB with many thread blocks. The kernels run in the order in which they stand
// here, but only one of those that parse and one of those that write.
//
// A chunk becomes one frame, and each of its blocks of 128 KiB has a thread block. The first kernels link samples to
// earlier ones anywhere in the chunk (see far_matches.cuh). Each block is then parsed with those links, and with the
// usual table warmed on the bytes before it. The bytes depend only on the chunk and the level.
#include "layout.cuh"

using namespace shardpress;
using namespace shardpress::zstd;

SP_TEAM_KERNEL(zstd_clear_far_table, lz::KernelTeam, 64)(const LongEncodeCall call) {
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (!part.exists) return;
  for (u32 start = part.start; start < part.end; start += FarTable::PIECE_NBYTES) part.far_table().clear(start);
}

// The pieces are small so that few frames are at work at once, and their tables stay in the cache.
SP_TEAM_KERNEL(zstd_fill_far_table, lz::KernelTeam, 64)(const LongEncodeCall call) {
  const LongPart part(call, blockIdx.x, FarTable::PIECE_NBYTES);
  if (part.exists) part.far_table().enter(part.start);
}

SP_TEAM_KERNEL(zstd_link_far_matches, lz::KernelTeam, 48)(const LongEncodeCall call) {
  const LongPart part(call, blockIdx.x, FarTable::PIECE_NBYTES);
  if (part.exists) part.far_table().look_up(part.start, part.far_links());
}

SP_TEAM_KERNEL(zstd_parse_lazily, lz::KernelTeam, 32)(const LongEncodeCall call) {
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (part.exists) parse_long_block(part, lz::LazyParser<lz::KernelTeam, Format, lz::FarEffort>({}, part.far_links()));
}

template <class Team>
SP_DEVICE void write_long_block(const LongEncodeCall& call, typename BlockWriter<Team>::Shared& shared, u32 number) {
  const LongPart part(call, number, MAX_BLOCK_NBYTES);
  if (!part.exists) return;
  BlockWriter<Team>(shared, part.chunk() + part.start, part.end - part.start, part.written_block(part.block()))
      .write(part.parsed_block(), part.frame().history_at(part.start),
             part.frame().is_whole() && part.end == part.nbytes);
}

SP_TEAM_KERNEL(zstd_write_with_warps, lz::WritingWarps, lz::WRITE_WARPS_PER_SM)(const LongEncodeCall call) {
  __shared__ BlockWriter<Warp>::Shared shared[lz::WritingWarps::WARPS];
  const u32 warp = agreed_warp_id();
  write_long_block<Warp>(call, shared[warp], blockIdx.x * lz::WritingWarps::WARPS + warp);
}

SP_TEAM_KERNEL(zstd_write_with_blocks, lz::WritingBlock, lz::WRITE_WARPS_PER_SM)(const LongEncodeCall call) {
  __shared__ BlockWriter<lz::WritingBlock>::Shared shared;
  write_long_block<lz::WritingBlock>(call, shared, blockIdx.x);
}

// Each thread block moves a written block to its place in the frame. The last one also ends the frame.
SP_TEAM_KERNEL(zstd_join_blocks, lz::KernelTeam, 32)(const LongEncodeCall call) {
  using Team = lz::KernelTeam;
  static_assert(Limits::MAX_CHUNK_NBYTES / MAX_BLOCK_NBYTES <= Team::THREADS, "a thread reads one block's size");
  __shared__ u32 warp_sizes[Team::WARPS];
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (!part.exists) return;
  const auto size_of = [&](u32 block) {
    return BLOCK_HEADER_NBYTES + u32(load_integer<BLOCK_HEADER_NBYTES>(part.written_block(block)) >> 3);
  };
  const Frame frame = part.frame();
  const u32 own_nbytes = threadIdx.x < part.block() ? size_of(threadIdx.x) : 0, nbytes = size_of(part.block());
  const u32 at = frame.header_nbytes() + block_scan<Sum>(own_nbytes, warp_sizes).total;
  copy_bytes<Team::THREADS>(frame.out + at, part.written_block(part.block()), nbytes, threadIdx.x);
  if (part.end < part.nbytes) return;
  const u32 frame_nbytes = frame.write_around<Team>(at + nbytes);
  if (threadIdx.x == 0) call.codec.out.report(part.index, {Status::ok, frame_nbytes});
}
