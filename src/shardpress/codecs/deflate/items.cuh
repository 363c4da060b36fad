// Shares out the writing of a batch of sequences, one for each thread.
//
// An item is a group of a sequence's literals or a piece of its match. The threads take the items in rows, whatever
// sequences they belong to, so a long run of literals keeps them all busy.
#pragma once
#include "../lz/parsed_block.cuh"
#include "../primitives/search.cuh"
#include "format.cuh"

namespace shardpress {
namespace deflate {

constexpr u32 GROUP_LITERALS = WORD_NBYTES;

SP_DEVICE u32 count_groups(u32 literal_nbytes) { return (literal_nbytes + GROUP_LITERALS - 1) / GROUP_LITERALS; }

// A match of any length, as matches that Deflate can hold. All but the first two are of the longest kind.
struct Pieces {
  u32 nbytes;

  SP_DEVICE u32 count() const { return (nbytes + LONGEST_MATCH_NBYTES - 1) / LONGEST_MATCH_NBYTES; }

  SP_DEVICE u32 nbytes_of(u32 piece) const {
    const u32 odd_nbytes = nbytes - (count() - 1) * LONGEST_MATCH_NBYTES;
    const u32 first_nbytes = max(odd_nbytes, SHORTEST_MATCH_NBYTES);
    return piece == 0 ? first_nbytes : LONGEST_MATCH_NBYTES - (piece == 1 ? first_nbytes - odd_nbytes : 0);
  }
};

// A sequence, with its places among the block's literals and among the batch's items.
struct alignas(VECTOR_NBYTES) PlacedSequence {
  u32 lengths;  // of the match, then 16 bits for the literals
  u32 distance;
  u32 first_literal;
  u32 first_item;

  SP_DEVICE u32 literal_nbytes() const { return u16(lengths); }
  SP_DEVICE Pieces pieces() const { return {lengths >> 16}; }
  SP_DEVICE u32 items() const { return count_groups(literal_nbytes()) + pieces().count(); }
};

// Finds the sequences that the items belong to. All threads make one, each with its own sequence; empty ones are last.
template <class Team>
class ItemOwners {
 public:
  struct Shared {
    PlacedSequence sequences[Team::THREADS];
    u32 item_ends[Team::THREADS];
  };

  SP_DEVICE ItemOwners(Shared& shared, const PlacedSequence& own) : shared_(shared) {
    shared_.sequences[Team::thread()] = own;
    shared_.item_ends[Team::thread()] = own.first_item + own.items();
    Team::sync();
  }

  // All threads call it for each row in turn. Past the last item they get any sequence.
  SP_DEVICE PlacedSequence of_row(u32 first_item) const {
    const u32 item = first_item + Team::thread();
    return shared_.sequences[count_at_most<Team::THREADS / 2>(shared_.item_ends, Team::THREADS - 1, item)];
  }

 private:
  Shared& shared_;
};

// A warp needs no search: one vote shows which of a row's items begin a sequence.
template <>
class ItemOwners<Warp> {
 public:
  struct Shared {};

  SP_DEVICE ItemOwners(Shared&, const PlacedSequence& own) : own_(own) {}

  SP_DEVICE PlacedSequence of_row(u32 first_item) {
    const u32 firsts = warp_or(shift_left_or_zero(own_.lengths != 0, own_.first_item - first_item));
    const u32 owner = earlier_owners_ + __popc(firsts & low_bits(lane_id() + 1)) - 1;
    earlier_owners_ += __popc(firsts);
    return {from_lane(own_.lengths, owner), from_lane(own_.distance, owner), from_lane(own_.first_literal, owner),
            from_lane(own_.first_item, owner)};
  }

 private:
  const PlacedSequence own_;
  u32 earlier_owners_ = 0;
};

}  // namespace deflate
}  // namespace shardpress
