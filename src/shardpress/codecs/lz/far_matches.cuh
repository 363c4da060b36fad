// Candidates from anywhere earlier in a long chunk, so that its blocks can be parsed at the same time.
//
// Each group of positions is sampled where its bytes hash lowest, so two copies of a passage mostly agree on their
// samples. Three passes clear a table, enter all samples in it, and look each one up. The chunk is cut into regions,
// and a row of the table has a slot for each. A slot keeps its earliest sample, whatever order the threads run in.
#pragma once
#include "candidates.cuh"

namespace shardpress {
namespace lz {

// Mirrors Search in zstd/long_frames/__init__.py.
struct FarSearch {
  u64 group_bits;     // a group has 2 to 16 positions
  u64 hashed_nbytes;  // from 5 to 12
  u64 tries;          // how many regions' candidates are compared; with 1, the nearest is taken unseen
};

// For each group, the distance to a candidate and the position within the group that has it.
class FarLinks {
  static constexpr u32 PLACE_BITS = 4;

 public:
  __host__ __device__ static constexpr u32 nbytes_for(u32 nbytes, u32 group_bits) {
    return round_up(((nbytes >> group_bits) + 1) * sizeof(u32), VECTOR_NBYTES);
  }

  FarLinks() = default;
  SP_DEVICE FarLinks(u8* scratch, u32 group_bits) : links_(reinterpret_cast<u32*>(scratch)), group_bits_(group_bits) {}

  SP_DEVICE void store(u32 position, u32 distance) const {
    links_[position >> group_bits_] = distance << PLACE_BITS | place_of(position);
  }

  // 0 if the position has no candidate.
  SP_DEVICE u32 distance_at(u32 position) const {
    const u32 link = links_[position >> group_bits_];
    return (link & low_bits(PLACE_BITS)) == place_of(position) ? link >> PLACE_BITS : 0;
  }

  // The whole team calls it.
  template <class Team>
  SP_DEVICE void prefetch_tile(const Tile& tile) const {
    constexpr u32 SECTOR_LINKS = 8;
    const u32 at = tile.start + (Team::thread() * SECTOR_LINKS << group_bits_);
    if (at < min(tile.start + TILE_NBYTES<Team>, tile.limit)) prefetch(links_ + (at >> group_bits_));
  }

 private:
  SP_DEVICE u32 place_of(u32 position) const { return position & low_bits(group_bits_); }

  u32* links_ = nullptr;
  u32 group_bits_ = 0;
};

// For a chunk of up to 16 MiB. Every pass takes it in pieces, each with a team of its own.
template <class Team>
class FarTable {
  static constexpr u32 REGIONS = 8, SLOT_TAG_BITS = 11, EMPTY = ~0u;
  static constexpr u32 MARGIN_NBYTES = 32;  // at either end of the chunk, for the loads to stray into

  struct alignas(VECTOR_NBYTES) Row {
    u32 slots[REGIONS];  // a position within the region, then a tag
  };

  struct Sample {
    u32 position;
    u32 row;
    u32 tag;
  };

 public:
  static constexpr u32 PIECE_NBYTES = TILE_NBYTES<Team>;

  // `scratch` is aligned, and has four bytes for each group.
  SP_DEVICE FarTable(const u8* in, u32 nbytes, u8* scratch, const FarSearch& search)
      : in_(in),
        nbytes_(nbytes),
        rows_(reinterpret_cast<Row*>(scratch)),
        group_bits_(search.group_bits),
        hashed_nbytes_(search.hashed_nbytes),
        tries_(search.tries),
        row_count_((nbytes >> group_bits_) / REGIONS),
        region_nbytes_(round_up((nbytes + REGIONS - 1) / REGIONS, PIECE_NBYTES)) {}

  // Empties as much of the table as the piece from `start` on has groups.
  SP_DEVICE void clear(u32 start) const {
    constexpr u32 VECTOR_SLOTS = VECTOR_NBYTES / sizeof(u32);
    const u32 end = min((start + PIECE_NBYTES) >> group_bits_, row_count_ * REGIONS) / VECTOR_SLOTS;
    for (u32 i = (start >> group_bits_) / VECTOR_SLOTS + Team::thread(); i < end; i += Team::THREADS)
      reinterpret_cast<uint4*>(rows_)[i] = make_uint4(EMPTY, EMPTY, EMPTY, EMPTY);
  }

  // Enters the piece's samples. Atomics on one address queue up, so a sample stays out if its team has met an earlier
  // one of its row.
  SP_DEVICE void enter(u32 start) const {
    constexpr u32 SEEN_ROWS = 1024, GROUP_BITS = 12;  // of a group's number within the piece
    __shared__ u32 seen[SEEN_ROWS];
    for (u32 i = Team::thread(); i < SEEN_ROWS; i += Team::THREADS) seen[i] = EMPTY;
    const u32 rows_end = min(((start + PIECE_NBYTES) >> group_bits_) / REGIONS, row_count_);
    for (u32 row = (start >> group_bits_) / REGIONS + Team::thread(); row < rows_end; row += Team::THREADS)
      prefetch(rows_ + row);
    Team::sync();
    const u32 region = start / region_nbytes_;
#pragma unroll 2
    for (u32 number = Team::thread(); number < PIECE_NBYTES >> group_bits_; number += Team::THREADS) {
      const u32 group = start + (number << group_bits_);
      if (!has_sample(group)) continue;
      const Sample sample = sample_of(group);
      const u32 own = sample.row << GROUP_BITS | number, other = atomicExch(&seen[sample.row % SEEN_ROWS], own);
      const bool is_common = other >> GROUP_BITS == sample.row;
      if (is_common && other < own) continue;
      const u32 key = (sample.position - region * region_nbytes_) << SLOT_TAG_BITS | sample.tag;
      u32& slot = rows_[sample.row].slots[region];
      if (!is_common || slot > key) atomicMin(&slot, key);
    }
  }

  // Links each of the piece's groups to a candidate, or to none.
  SP_DEVICE void look_up(u32 start, const FarLinks& links) const {
    const u32 end = min(start + PIECE_NBYTES, nbytes_);
#pragma unroll 2
    for (u32 group = start + (Team::thread() << group_bits_); group < end; group += Team::THREADS << group_bits_) {
      const Sample sample = has_sample(group) ? sample_of(group) : Sample{group, 0, EMPTY};
      links.store(sample.position, tries_ > 1 ? best_distance(sample) : nearest_distance(sample));
    }
  }

 private:
  SP_DEVICE bool has_sample(u32 group) const { return group >= MARGIN_NBYTES && group + 2 * MARGIN_NBYTES <= nbytes_; }

  SP_DEVICE Sample sample_of(u32 group) const {
    constexpr u32 PLACES = 16, SCRAMBLE = 0x9E3779B9;  // so that zeros do not always hash lowest
    u32 lowest = ~0u;
    for (u32 at = 0; at < 1u << group_bits_; at += WORD_NBYTES) {
      const Words<2> words = in_.load<2>(group + at);
#pragma unroll
      for (u32 i = 0; i < WORD_NBYTES; i++)
        if (i < 1u << group_bits_)
          lowest = min(lowest, ((hash_at<WORD_NBYTES>(words, i) ^ SCRAMBLE) & -PLACES) | (at + i));
    }
    const u32 position = group + lowest % PLACES;
    const Words<3> words = in_.load<3>(position);
    const u32 second = words.at[1] & low_bits(8 * (hashed_nbytes_ - WORD_NBYTES));
    const u32 third = words.at[2] & low_bits(8 * (max(hashed_nbytes_, 2 * WORD_NBYTES) - 2 * WORD_NBYTES));
    const u32 sum = words.at[0] * 2654435761u + second * 2246822519u + third * 3266489917u;
    const u32 hash = (sum ^ sum >> 15) * 668265263u;
    return {position, __umulhi(hash, row_count_), hash & low_bits(SLOT_TAG_BITS)};
  }

  // The slot's position, if it has the sample's tag and comes before it, and otherwise 0.
  SP_DEVICE u32 source_in(u32 slot, u32 region, const Sample& sample) const {
    const u32 source = region * region_nbytes_ + (slot >> SLOT_TAG_BITS);
    return (slot & low_bits(SLOT_TAG_BITS)) == sample.tag && source < sample.position ? source : 0;
  }

  SP_DEVICE u32 nearest_distance(const Sample& sample) const {
    const Row row = rows_[sample.row];
    u32 nearest = 0;
#pragma unroll
    for (u32 region = 0; region < REGIONS; region++)
      nearest = max(nearest, source_in(row.slots[region], region, sample));
    return nearest ? sample.position - nearest : 0;
  }

  SP_DEVICE u32 best_distance(const Sample& sample) const {
    constexpr u32 EARLIER_WORDS = 2, EARLIER_NBYTES = EARLIER_WORDS * WORD_NBYTES, BYTE_WORTH = 5;
    const Row row = rows_[sample.row];
    u32 regions = 0;
#pragma unroll
    for (u32 region = 0; region < REGIONS; region++)
      if (source_in(row.slots[region], region, sample)) regions |= 1u << region;
    if (!regions) return 0;

    const auto here = in_.load<EARLIER_WORDS + COMPARE_WORDS>(sample.position - EARLIER_NBYTES);
    u32 best = 0, best_worth = 0;
    for (u32 tried = 0; regions && tried < tries_; tried++) {
      const u32 region = highest_bit(regions), source = source_in(rows_[sample.row].slots[region], region, sample);
      const auto there = in_.load<EARLIER_WORDS + COMPARE_WORDS>(source - EARLIER_NBYTES);
      const u32 later = count_equal_from<EARLIER_WORDS>(here, there), distance = sample.position - source;
      const u32 worth = BYTE_WORTH * (later + count_equal_until<EARLIER_WORDS>(here, there)) + __clz(distance);
      if (worth > best_worth) best = distance, best_worth = worth;
      regions = later == COMPARE_NBYTES ? 0 : regions & low_bits(region);
    }
    return best;
  }

  const UnalignedWords in_;
  const u32 nbytes_;
  Row* const rows_;
  const u32 group_bits_, hashed_nbytes_, tries_, row_count_, region_nbytes_;
};

}  // namespace lz
}  // namespace shardpress
