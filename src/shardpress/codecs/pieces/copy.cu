#include "pieces.cuh"

using namespace shardpress;

constexpr u32 WARPS = 4;
constexpr u64 SLICE_NBYTES = 16 << 10;

struct CopyCall {
  Buffer in;
  Pieces pieces;  // its parts are slices
  const u64* offsets;
  u8* out;
};

// A warp copies one slice, so that a few long pieces fill the GPU as well as many short ones do.
extern "C" __global__ void __launch_bounds__(WARPS* WARP_SIZE) copy_slices(const CopyCall call) {
  const Pieces& pieces = call.pieces;
  const u64 slice = u64(blockIdx.x) * WARPS + warp_id();
  if (slice >= pieces.part_count) return;
  const u64 piece = pieces.piece_of(slice), at = (slice - pieces.first_part(piece)) * SLICE_NBYTES;
  const u32 nbytes = u32(min(pieces.sizes[piece] - at, SLICE_NBYTES));
  copy_bytes<WARP_SIZE>(call.out + call.offsets[piece] + at, call.in.data + pieces.starts[piece] + at, nbytes,
                        lane_id());
}
