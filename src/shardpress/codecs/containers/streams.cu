// Finds the streams of each block of some frames, and after they are decoded undoes the block's shuffle.
// The host lists the blocks from each frame's header on its way to the GPU, so nothing is fetched back meanwhile.
#include "../filters/any_width.cuh"
#include "../primitives/batch.cuh"
#include "../primitives/input.cuh"

using namespace shardpress;
using namespace shardpress::filters;

enum class Shuffling : u64 { none = 0, bytes = 1, bits = 2 };        // mirrors streams.py
enum class Link : u64 { plain, sized, sized_or_plain, to_the_end };  // mirrors chains.py

constexpr u32 HEADER_NBYTES = 16, INTEGER_NBYTES = 4;

// Mirrors Blocks in streams.py. The host has checked that each lies in the output, and its frame and entry in the
// input.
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

  SP_DEVICE void set(u64 index, u64 offset, u64 stored_nbytes, u64 place, u64 nbytes, bool may_be_plain = true) const {
    const bool is_plain = may_be_plain && stored_nbytes == nbytes, is_coded = stored_nbytes && !is_plain;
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

struct ChainCall {
  FindCall found;
  const u64* stream_bounds;
  u64 frame_count;
  u64 start;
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
extern "C" __global__ void __launch_bounds__(THREADS) find_listed_streams(const FindCall call) {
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

// One thread for each frame, whose blocks have a stream each and follow each other. The last must end with the frame.
extern "C" __global__ void __launch_bounds__(WARP_SIZE) find_chained_streams(const ChainCall call) {
  const auto& [blocks, frames, streams] = call.found;
  const u64 index = u64(blockIdx.x) * WARP_SIZE + threadIdx.x;
  if (index >= call.frame_count) return;
  u64 cursor = call.start;
  for (u64 block = call.stream_bounds[index], end = call.stream_bounds[index + 1]; block < end; block++) {
    const u64 frame_offset = blocks.at(Blocks::FRAME_OFFSETS, block), nbytes = blocks.at(Blocks::SIZES, block);
    const Input frame{frames + frame_offset, u32(blocks.at(Blocks::FRAME_SIZES, block))};
    const Link link = Link(blocks.at(Blocks::ENTRIES, block));
    const bool is_sized = link == Link::sized || link == Link::sized_or_plain;
    const u64 start = cursor + (is_sized ? INTEGER_NBYTES : 0);
    if (start > frame.nbytes)
      cursor = start;
    else if (is_sized)
      cursor = start + reverse_bytes(u32(load_integer<INTEGER_NBYTES>(frame.bytes + cursor)));
    else
      cursor = link == Link::plain ? start + nbytes : frame.nbytes;
    const bool is_inside = block + 1 < end ? cursor <= frame.nbytes : cursor == frame.nbytes;
    streams.set(block, is_inside ? frame_offset + start : 0, is_inside ? cursor - start : 0,
                blocks.at(Blocks::PLACES, block), nbytes, link == Link::plain || link == Link::sized_or_plain);
  }
}

// One block of threads for each block of a frame.
extern "C" __global__ void __launch_bounds__(THREADS) unshuffle_blocks(const UnshuffleCall call) {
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
extern "C" __global__ void __launch_bounds__(WARP_SIZE) report_frames(const ReportCall call) {
  const u64 frame = blockIdx.x, first = call.stream_bounds[frame], end = call.stream_bounds[frame + 1];
  bool is_damaged = first == end || !call.frame_sizes[frame];
  for (u64 stream = first + lane_id(); stream < end; stream += WARP_SIZE) is_damaged |= !call.streams.is_whole(stream);
  const Result whole{Status::ok, u32(call.out.capacities[frame])}, damaged{Status::corrupt, 0};
  is_damaged = any_lane(is_damaged);
  if (lane_id() == 0) call.out.report(frame, is_damaged ? damaged : whole);
}
