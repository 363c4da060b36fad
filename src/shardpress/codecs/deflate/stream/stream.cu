// Decodes a step of a gzip file, with no index. The kernels run in the order in which they stand here.
//
// The input is cut into segments, and each gets a guess of a state in it. A warp walks from each guess until it is in
// the state that a later segment has guessed, which links the two. The first state is known, so the links that follow
// from it are true, and a wrong guess only makes a link longer. The host follows the links, and gives each its place.
//
// A guess is a member, a stored block, or a header whose codes are complete. Failing those, it is a token of the last
// block that was found, since a reader that starts at a wrong bit falls into step. That shares out huge blocks too.
#include "../../primitives/team.cuh"
#include "search.cuh"

using namespace shardpress;
using namespace shardpress::deflate;

using Warps = Block<128>;

// Mirrors LINK in streams/gzip.py.
struct Link {
  static constexpr u32 NO_NEXT = ~0u;

  State start;  // the guess; it may lie past its segment
  State end;
  u32 header_nbits;  // of the dynamic block that it ends in
  u32 next;          // the segment whose guess it ends at
  u32 nbytes;
  u32 members;       // that end in it
  u32 ended_nbytes;  // up to the end of the last of those
  u32 passes;        // a measure of the time that it took
  u32 last_header;   // of a dynamic block in its segment, or 0
  u32 padding;
};

struct SurveyCall {
  const u8* bytes;  // aligned
  u64 nbytes;
  State start;
  u64 segment_bits;  // a power of two, and at least a word for each lane
  u64 segments;
  Link* links;
  u64 enough_nbytes, enough_passes;  // a link ends once it has either

  SP_DEVICE Input input() const { return {bytes, u32(nbytes)}; }
  SP_DEVICE u32 segment_of(u32 position) const { return position >> lowest_bit(u32(segment_bits)); }
  SP_DEVICE u32 start_of(u32 segment) const { return segment * u32(segment_bits); }
};

SP_DEVICE u32 own_number() { return blockIdx.x * Warps::WARPS + agreed_warp_id(); }

// One warp a segment. Likely headers are gathered first, so that all lanes have one to read. Dropping any that find no
// room costs only time. A start at a byte is the better guess, since a stored block may hold another gzip file.
SP_TEAM_KERNEL(gzip_search, Warps, 48)(const SurveyCall call) {
  constexpr u32 ROW_NBYTES = WARP_SIZE * WORD_NBYTES, MOST_LIKELY = 256;
  __shared__ u32 all_likely[Warps::WARPS][MOST_LIKELY], counts[Warps::WARPS];
  const u32 warp = agreed_warp_id(), segment = own_number(), known = call.start.position;
  if (segment >= call.segments) return;
  if (lane_id() == 0) counts[warp] = 0;
  __syncwarp();
  State aligned{};
  for (u32 at = call.start_of(segment) / 8 + lane_id() * WORD_NBYTES; at < call.start_of(segment + 1) / 8;
       at += ROW_NBYTES) {
    const WordSearch search(call.input(), at);
    if (const State found = search.last_aligned_start(); found.position > known) aligned = found;
    for (u32 left = search.likely_headers(); left; left &= left - 1)
      if (const u32 place = atomicAdd(&counts[warp], 1u); place < MOST_LIKELY)
        all_likely[warp][place] = 8 * at + lowest_bit(left);
  }
  __syncwarp();
  u32 header = 0;
  for (u32 place = lane_id(); place < min(counts[warp], MOST_LIKELY); place += WARP_SIZE) {
    const u32 position = all_likely[warp][place];
    if (position >= known && WordSearch(call.input(), position / 32 * WORD_NBYTES).lists_complete_codes(position % 32))
      header = max(header, position);
  }
  header = warp_max(header);
  if (lane_id() != lowest_bit(shardpress::ballot(aligned.position == warp_max(aligned.position)))) return;
  call.links[segment].last_header = header;
  call.links[segment].start = aligned.within ? aligned : header ? State{header, State::MEMBER} : State{};
}

struct Counter {
  u32 nbytes, members, ended_nbytes, passes;

  SP_DEVICE Stop take_tokens(TokensDecoder decoder, u32& position, u32 limit) {
    return decoder.measure(position, limit, nbytes, passes);
  }
  SP_DEVICE bool take_stored(Section stored) {
    nbytes += stored.end - stored.at;
    return true;
  }
  SP_DEVICE void end_member(u32) { members++, ended_nbytes = nbytes; }
};

SP_DEVICE u32 last_header_before(const Link* links, u32 segment) {
  for (u32 end = segment; end; end -= min(end, WARP_SIZE))
    if (const u32 header = warp_max(lane_id() < end ? links[end - 1 - lane_id()].last_header : 0)) return header;
  return 0;
}

// One warp a segment. One in which nothing starts is taken to lie within the last block that was found, or else within
// fixed ones. Tokens that are read from a wrong bit soon fall into step, so a walk from a little earlier is the guess.
SP_TEAM_KERNEL(gzip_guess, Warps, 32)(const SurveyCall call) {
  constexpr u32 RUN_UP_BITS = TokensDecoder::ROUND_BITS / 2;
  __shared__ Walker::Blocks::Shared shared[Warps::WARPS];
  const u32 segment = own_number(), boundary = call.start_of(segment);
  if (segment >= call.segments) return;
  State state = call.start;
  if (segment > call.segment_of(call.start.position)) {
    if (call.links[segment].start.within) return;
    const u32 header = last_header_before(call.links, segment);
    if (header) state = {header, State::MEMBER};
    if (state.position + RUN_UP_BITS + HeaderReader::MAX_BITS < boundary)
      state = {boundary - RUN_UP_BITS, header ? header : state.is_among_tokens() ? state.within : State::FIXED_BLOCK};
    Walker walker(shared[agreed_warp_id()], call.input());
    Counter unused{};
    while (state.position < boundary && walker.stride(state, boundary, unused)) continue;
    if (state.position < boundary) state = {};
  }
  __syncwarp();
  if (lane_id() == 0) call.links[segment].start = state;
}

// One warp a segment.
SP_TEAM_KERNEL(gzip_link, Warps, 32)(const SurveyCall call) {
  constexpr u32 PASSES_PER_STRIDE = 2;
  __shared__ Walker::Blocks::Shared shared[Warps::WARPS];
  const u32 segment = own_number();
  if (segment >= call.segments) return;
  Link& link = call.links[segment];
  Walker walker(shared[agreed_warp_id()], call.input());
  State state = link.start;
  Counter passed{};
  u32 next = Link::NO_NEXT, header_nbits = 0;
  while (state.within && next == Link::NO_NEXT && passed.nbytes < call.enough_nbytes &&
         passed.passes < call.enough_passes) {
    Counter counter = passed;
    if (!walker.stride(state, call.start_of(call.segment_of(state.position) + 1), counter)) break;
    passed = counter, passed.passes += PASSES_PER_STRIDE, header_nbits = walker.header_nbits();
    const u32 reached = call.segment_of(state.position);
    if (reached < call.segments && call.links[reached].start == state) next = reached;
  }
  if (lane_id() > 0) return;
  link.end = state, link.header_nbits = header_nbits, link.next = next;
  link.nbytes = passed.nbytes, link.members = passed.members, link.ended_nbytes = passed.ended_nbytes;
  link.passes = passed.passes;
}

// Mirrors PLACE and MEMBER_END in streams/gzip.py.
struct Place {
  u32 segment, start, reach, first_member;
};

struct Member {
  u32 end, stored_end;  // in the step's content, and in its input
  u32 checksum, size;
  u32 found_checksum;  // of what the step has of it
  u32 due;             // the stored end that a BGZF header declares, or 0
};

struct WriteCall {
  const u8* bytes;
  u64 nbytes;
  const Link* links;
  const Place* places;
  u64 count;
  Member* members;  // those that end in the step, and then the one that may go on
  u64 ended_members;
  lz::Cells step;
};

struct Writer {
  const Input in;
  const u8* const room;
  lz::CellWriter cells;
  Member* member;

  SP_DEVICE Stop take_tokens(TokensDecoder decoder, u32& position, u32 limit) {
    cells.take_literals_from(room);
    return decoder.execute(position, cells, limit);
  }
  SP_DEVICE bool take_stored(Section stored) {
    cells.take_literals_from(in.bytes);
    return cells.copy_literals(stored.at, stored.end - stored.at);
  }
  SP_DEVICE void end_member(u32 trailer_at) {
    const u32 checksum = in.integer(trailer_at, WORD_NBYTES), size = in.integer(trailer_at + WORD_NBYTES, WORD_NBYTES);
    if (lane_id() == 0) *member = {cells.written(), trailer_at + TRAILER_NBYTES, checksum, size, 0};
    member++;
    cells.begin_stream();
  }
};

// One warp a true link. Only a match that reaches too far can fail here.
SP_TEAM_KERNEL(gzip_write, Warps, 32)(const WriteCall call) {
  __shared__ Walker::Blocks::Shared all_shared[Warps::WARPS];
  Walker::Blocks::Shared& shared = all_shared[agreed_warp_id()];
  const u32 number = own_number();
  if (number >= call.count) return;
  if (number == 0 && lane_id() == 0) call.members[call.ended_members] = {u32(call.step.nbytes)};
  const Place place = call.places[number];
  const Link& link = call.links[place.segment];
  const Input in{call.bytes, u32(call.nbytes)};
  Writer writer{in,
                shared.room.literals,
                {shared.copier, call.step, place.start, place.start + link.nbytes, place.reach},
                call.members + place.first_member};
  Walker walker(shared, in);
  const u32 end = link.end.position;
  State state = link.start;
  while (state.position < end && walker.stride(state, end, writer)) continue;
  if (state.position != end && lane_id() == 0) call.step.fail_at(0);
}

struct ChecksumCall {
  const u8* content;
  u64 tile_nbytes;
  Member* members;
  u64 ended_members;
  lz::Cells step;
};

// One warp a tile of the content, once that is resolved. It adds its share to the CRC of each member that it overlaps.
SP_TEAM_KERNEL(gzip_checksum, Warps, 32)(const ChecksumCall call) {
  u32 at = own_number() * u32(call.tile_nbytes);
  const u32 tile_end = min(at + u32(call.tile_nbytes), call.step.sound_nbytes());
  for (u32 first = 0; at < tile_end;) {
    for (u32 last = u32(call.ended_members); first < last;) {
      const u32 middle = (first + last) / 2;
      if (call.members[middle].end > at)
        last = middle;
      else
        first = middle + 1;
    }
    Member& member = call.members[first];
    const u32 end = min(member.end, tile_end), own = crc::warp_checksum<crc::IEEE>(call.content + at, end - at);
    const u32 share = end < member.end ? crc::carried_past<crc::IEEE>(own, member.end - end) : own;
    if (lane_id() == 0) atomicXor(&member.found_checksum, share);
    at = end;
  }
}

struct DuesCall {
  const u8* bytes;
  u64 nbytes;
  u64 first_at;  // the host knows whether a member starts there
  Member* members;
  u64 ended_members;
};

// One thread a member. It looks only for the header that every writer of BGZF uses.
SP_TEAM_KERNEL(gzip_find_dues, Warps, 32)(const DuesCall call) {
  const u32 number = blockIdx.x * Warps::THREADS + threadIdx.x;
  if (number > call.ended_members) return;
  const Input in{call.bytes, u32(call.nbytes)};
  const u32 start = number ? call.members[number - 1].stored_end : u32(call.first_at),
            extra = start + GZIP_HEADER_NBYTES;
  const u64 fields = u64(in.integer(extra + WORD_NBYTES, WORD_NBYTES)) << 32 | in.integer(extra, WORD_NBYTES);
  const bool is_bgzf = in.byte(start + GZIP_MAGIC_NBYTES) & HAS_EXTRA && fields << 16 == BGZF_EXTRA << 16;
  call.members[number].due = is_bgzf ? start + u32(fields >> 48) + 1 : 0;
}
