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

struct Strands {
  GridCodes codes;
  GridSequence sequence;
  GridStart starts[GRID_MAX_STRANDS + 1];
  u32 warp_totals[2][Team::WARPS];
};

__shared__ Strands strands;

struct Tokens {
  GridToken* at;
  u32 count = 0;
  u32 turn = 0;  // two tables of totals take turns, so that a round needs one barrier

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
      if (codes[i]) settled(at)[first + __popc(votes[i] & low_bits(lane_id()))] = {own_point(position, i), codes[i]};
      first += __popc(votes[i]);
    }
  }
};

// A thread takes a strand. Afterwards `strands` says where each one's bytes go.
SP_OUTLINED void code_strands(Tokens tokens, bool has_signs) {
  const u32 count = grid_strands_in(tokens.count);
  Team::sync();
  for (u32 strand = Team::thread(); strand < count; strand += Team::THREADS)
    strands.starts[strand].position = strand ? tokens.at[strand * GRID_STRAND_TOKENS - 1].position + 1 : 0;
  u32 nbytes = 0;
  for (u32 first = 0; first < count; first += Team::THREADS) {
    Team::sync();
    const u32 strand = first + Team::thread();
    u32 own_nbytes = 0;
    if (strand < count)
      own_nbytes =
          grid_write_strand(settled(tokens.at + strand * GRID_STRAND_TOKENS), grid_tokens_of(strand, tokens.count),
                            strands.starts[strand].position, &strands.codes, has_signs);
    const Scanned scanned = team_scan<Sum, Team>(own_nbytes, strands.warp_totals[0]);
    if (strand < count) strands.starts[strand].offset = nbytes + scanned.before;
    nbytes += scanned.total;
  }
  if (Team::thread() == 0) strands.sequence = {tokens.count, nbytes}, strands.starts[count].offset = nbytes;
}

// Writes the coded strands at a cursor in shared memory, and returns whether they fit. A warp copies a strand.
SP_OUTLINED bool put_sequence(GridCursor& cursor, Tokens tokens) {
  const GridStart* starts = strands.starts;
  if (Team::thread() == 0) grid_transfer_sequence(&cursor, &strands.sequence, tile.header.count);
  if (Team::any(Team::thread() == 0 && cursor.has_failed)) return false;
  u8* out = settled(cursor.data + cursor.at - strands.sequence.nbytes);
  const u32 count = grid_strands_in(tokens.count);
  for (u32 strand = 1 + Team::thread(); strand < count; strand += Team::THREADS)
    grid_transfer_start(&strands.sequence, strand, starts[strand], true);
  for (u32 strand = Team::agreed_warp(); strand < count; strand += Team::WARPS)
    copy_bytes<WARP_SIZE>(out + starts[strand].offset,
                          reinterpret_cast<const u8*>(settled(tokens.at + strand * GRID_STRAND_TOKENS)),
                          starts[strand + 1].offset - starts[strand].offset, lane_id());
  Team::sync();
  return true;
}

}  // namespace shardpress::grid
