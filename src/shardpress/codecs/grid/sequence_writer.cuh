// Collects a sequence's tokens in scratch, and codes them there. The whole team makes every call.
#pragma once
#include "strand_writer.h"
#include "team.cuh"

namespace shardpress::grid {

__host__ __device__ constexpr GridCodes make_codes() {
  GridCodes codes{};
  grid_make_tables(&codes, nullptr);
  return codes;
}

__device__ constexpr GridCodes CODES = make_codes();

// Passes take turns, so each has a list of tokens, which lies at its first position. Any other sequence is list 0.
struct Strands {
  GridCodes codes;
  GridSequence sequence;
  u32 list_counts[GRID_MAX_PASSES];
  u32 list_ends[GRID_MAX_PASSES], list_gaps[GRID_MAX_PASSES];  // by the tokens' numbers in the sequence
  GridStart starts[GRID_MAX_STRANDS + 1];
  u32 warp_totals[2][Team::WARPS];
};

__shared__ Strands strands;

// A barrier must pass before the first list is opened.
SP_DEVICE void clear_lists() {
  if (Team::thread() < GRID_MAX_PASSES) strands.list_counts[Team::thread()] = 0;
}

// A list while rounds are appended to it. A barrier must pass between closing one and opening the next.
struct TokenList {
  GridToken* tokens;
  u32 number, count;
  u32 turn = 0;  // two tables of totals take turns, so that a round needs one barrier

  SP_DEVICE TokenList(GridToken* all, u32 number, u32 first_position)
      : tokens(settled(all + first_position)), number(number), count(strands.list_counts[number]) {}

  SP_DEVICE void close() const {
    if (Team::thread() == 0) strands.list_counts[number] = count;
  }

  // Appends those of a round's codes that are not zero. The round begins at `position`.
  SP_DEVICE void append(u32 position, const i32 (&codes)[POINTS]) {
    u32 votes[POINTS], in_warp = 0;
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) votes[i] = ballot(codes[i]), in_warp += __popc(votes[i]);
    if (lane_id() == 0) strands.warp_totals[turn][Team::warp()] = in_warp;
    Team::sync();
    const u32 total = lane_id() < Team::WARPS ? strands.warp_totals[turn][lane_id()] : 0;
    u32 first = count + warp_sum(lane_id() < Team::warp() ? total : 0);
    count += warp_sum(total), turn ^= 1;
#pragma unroll
    for (u32 i = 0; i < POINTS; i++) {
      if (codes[i]) tokens[first + __popc(votes[i] & low_bits(lane_id()))] = {own_point(position, i), codes[i]};
      first += __popc(votes[i]);
    }
  }
};

// Finds tokens by their rising numbers in the sequence.
struct TokenFinder {
  GridToken* all;
  u32 list = 0, end = strands.list_ends[0], gap = strands.list_gaps[0];

  SP_DEVICE GridToken* find(u32 number) {
    while (number >= end) end = strands.list_ends[++list], gap = strands.list_gaps[list];
    return all + gap + number;
  }
};

// Returns its bytes. Each group of tokens is loaded while the one before it is coded.
SP_DEVICE u32 code_strand(GridToken* tokens, u32 strand, bool has_signs) {
  constexpr u32 GROUP = 4, PREFETCHED = 32;
  const u32 first = strand * GRID_STRAND_TOKENS, end = first + grid_tokens_of(strand, strands.sequence.tokens);
  TokenFinder finder{tokens};
  GridStrandWriter writer = grid_strand_writer(finder.find(first), strands.starts[strand].position);
  uint2 next[GROUP];
  const auto load = [&](u32 at) {
#pragma unroll
    for (u32 i = 0; i < GROUP; i++) next[i] = *reinterpret_cast<const uint2*>(finder.find(min(at + i, end - 1)));
  };
  load(first);
  for (u32 at = first; at < end; at += GROUP) {
    uint2 group[GROUP];
#pragma unroll
    for (u32 i = 0; i < GROUP; i++) group[i] = next[i];
    load(at + GROUP);
    if (at + PREFETCHED < end) prefetch(tokens + finder.gap + at + PREFETCHED);
#pragma unroll
    for (u32 i = 0; i < GROUP; i++)
      if (at + i < end)
        grid_write_token(&writer, &strands.codes, {group[i].x, i32(group[i].y)}, has_signs, at + i == first);
  }
  return grid_finish_strand(&writer);
}

// A thread takes a strand. Afterwards `strands` says where each one's bytes go.
SP_OUTLINED void code_strands(GridToken* tokens, bool are_in_passes, bool has_signs) {
  tokens = settled(tokens);
  Team::sync();
  if (Team::agreed_warp() == 0) {
    const u32 list = lane_id(), own = list < GRID_MAX_PASSES ? strands.list_counts[list] : 0, end = warp_scan<Sum>(own);
    if (list < GRID_MAX_PASSES)
      strands.list_ends[list] = end,
      strands.list_gaps[list] = own && are_in_passes ? tile.passes[list].first - (end - own) : 0;
    if (list == GRID_MAX_PASSES) strands.sequence.tokens = end;
  }
  Team::sync();
  const u32 count = grid_strands_in(strands.sequence.tokens);
  for (u32 strand = Team::thread(); strand < count; strand += Team::THREADS)
    strands.starts[strand].position =
        strand ? TokenFinder{tokens}.find(strand * GRID_STRAND_TOKENS - 1)->position + 1 : 0;
  u32 nbytes = 0;
  for (u32 first = 0; first < count; first += Team::THREADS) {
    Team::sync();
    const u32 strand = first + Team::thread();
    const u32 own_nbytes = strand < count ? code_strand(tokens, strand, has_signs) : 0;
    const Scanned scanned = team_scan<Sum, Team>(own_nbytes, strands.warp_totals[0]);
    if (strand < count) strands.starts[strand].offset = nbytes + scanned.before;
    nbytes += scanned.total;
  }
  if (!count) Team::sync();  // the loop's barriers otherwise end the reading of `sequence`, which put_counts writes
  if (Team::thread() == 0) strands.sequence.nbytes = strands.starts[count].offset = nbytes;
}

// Moves a cursor in shared memory over the sequence, of which it writes only the counts. Returns whether all fits.
SP_OUTLINED bool put_counts(GridCursor& cursor) {
  if (Team::thread() == 0) grid_transfer_sequence(&cursor, &strands.sequence, tile.header.count);
  Team::sync();
  return !Team::any(cursor.has_failed);
}

// Writes the coded strands at such a cursor, and returns whether they fit. A warp copies a strand.
SP_OUTLINED bool put_sequence(GridCursor& cursor, GridToken* tokens) {
  const GridStart* starts = strands.starts;
  if (!put_counts(cursor)) return false;
  u8* out = settled(cursor.data + cursor.at - strands.sequence.nbytes);
  const u32 count = grid_strands_in(strands.sequence.tokens);
  TokenFinder finder{settled(tokens)};
  for (u32 strand = 1 + Team::thread(); strand < count; strand += Team::THREADS)
    grid_transfer_start(&strands.sequence, strand, starts[strand], true);
  for (u32 strand = Team::agreed_warp(); strand < count; strand += Team::WARPS)
    copy_bytes<WARP_SIZE>(out + starts[strand].offset,
                          reinterpret_cast<const u8*>(finder.find(strand * GRID_STRAND_TOKENS)),
                          starts[strand + 1].offset - starts[strand].offset, lane_id());
  Team::sync();
  return true;
}

}  // namespace shardpress::grid
