// Encodes each chunk of more than 64 KiB with many thread blocks. The kernels run in the order in which they stand
// here, but only one of those that parse and one of those that write.
//
// A chunk becomes one frame, and each of its blocks of 128 KiB has a thread block. The first kernels link samples to
// earlier ones anywhere in the chunk (see far_matches.cuh). Each block is then parsed with those links, and with the
// usual table warmed on the bytes before it. Blocks of counters are written a second way, and the smaller one stays.
// The bytes depend only on the chunk and the level.
#include "counter_parser.cuh"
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

// A tile that spans the block. Only the chunk's end has a margin, since a few stray literals among those of a counter
// lengthen the codes of all.
SP_DEVICE lz::Tile whole_block(const LongPart& part) {
  return {UnalignedWords(part.chunk()), part.nbytes, min(part.end, part.nbytes - lz::END_MARGIN_NBYTES), part.start, 0};
}

SP_TEAM_KERNEL(zstd_find_records, lz::KernelTeam, 48)(const LongEncodeCall call) {
  __shared__ RecordFinder<lz::KernelTeam> finder;
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (part.exists) finder.find(whole_block(part), part.parsed_block(), part.records());
}

// Returns the size.
template <class Team>
SP_DEVICE u32 write_parsed(const LongPart& part, typename BlockWriter<Team>::Shared& shared, u8* out) {
  return BlockWriter<Team>(shared, part.chunk() + part.start, part.end - part.start, out)
      .write(part.parsed_block(), part.frame().history_at(part.start),
             part.frame().is_whole() && part.end == part.nbytes);
}

template <class Team>
SP_DEVICE void write_long_block(const LongEncodeCall& call, typename BlockWriter<Team>::Shared& shared, u32 number) {
  const LongPart part(call, number, MAX_BLOCK_NBYTES);
  if (part.exists) write_parsed<Team>(part, shared, part.written_block(part.block()));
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

SP_DEVICE u32 written_nbytes(const LongPart& part, u32 block) {
  return BLOCK_HEADER_NBYTES + u32(load_integer<BLOCK_HEADER_NBYTES>(part.written_block(block)) >> 3);
}

// Most thread blocks leave at once, and most others after a look at a few stripes.
SP_TEAM_KERNEL(zstd_rewrite_counters, lz::KernelTeam, 32)(const LongEncodeCall call) {
  using Team = lz::KernelTeam;
  using Parser = CounterParser<Team>;
  __shared__ u32 totals[2][Team::WARPS];
  __shared__ union {
    lz::EncoderShared<Parser> parsing;
    BlockWriter<Team>::Shared writing;
  } shared;
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (!part.exists || !part.records().nbytes) return;
  const Parser parser(part.records());
  const lz::Tile block = whole_block(part);
  const u32 first_nbytes = written_nbytes(part, part.block());
  if (!parser.may_beat(block, first_nbytes, totals)) return;

  // Nearly every match has a literal after it, which leaves the parsed block room for its counts without a margin.
  lz::MatchFinder<Parser> finder(shared.parsing.finder, parser, part.chunk(), part.nbytes);
  finder.begin_range(part.start, block.limit + lz::END_MARGIN_NBYTES);
  lz::parse_block(shared.parsing, finder, part.chunk(), part.end, part.parsed_block());
  Team::sync();
  const u32 nbytes = write_parsed<Team>(part, shared.writing, part.draft_block());
  Team::sync();
  if (nbytes < first_nbytes)
    copy_bytes<Team::THREADS>(part.written_block(part.block()), part.draft_block(), nbytes, threadIdx.x);
}

// Each thread block moves a written block to its place in the frame. The last one also ends the frame.
SP_TEAM_KERNEL(zstd_join_blocks, lz::KernelTeam, 32)(const LongEncodeCall call) {
  using Team = lz::KernelTeam;
  static_assert(Limits::MAX_CHUNK_NBYTES / MAX_BLOCK_NBYTES <= Team::THREADS, "a thread reads one block's size");
  __shared__ u32 warp_sizes[Team::WARPS];
  const LongPart part(call, blockIdx.x, MAX_BLOCK_NBYTES);
  if (!part.exists) return;
  const Frame frame = part.frame();
  const u32 own_nbytes = threadIdx.x < part.block() ? written_nbytes(part, threadIdx.x) : 0;
  const u32 nbytes = written_nbytes(part, part.block());
  const u32 at = frame.header_nbytes() + block_scan<Sum>(own_nbytes, warp_sizes).total;
  copy_bytes<Team::THREADS>(frame.out + at, part.written_block(part.block()), nbytes, threadIdx.x);
  if (part.end < part.nbytes) return;
  const u32 frame_nbytes = frame.write_around<Team>(at + nbytes);
  if (threadIdx.x == 0) call.codec.out.report(part.index, {Status::ok, frame_nbytes});
}
