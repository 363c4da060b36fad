#pragma once
#include "fields.cuh"

namespace shardpress::numeric {

// Reads a sequence of tiles, each up to its exceptions. All lanes make every call together.
template <class Word>
class TileReader {
 public:
  Group<Word> latents;
  ExceptionKind exceptions;

  SP_DEVICE explicit TileReader(LatentSize<Word> size) : size_(size) {}

  // `symbols` counts only if `has_symbols`.
  SP_DEVICE bool read(Fields<Word>& fields, Reader& in, u32 length, bool has_symbols = false, Symbols symbols = {}) {
    warp_prefetch(in.data, in.nbytes, in.at, 2 * TILE_LENGTH * sizeof(u32));
    const u8* start = in.take(TileHeader::NBYTES);
    if (in.has_failed) return false;
    const TileHeader header = TileHeader::parse(u32(load_integer<TileHeader::NBYTES>(start)));
    exceptions = header.exceptions;
    if (header.predictor > Predictor::delta_of_deltas || exceptions > ExceptionKind::all_alike) return false;
    if (header.has_base) history_ = {Word(in.take_number(size_.nbytes())) << size_.spare_bits(), 0};
    const u8* planes = in.take(header.width_planes * WORD_NBYTES);
    if (in.has_failed || header.shift >= size_.bits()) return false;

    const u32 width = group_is_live(length) ? own_width(header, planes) : 0;
    if (any_lane(width + has_symbols > size_.bits()) || !fields.read(in, width, latents)) return false;
    if (has_symbols) {
      const Word mask = low_mask<Word>(size_.bits());
      SP_FOR_GROUP(j) latents.at[j] = (latents.at[j] | Word(symbol_at(symbols, j)) << width) & mask;
    }
    add_predictions(header.predictor, header.shift + size_.spare_bits());
    history_ = History<Word>::after_tile(latents);
    return true;
  }

 private:
  SP_DEVICE static u32 own_width(const TileHeader& header, const u8* planes) {
    u32 width = header.least_width;
#pragma unroll 1
    for (u32 plane = 0; plane < header.width_planes; plane++)
      width += (planes[plane * WORD_NBYTES + lane_id() / 8] >> lane_id() % 8 & 1) << plane;
    return width;
  }

  SP_DEVICE void add_predictions(Predictor predictor, u32 shift) {
    if (predictor == Predictor::frame) {
      SP_FOR_GROUP(j) latents.at[j] = (latents.at[j] << shift) + history_.last;
      return;
    }
    SP_FOR_GROUP(j) latents.at[j] = unzigzag(latents.at[j]) << shift;
    if (predictor == Predictor::delta_of_deltas) accumulate(history_.slope);
    accumulate(history_.last);
  }

  SP_DEVICE void accumulate(Word first) {
    SP_FOR_GROUP(j) if (j) latents.at[j] += latents.at[j - 1];
    const Word before = first + sum_of_earlier_lanes(latents.at[GROUP_LENGTH - 1]);
    SP_FOR_GROUP(j) latents.at[j] += before;
  }

  const LatentSize<Word> size_;
  History<Word> history_;
};

}  // namespace shardpress::numeric
