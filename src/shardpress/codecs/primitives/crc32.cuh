// Reflected 32-bit CRCs, one warp or one team to a range.
//
// A CRC is linear, so each word of a 512-byte row keeps its own remainder and the remainders are folded
// at the end. The lookup tables are 5 bits wide: they sit in registers, one entry a lane, read by shuffles.
#pragma once
#include "bytes.cuh"
#include "team.cuh"

namespace shardpress {
namespace crc {

constexpr u32 IEEE = 0xedb88320u;        // zlib, gzip, PNG
constexpr u32 CASTAGNOLI = 0x82f63b78u;  // framed Snappy, Zarr

constexpr u32 DIGIT_BITS = 5;
constexpr u32 DIGITS = 7;
constexpr u32 ROW_NBYTES = WARP_SIZE * VECTOR_NBYTES;
constexpr u32 SPANS = 8;  // tables for 4, 8, ... 512 bytes
constexpr u32 ROWS_IN_FLIGHT = 4;

__host__ __device__ constexpr u32 times_x(u32 remainder, u32 polynomial) {
  return remainder >> 1 ^ (remainder & 1 ? polynomial : 0);
}

__host__ __device__ constexpr u32 multiply(u32 a, u32 b, u32 polynomial) {
  u32 product = 0;
  for (; a; a <<= 1, b = times_x(b, polynomial)) product ^= a >> 31 ? b : 0;
  return product;
}

// entries[span][digit][value]: what that digit of a remainder becomes after (4 << span) zero bytes.
struct Tables {
  u32 entries[SPANS][DIGITS][WARP_SIZE];
  u32 powers[WARP_SIZE];  // what a remainder is multiplied by in 2^i zero bytes
};

__host__ __device__ constexpr Tables make_tables(u32 polynomial) {
  Tables tables{};
  u32 power = polynomial;  // x^32
  for (u32 span = 0; span < SPANS; span++, power = multiply(power, power, polynomial))
    for (u32 digit = 0; digit < DIGITS; digit++)
      for (u32 value = 0; value < WARP_SIZE; value++)
        tables.entries[span][digit][value] = multiply(value << DIGIT_BITS * digit, power, polynomial);
  power = 1u << 23;  // x^8
  for (u32 i = 0; i < WARP_SIZE; i++, power = multiply(power, power, polynomial)) tables.powers[i] = power;
  return tables;
}

template <u32 POLYNOMIAL>
__device__ const Tables TABLES = make_tables(POLYNOMIAL);

// Moves each lane's remainder past `nbytes` zero bytes, a power of two from 4 to 512.
template <u32 POLYNOMIAL>
struct Advance {
  u32 entries[DIGITS];

  SP_DEVICE explicit Advance(u32 nbytes) {
    const u32 span = lowest_bit(nbytes / WORD_NBYTES);
#pragma unroll
    for (u32 digit = 0; digit < DIGITS; digit++) entries[digit] = TABLES<POLYNOMIAL>.entries[span][digit][lane_id()];
  }

  SP_DEVICE u32 operator()(u32 remainder) const {
    u32 advanced = 0;
#pragma unroll
    for (u32 digit = 0; digit < DIGITS; digit++) advanced ^= from_lane(entries[digit], remainder >> DIGIT_BITS * digit);
    return advanced;
  }
};

template <u32 POLYNOMIAL>
SP_DEVICE u32 absorb_bytes(u32 remainder, const u8* bytes, u32 nbytes) {
  for (u32 i = 0; i < nbytes; i++) {
    remainder ^= bytes[i];
#pragma unroll
    for (u32 bit = 0; bit < 8; bit++) remainder = times_x(remainder, POLYNOMIAL);
  }
  return remainder;
}

// Joins the 128 remainders of the last row into the remainder after it.
template <u32 POLYNOMIAL>
SP_DEVICE u32 fold_row(uint4 columns) {
  const Advance<POLYNOMIAL> past_word(WORD_NBYTES);
  u32 remainder = past_word(columns.x);
  remainder = past_word(remainder ^ columns.y);
  remainder = past_word(remainder ^ columns.z);
  remainder = past_word(remainder ^ columns.w);
  for (u32 lanes = 1; lanes < WARP_SIZE; lanes *= 2) {
    const Advance<POLYNOMIAL> past_lanes(lanes * VECTOR_NBYTES);
    remainder ^= from_lane(past_lanes(remainder), lane_id() - lanes);
  }
  return from_lane(remainder, WARP_SIZE - 1);
}

// `count` must not be 0.
template <u32 POLYNOMIAL>
SP_DEVICE u32 absorb_vectors(u32 remainder, const uint4* vectors, u64 count) {
  // The first row is the short one, since leading zeros change no remainder.
  const u32 lane = lane_id(), first_lane = -u32(count) % WARP_SIZE;
  uint4 columns = lane >= first_lane ? vectors[lane - first_lane] : make_uint4(0, 0, 0, 0);
  if (lane == first_lane) columns.x ^= remainder;

  const Advance<POLYNOMIAL> past_row(ROW_NBYTES);
  const uint4* next = vectors + (WARP_SIZE - first_lane) + lane;
#pragma unroll ROWS_IN_FLIGHT
  for (u64 rows = (count - 1) / WARP_SIZE; rows; rows--, next += WARP_SIZE) {
    const uint4 row = *next;
    columns.x = past_row(columns.x) ^ row.x;
    columns.y = past_row(columns.y) ^ row.y;
    columns.z = past_row(columns.z) ^ row.z;
    columns.w = past_row(columns.w) ^ row.w;
  }
  return fold_row<POLYNOMIAL>(columns);
}

// All lanes call it with the same range and get its CRC. Reads nothing outside the range.
template <u32 POLYNOMIAL>
SP_DEVICE u32 warp_checksum(const u8* bytes, u64 nbytes) {
  const u32 head = u32(min(u64(until_aligned(bytes, VECTOR_NBYTES)), nbytes));
  const u64 vectors = (nbytes - head) / VECTOR_NBYTES;
  const u64 tail = head + vectors * VECTOR_NBYTES;

  u32 remainder = absorb_bytes<POLYNOMIAL>(~0u, bytes, head);
  if (vectors) remainder = absorb_vectors<POLYNOMIAL>(remainder, reinterpret_cast<const uint4*>(bytes + head), vectors);
  return ~absorb_bytes<POLYNOMIAL>(remainder, bytes + tail, u32(nbytes - tail));
}

// All lanes call it. Returns what a range's CRC adds to that of the same range with `nbytes` more after it.
template <u32 POLYNOMIAL>
SP_DEVICE u32 carried_past(u32 checksum, u32 nbytes) {
  constexpr u32 ONE = 1u << 31;
  u32 factor = nbytes >> lane_id() & 1 ? TABLES<POLYNOMIAL>.powers[lane_id()] : ONE;
#pragma unroll 1
  for (u32 lanes = 1; lanes < WARP_SIZE; lanes *= 2)
    factor = multiply(factor, __shfl_xor_sync(ALL_LANES, factor, lanes), POLYNOMIAL);
  return multiply(factor, checksum, POLYNOMIAL);
}

// The whole team calls it with the same range and gets its CRC. Each warp takes a slice.
template <u32 POLYNOMIAL, class Team>
SP_DEVICE u32 team_checksum(const u8* bytes, u64 nbytes) {
  if (Team::WARPS == 1 || nbytes >> 31) return warp_checksum<POLYNOMIAL>(bytes, nbytes);
  __shared__ u32 of_warps[Team::WARPS];
  const u32 slice_nbytes = round_up(u32(nbytes) / Team::WARPS + 1, ROW_NBYTES);
  const u32 start = min(Team::agreed_warp() * slice_nbytes, u32(nbytes)), end = min(start + slice_nbytes, u32(nbytes));
  const u32 own = carried_past<POLYNOMIAL>(warp_checksum<POLYNOMIAL>(bytes + start, end - start), nbytes - end);
  if (lane_id() == 0) of_warps[Team::warp()] = own;
  Team::sync();
  return warp_reduce<Xor>(lane_id() < Team::WARPS ? of_warps[lane_id()] : 0);
}

// The kernels that checksum chunks come in two forms: NAME with a warp for each chunk, and NAME_long with a block.
// Both call BODY<Team>(call, index).
#define SP_CHECKSUM_KERNELS(NAME, BODY, CALL)                         \
  SP_TEAM_KERNEL(NAME, Block<64>, 2)(const CALL call) {               \
    BODY<Warp>(call, u64(blockIdx.x) * Block<64>::WARPS + warp_id()); \
  }                                                                   \
  SP_TEAM_KERNEL(NAME##_long, Block<1024>, 32)(const CALL call) { BODY<Block<1024>>(call, blockIdx.x); }

}  // namespace crc
}  // namespace shardpress
