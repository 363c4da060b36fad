// A tile is 512 latents. A warp holds it in registers, a group of 16 in each lane.
#pragma once
#include "symbols.cuh"
#include "words.cuh"

namespace shardpress::numeric {

constexpr u32 GROUP_LENGTH = 16, TILE_LENGTH = GROUP_LENGTH * WARP_SIZE;
constexpr u32 WHOLE_GROUP = (1 << GROUP_LENGTH) - 1;
static_assert(TILE_LENGTH == ROW_LENGTH, "a latent and its symbol are in the same lane");

#define SP_FOR_GROUP(index) _Pragma("unroll") for (u32 index = 0; index < GROUP_LENGTH; index++)

template <class Word>
struct Group {
  Word at[GROUP_LENGTH];
};

SP_DEVICE u32 group_start() { return lane_id() * GROUP_LENGTH; }
SP_DEVICE bool group_is_live(u32 tile_length) { return group_start() < tile_length; }

// Bit `j` is set if the tile reaches to this lane's latent `j`.
SP_DEVICE u32 present_in_group(u32 tile_length) {
  return low_bits(tile_length - min(tile_length, group_start())) & WHOLE_GROUP;
}

// The low bits of a chunk's mode.
enum class MappingKind : u32 { identity = 1, magnitudes, quantised, scaled, decimal, dictionary };

enum class Predictor : u32 { frame = 0, delta = 1, delta_of_deltas = 2 };
constexpr u32 PREDICTORS = 3;

enum class ExceptionKind : u32 { none = 0, each_stored = 1, all_alike = 2 };

struct TileHeader {
  static constexpr u32 NBYTES = 3;

  Predictor predictor;
  u32 width_planes;
  ExceptionKind exceptions;
  bool has_base;
  u32 least_width, shift;

  SP_DEVICE static TileHeader parse(u32 bits) {
    return {Predictor(bits & 3), bits >> 2 & 7, ExceptionKind(bits >> 5 & 3),
            bool(bits >> 7 & 1), u8(bits >> 8), bits >> 16};
  }

  SP_DEVICE u32 bits() const {
    return u32(predictor) | width_planes << 2 | u32(exceptions) << 5 | has_base << 7 | least_width << 8 | shift << 16;
  }
};

// What a predictor knows before a latent.
template <class Word>
struct History {
  Word last = 0, slope = 0;

  SP_DEVICE static History after(const Group<Word>& latents) {
    const Word last = latents.at[GROUP_LENGTH - 1];
    return {last, last - latents.at[GROUP_LENGTH - 2]};
  }

  // All lanes call it together.
  SP_DEVICE static History after_tile(const Group<Word>& latents) {
    const History own = after(latents);
    return {from_lane(own.last, WARP_SIZE - 1), from_lane(own.slope, WARP_SIZE - 1)};
  }
};

// The size of a chunk's latents.
template <class Word>
struct LatentSize {
  u32 narrow_nbytes;

  SP_DEVICE u32 nbytes() const { return sizeof(Word) == sizeof(u64) ? sizeof(u64) : narrow_nbytes; }
  SP_DEVICE u32 bits() const { return 8 * nbytes(); }
  SP_DEVICE u32 spare_bits() const { return WORD_BITS<Word> - bits(); }
};

}  // namespace shardpress::numeric
