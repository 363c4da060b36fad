// Finds the streams of each block of Blosc frames, and after they are decoded undoes the block's shuffle.
#include "../filters/bitshuffle.cuh"
#include "../primitives/batch.cuh"
#include "../primitives/input.cuh"

using namespace shardpress;
using namespace shardpress::filters;

enum class Shuffling : u64 { none = 0, bytes = 1, bits = 2 };  // mirrors blosc.py

constexpr u32 HEADER_NBYTES = 16, INTEGER_NBYTES = 4;

// Mirrors Blocks in blosc.py. The host has checked that each lies in the output, and its frame and entry in the input.
struct Blocks {
  enum Row { PLACES, SIZES, ITEM_SIZES, SHUFFLINGS, FRAME_OFFSETS, FRAME_SIZES, ENTRIES, STREAM_COUNTS, FIRST_STREAMS };
  const u64* table;
  u64 count;

  SP_DEVICE u64 at(Row row, u64 index) const { return table[row * count + index]; }
};

// A stream is either coded or plain, and has a size of 0 as the other. One that leaves its frame is neither.
struct Streams {
  enum Row { OFFSETS, PLACES, CODED_SIZES, PLAIN_SIZES, CAPACITIES, DECODED_SIZES, STATUSES };
  u64* table;
  u64 count;

  SP_DEVICE u64 at(Row row, u64 index) const { return table[row * count + index]; }

  SP_DEVICE bool is_whole(u64 index) const {
    const u64 nbytes = at(CAPACITIES, index);
    const bool is_decoded = nbytes && Status(at(STATUSES, index)) == Status::ok && at(DECODED_SIZES, index) == nbytes;
    return is_decoded || at(PLAIN_SIZES, index);
  }

  SP_DEVICE void set(u64 index, u64 offset, u64 stored_nbytes, u64 place, u64 nbytes) const {
    const bool is_plain = stored_nbytes == nbytes, is_coded = stored_nbytes && !is_plain;
    table[OFFSETS * count + index] = offset;
    table[PLACES * count + index] = place;
    table[CODED_SIZES * count + index] = is_coded ? stored_nbytes : 0;
    table[PLAIN_SIZES * count + index] = is_plain ? nbytes : 0;
    table[CAPACITIES * count + index] = is_coded ? nbytes : 0;
  }
};

struct FindCall {
  Blocks blocks;
  const u8* frames;
  Streams streams;
};

struct UnshuffleCall {
  Blocks blocks;
  const u8* shuffled;
  u8* out;
};

struct ReportCall {
  const u64* stream_bounds;  // a frame with a false header has no streams
  const u64* frame_sizes;    // 0 for one that fails its checksum
  Streams streams;
  Output out;
};

// One thread for each of Blosc's blocks, whose streams each follow their size.
extern "C" __global__ void __launch_bounds__(THREADS) blosc_find_streams(const FindCall call) {
  const Blocks& blocks = call.blocks;
  const u64 index = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= blocks.count) return;
  const u64 frame_offset = blocks.at(Blocks::FRAME_OFFSETS, index);
  const u64 first = blocks.at(Blocks::FIRST_STREAMS, index), count = blocks.at(Blocks::STREAM_COUNTS, index);
  const u64 place = blocks.at(Blocks::PLACES, index), nbytes = blocks.at(Blocks::SIZES, index) / count;
  const u64 entry = blocks.at(Blocks::ENTRIES, index);
  if (!entry) return call.streams.set(first, frame_offset + HEADER_NBYTES, nbytes, place, nbytes);

  const Input frame{call.frames + frame_offset, u32(blocks.at(Blocks::FRAME_SIZES, index))};
  u64 cursor = frame.integer(u32(entry), INTEGER_NBYTES);
  for (u64 stream = 0; stream < count; stream++) {
    const u64 start = cursor + INTEGER_NBYTES;
    cursor = start + (start <= frame.nbytes ? frame.integer(u32(cursor), INTEGER_NBYTES) : 0);
    const bool is_inside = cursor <= frame.nbytes;
    call.streams.set(first + stream, is_inside ? frame_offset + start : 0, is_inside ? cursor - start : 0,
                     place + stream * nbytes, nbytes);
  }
}

// For items of any width: byte `byte` of item `item`, when there are `count` items.
struct BytePlanes {
  SP_DEVICE static u8 read(const u8* in, u32 count, u32 item, u32 byte) { return in[byte * count + item]; }
};

struct BitPlanes {
  SP_DEVICE static u8 read(const u8* in, u32 count, u32 item, u32 byte) {
    const u8* column = in + byte * count + item / BYTE_BITS;
    u32 value = 0;
#pragma unroll
    for (u32 bit = 0; bit < BYTE_BITS; bit++)
      value |= (column[bit * (count / BYTE_BITS)] >> item % BYTE_BITS & 1) << bit;
    return u8(value);
  }
};

template <template <u32 ITEM_NBYTES> class Step, class Planes>
SP_DEVICE void unshuffle(Shared& shared, const u8* in, u8* out, u32 nbytes, u32 item_nbytes) {
  switch (item_nbytes) {
    case 1:
      return filter_bytes<Step<1>>(shared, in, out, nbytes, 0);
    case 2:
      return filter_bytes<Step<2>>(shared, in, out, nbytes, 0);
    case 4:
      return filter_bytes<Step<4>>(shared, in, out, nbytes, 0);
    case 8:
      return filter_bytes<Step<8>>(shared, in, out, nbytes, 0);
  }
  const u32 count = nbytes / item_nbytes;
  for (u32 at = threadIdx.x; at < nbytes; at += THREADS)
    out[at] = at < count * item_nbytes ? Planes::read(in, count, at / item_nbytes, at % item_nbytes) : in[at];
}

// One block of threads for each of Blosc's.
extern "C" __global__ void __launch_bounds__(THREADS) blosc_unshuffle(const UnshuffleCall call) {
  __shared__ Shared shared;
  const u64 index = blockIdx.x, place = call.blocks.at(Blocks::PLACES, index);
  const u32 nbytes = u32(call.blocks.at(Blocks::SIZES, index));
  const u32 item_nbytes = u32(call.blocks.at(Blocks::ITEM_SIZES, index));
  const u8* in = settled(call.shuffled + place);
  u8* out = settled(call.out + place);

  // Blosc leaves the bits of a whole block alone unless its items come in eights.
  const Shuffling shuffling = Shuffling(call.blocks.at(Blocks::SHUFFLINGS, index));
  if (shuffling == Shuffling::bytes)
    unshuffle<Unshuffle, BytePlanes>(shared, in, out, nbytes, item_nbytes);
  else if (shuffling == Shuffling::bits && nbytes / item_nbytes % BYTE_BITS == 0)
    unshuffle<Unbitshuffle, BitPlanes>(shared, in, out, nbytes, item_nbytes);
  else
    copy_bytes<THREADS>(out, in, nbytes, threadIdx.x);
}

// One warp for each frame, which is whole if all its streams are.
extern "C" __global__ void __launch_bounds__(WARP_SIZE) blosc_report(const ReportCall call) {
  const u64 frame = blockIdx.x, first = call.stream_bounds[frame], end = call.stream_bounds[frame + 1];
  bool is_damaged = first == end || !call.frame_sizes[frame];
  for (u64 stream = first + lane_id(); stream < end; stream += WARP_SIZE) is_damaged |= !call.streams.is_whole(stream);
  const Result whole{Status::ok, u32(call.out.capacities[frame])}, damaged{Status::corrupt, 0};
  is_damaged = any_lane(is_damaged);
  if (lane_id() == 0) call.out.report(frame, is_damaged ? damaged : whole);
}
