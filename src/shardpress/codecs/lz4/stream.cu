// Decodes a step of a frame whose blocks are linked. The kernels run in the order in which they stand here.
//
// Each block is cut into segments. Tokens that are read from a wrong byte soon fall into step, which gives each segment
// a guess of its first token. A thread walks from each guess until it meets a later one, which links the two. A block's
// first token is known, so the links that follow from it are true. The host follows them, and gives each its place.
#include "../lz/cells.cuh"
#include "../primitives/team.cuh"
#include "tokens.cuh"

using namespace shardpress;
using namespace shardpress::lz4;

using Warps = Block<128>;

// Mirrors SEGMENT in streams/lz4.py. Places in a block count from its start.
struct Segment {
  u32 block_at, block_nbytes, is_stored;
  u32 boundary;
};

// Mirrors LINK there.
struct Link {
  static constexpr u32 NO_NEXT = ~0u;

  u32 start, end;
  u32 next;  // the segment whose guess it ends at, or the next block's first
  u32 nbytes;
};

struct SurveyCall {
  const u8* bytes;
  const Segment* segments;
  u64 count;
  u64 segment_nbytes;
  u64 most_nbytes;  // of a block's content
  Link* links;

  SP_DEVICE Input block_of(const Segment& segment) const { return {bytes + segment.block_at, segment.block_nbytes}; }
};

// One thread a segment.
SP_TEAM_KERNEL(lz4_guess, Warp, 32)(const SurveyCall call) {
  constexpr u32 RUN_UP_NBYTES = 256;
  const u32 number = blockIdx.x * WARP_SIZE + threadIdx.x;
  if (number >= call.count) return;
  const Segment segment = call.segments[number];
  u32 at = segment.boundary - (segment.is_stored ? 0 : min(segment.boundary, RUN_UP_NBYTES));
  while (at < segment.boundary) at = Tokens::parse(call.block_of(segment), at).end;
  call.links[number].start = at;
}

// One thread a segment.
SP_TEAM_KERNEL(lz4_link, Warp, 32)(const SurveyCall call) {
  const u32 number = blockIdx.x * WARP_SIZE + threadIdx.x, segment_nbytes = u32(call.segment_nbytes);
  if (number >= call.count) return;
  const Segment segment = call.segments[number];
  const Input block = call.block_of(segment);
  const u32 first = number - segment.boundary / segment_nbytes;
  Link& link = call.links[number];
  if (segment.is_stored) {
    link.end = min(link.start + segment_nbytes, block.nbytes), link.next = number + 1,
    link.nbytes = link.end - link.start;
    return;
  }
  u32 at = link.start, nbytes = 0, next = Link::NO_NEXT;
  for (u32 boundary = segment.boundary + segment_nbytes; next == Link::NO_NEXT && at < block.nbytes;) {
    const lz::ParsedSequence parsed = Tokens::parse(block, at);
    nbytes += parsed.sequence.literal_nbytes + parsed.sequence.match_nbytes;
    if (!parsed.is_usable || nbytes > call.most_nbytes) break;
    at = parsed.end;
    if (at == block.nbytes) {
      next = first + (at + segment_nbytes - 1) / segment_nbytes;
    } else if (at >= boundary) {
      if (call.links[first + at / segment_nbytes].start == at) next = first + at / segment_nbytes;
      boundary = round_up(at + 1, segment_nbytes);
    }
  }
  link.end = at, link.next = next, link.nbytes = nbytes;
}

// Mirrors PLACE in streams/lz4.py.
struct Place {
  u32 segment, start;
};

struct WriteCall {
  SurveyCall survey;
  const Place* places;
  u64 count;
  u64 reach;  // before the step
  lz::Cells step;
};

// All lanes parse the same tokens, and each keeps one of the sequences.
SP_DEVICE bool write_sequences(const Input& block, u32 at, u32 end, lz::CellWriter& cells) {
  while (at < end) {
    lz::Sequence own{};
    u32 count = 0;
    while (count < WARP_SIZE && at < end) {
      const lz::ParsedSequence parsed = Tokens::parse(block, at);
      if (lane_id() == count) own = parsed.sequence;
      count += parsed.sequence.literal_nbytes || parsed.sequence.match_nbytes;
      at = parsed.end;
    }
    if (!cells.copy_sequences(own, count)) return false;
  }
  return true;
}

// One warp a true link. Only a match that reaches too far can fail here.
SP_TEAM_KERNEL(lz4_write, Warps, 48)(const WriteCall call) {
  __shared__ lz::CellWriter::Shared shared[Warps::WARPS];
  const u32 warp = agreed_warp_id(), number = blockIdx.x * Warps::WARPS + warp;
  if (number >= call.count) return;
  const Place place = call.places[number];
  const Segment segment = call.survey.segments[place.segment];
  const Link link = call.survey.links[place.segment];
  const Input block = call.survey.block_of(segment);
  lz::CellWriter cells(shared[warp], call.step, place.start, place.start + link.nbytes, place.start + u32(call.reach));
  cells.take_literals_from(block.bytes);
  const bool is_sound = segment.is_stored ? cells.copy_literals(link.start, link.nbytes)
                                          : write_sequences(block, link.start, link.end, cells);
  if (!is_sound && lane_id() == 0) call.step.fail_at(place.start);
}
