// Lz4 and Snappy, on the functions of their batch kernels.
#pragma once
#include "../../../codecs/lz/one_stage.cuh"
#include "../../../codecs/lz4/decode.cuh"
#include "../../../codecs/lz4/encode.cuh"
#include "../../../codecs/snappy/decode.cuh"
#include "../../../codecs/snappy/encode.cuh"
#include "choices.cuh"

namespace shardpress::device::detail {

template <class Format, int LEVEL, class Team>
struct LzEncoding {
  // Mirrors PARSERS and LzCodec._chain_depths in lz/__init__.py.
  static constexpr u32 CHAIN_DEPTH = LEVEL == 9 ? 8 : LEVEL > 3 ? LEVEL - 2 : 1;
  using Effort = If<LEVEL == 2, lz::LightEffort, If<LEVEL == 3, lz::UsualEffort, lz::DeepEffort>>;
  using Parser = If<LEVEL == 1, lz::GreedyParser<Team, Format>, lz::LazyParser<Team, Format, Effort>>;

  using Limits = Format;
  using Shared = lz::EncoderShared<Parser>;

  __host__ __device__ static constexpr u32 scratch_nbytes(u32 nbytes) {
    return CHAIN_DEPTH > 1 ? lz::links_nbytes_for(nbytes) : 0;
  }

  SP_DEVICE static u32 run(Shared& shared, const u8* in, u32 nbytes, u8* out, u8* scratch) {
    return lz::encode_chunk<Format>(shared, parser_with(scratch), in, nbytes, out);
  }

 private:
  SP_DEVICE static Parser parser_with([[maybe_unused]] u8* scratch) {
    if constexpr (CHAIN_DEPTH > 1)
      return Parser({reinterpret_cast<u16*>(scratch), CHAIN_DEPTH});
    else
      return Parser();
  }
};

template <class WarpDecoder, class FormatLimits, class Team>
struct LzDecoding {
  static_assert(Team::WARPS == 1,
                "shardpress: an lz4 or snappy chunk is a serial chain of tokens; decode it with Warp, a chunk each");

  using Limits = FormatLimits;
  using Shared = typename WarpDecoder::Shared;

  SP_DEVICE static Result run(Shared& shared, const u8* in, u32 nbytes, u8* out, u32 capacity) {
    return WarpDecoder(shared, in, nbytes, out, capacity).decode();
  }

  template <class Visit>
  SP_DEVICE static Result visit(Shared&, const u8*, u32, u32, Visit&) {
    static_assert(NEVER<Visit>,
                  "shardpress: lz4 and snappy copy from their own output, so they have no for_each; "
                  "decode into shared memory instead");
    return {};
  }
};

template <int LEVEL, class Team>
struct Encoding<Lz4<LEVEL>, Team> : LzEncoding<lz4::Format, LevelChoice<LEVEL>::CHECKED, Team> {};
template <int LEVEL, class Team>
struct Decoding<Lz4<LEVEL>, Team> : LzDecoding<lz4::WarpDecoder, lz4::Limits, Team>, LevelChoice<LEVEL> {};

template <int LEVEL, class Team>
struct Encoding<Snappy<LEVEL>, Team> : LzEncoding<snappy::Format, LevelChoice<LEVEL>::CHECKED, Team> {};
template <int LEVEL, class Team>
struct Decoding<Snappy<LEVEL>, Team> : LzDecoding<snappy::WarpDecoder, snappy::Limits, Team>, LevelChoice<LEVEL> {};

}  // namespace shardpress::device::detail
