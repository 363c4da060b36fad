// The Huffman builder and the bit writer on their own, with a warp and with a block, at Deflate's sizes too.
#include "../../src/shardpress/codecs/primitives/bit_writer.cuh"
#include "../../src/shardpress/codecs/primitives/huffman.cuh"

using namespace shardpress;

struct LengthsCall {
  const u32* counts;
  u8* lengths;
  u64 unused;  // the emulator passes no struct in registers
};

using Team32 = Warp;
using Team96 = Block<96>;
using Team512 = Block<512>;

template <class Builder, u32 SYMBOLS>
SP_DEVICE void build_lengths(typename Builder::Shared& shared, const LengthsCall& call) {
  const auto& counts = reinterpret_cast<const u32(*)[SYMBOLS]>(call.counts)[blockIdx.x];
  Builder::build(shared, counts, reinterpret_cast<u8(*)[SYMBOLS]>(call.lengths)[blockIdx.x]);
}

#define LENGTHS_KERNEL(SYMBOLS, MAX_BITS, THREADS)                                                   \
  extern "C" __global__ void lengths_##SYMBOLS##_##MAX_BITS##_by_##THREADS(const LengthsCall call) { \
    using Builder = huffman::LengthBuilder<Team##THREADS, SYMBOLS, MAX_BITS>;                        \
    __shared__ Builder::Shared shared;                                                               \
    build_lengths<Builder, SYMBOLS>(shared, call);                                                   \
  }
LENGTHS_KERNEL(32, 7, 32)
LENGTHS_KERNEL(256, 11, 32)
LENGTHS_KERNEL(288, 15, 32)
LENGTHS_KERNEL(288, 15, 512)

struct BitsCall {
  const u64* values;  // two for each thread in each round
  const u64* counts;
  u64 rounds;
  u8* out;
  u64 capacity;
  u64* nbytes;
};

template <class Team>
SP_DEVICE void write_bits(typename BitWriter<Team>::Shared& shared, const BitsCall& call) {
  BitWriter<Team> writer(shared, call.out, u32(call.capacity));
  for (u32 i = 2 * Team::thread(); i < call.rounds * 2 * Team::THREADS; i += 2 * Team::THREADS)
    writer.append_each({call.values[i], u32(call.counts[i])}, {call.values[i + 1], u32(call.counts[i + 1])});
  const u32 nbytes = writer.finish();
  if (Team::thread() == 0) *call.nbytes = nbytes;
}

#define BITS_KERNEL(THREADS)                                                \
  extern "C" __global__ void write_bits_by_##THREADS(const BitsCall call) { \
    __shared__ BitWriter<Team##THREADS>::Shared shared;                     \
    write_bits<Team##THREADS>(shared, call);                                \
  }
BITS_KERNEL(32)
BITS_KERNEL(96)
