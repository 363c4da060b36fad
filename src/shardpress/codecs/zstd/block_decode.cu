#include "../lz/relayed_copier.cuh"
#include "../primitives/batch.cuh"
#include "decode.cuh"

using namespace shardpress;

using Pair = Block<2 * WARP_SIZE>;

// One warp decodes a chunk's sequences, and the other copies them.
SP_TEAM_KERNEL(zstd_block_decode, Pair, 32)(const zstd::WarpDecodeCall call) {
  __shared__ zstd::WarpDecoder::Shared shared;
  __shared__ lz::CopyingPartner::Shared relay;
  if (!Pair::any(call.takes(blockIdx.x))) return;
  lz::CopyingPartner partner(relay);
  if (Pair::agreed_warp() == 1) return partner.serve();
  call.codec.decode_chunk<Warp, zstd::Limits>(blockIdx.x, [&](const u8* in, u32 nbytes, u8* out, u32 capacity) {
    return zstd::WarpDecoder(shared, in, nbytes, out, capacity).decode<lz::RelayedCopier>(partner);
  });
  partner.dismiss();
}
