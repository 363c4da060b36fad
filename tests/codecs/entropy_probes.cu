// The Huffman builder and the bit writer on their own, with one warp, at Deflate's sizes too.
#include "../../src/shardpress/codecs/primitives/bit_writer.cuh"
#include "../../src/shardpress/codecs/primitives/huffman.cuh"

using namespace shardpress;

struct LengthsCall {
  const u32* counts;
  u8* lengths;
  u64 unused;  // the emulator passes no struct in registers
};

template <u32 SYMBOLS, u32 MAX_BITS>
SP_DEVICE void build_lengths(typename huffman::LengthBuilder<SYMBOLS, MAX_BITS>::Shared& shared,
                             const LengthsCall& call) {
  const auto& counts = reinterpret_cast<const u32(*)[SYMBOLS]>(call.counts)[blockIdx.x];
  huffman::LengthBuilder<SYMBOLS, MAX_BITS>::build(shared, counts,
                                                   reinterpret_cast<u8(*)[SYMBOLS]>(call.lengths)[blockIdx.x]);
}

#define LENGTHS_KERNEL(SYMBOLS, MAX_BITS)                                             \
  extern "C" __global__ void lengths_##SYMBOLS##_##MAX_BITS(const LengthsCall call) { \
    __shared__ huffman::LengthBuilder<SYMBOLS, MAX_BITS>::Shared shared;              \
    build_lengths<SYMBOLS, MAX_BITS>(shared, call);                                   \
  }
LENGTHS_KERNEL(32, 7)
LENGTHS_KERNEL(256, 11)
LENGTHS_KERNEL(288, 15)

struct BitsCall {
  const u64* values;  // two for each lane in each round
  const u64* counts;
  u64 rounds;
  u8* out;
  u64 capacity;
  u64* nbytes;
};

extern "C" __global__ void write_bits(const BitsCall call) {
  __shared__ BitWriter::Shared shared;
  BitWriter writer(shared, call.out, u32(call.capacity));
  for (u32 i = 2 * lane_id(); i < call.rounds * 2 * WARP_SIZE; i += 2 * WARP_SIZE)
    writer.append_each({call.values[i], u32(call.counts[i])}, {call.values[i + 1], u32(call.counts[i + 1])});
  const u32 nbytes = writer.finish();
  if (lane_id() == 0) *call.nbytes = nbytes;
}
