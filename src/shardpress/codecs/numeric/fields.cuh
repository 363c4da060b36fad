// Groups packed at their own widths, in shared memory. All lanes make every call together.
#pragma once
#include "cursors.cuh"
#include "tile.cuh"

namespace shardpress::numeric {

template <class Word>
struct alignas(VECTOR_NBYTES) Fields {
  u32 words[TILE_LENGTH * sizeof(Word) / WORD_NBYTES + VECTOR_WORDS];  // loads stray past the last field

  // Each field must be under 2^width.
  SP_DEVICE void write(Writer& out, const Group<Word>& fields, u32 width) {
    const Share share = share_of(group_nbytes(width));
    u8* room = out.reserve(share.total);
    if (!share.total || !out.fits()) return;
    __syncwarp();
    Packer packer{words + share.start / WORD_NBYTES, 8 * (share.start % WORD_NBYTES)};
    if (is_narrow(width)) {
      SP_FOR_GROUP(j) packer.append(u32(fields.at[j]), width);
    } else {
      const u32 low_width = min(width, 32u);
      SP_FOR_GROUP(j) {
        packer.append(u32(fields.at[j]), low_width);
        packer.append(u32(u64(fields.at[j]) >> 32), width - low_width);
      }
    }
    // Where two groups share a word, the later one has stored it with zeros in the earlier one's half.
    __syncwarp();
    if (width && packer.held_bits) *reinterpret_cast<u16*>(packer.next) = packer.held;
    __syncwarp();
    copy_bytes<WARP_SIZE>(room, reinterpret_cast<const u8*>(words), share.total, lane_id());
  }

  SP_DEVICE bool read(Reader& in, u32 width, Group<Word>& fields) {
    const Share share = share_of(group_nbytes(width));
    const u8* packed = in.take(share.total);
    if (in.has_failed) return false;
    if (!share.total) {
      fields = {};
      return true;
    }
    __syncwarp();
    copy_bytes<WARP_SIZE>(reinterpret_cast<u8*>(words), packed, share.total, lane_id());
    __syncwarp();
    const u32 first = 8 * share.start, low = low_bits(width);
    if constexpr (sizeof(Word) == sizeof(u32)) {
      read_in_pairs(first, width, fields);
      SP_FOR_GROUP(j) fields.at[j] &= low;
    } else {  // pairs measured slower here
      SP_FOR_GROUP(j) fields.at[j] = bits_from(first + j * width) & low;
    }
    if (!is_narrow(width)) {
      const u32 high = low_bits(width - min(width, 32u));
      SP_FOR_GROUP(j) fields.at[j] |= u64(bits_from(first + j * width + 32) & high) << 32;
    }
    return true;
  }

  SP_DEVICE static bool skip(Reader& in, u32 width) {
    in.take(warp_sum(group_nbytes(width)));
    return !in.has_failed;
  }

 private:
  struct Packer {
    u32* next;
    u32 held_bits;
    u32 held = 0;

    SP_DEVICE void append(u32 field, u32 width) {
      const u32 overflow = __funnelshift_l(field, 0, held_bits);
      held |= field << held_bits;
      held_bits += width;
      if (held_bits < 32) return;
      *next++ = held;
      held = overflow;
      held_bits -= 32;
    }
  };

  SP_DEVICE static u32 group_nbytes(u32 width) { return width * GROUP_LENGTH / 8; }
  SP_DEVICE static bool is_narrow(u32 width) { return sizeof(Word) == sizeof(u32) || !any_lane(width > 32); }

  SP_DEVICE u32 bits_from(u32 bit) const { return __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit); }

  // One load mostly has two fields. It leaves other bits above each.
  SP_DEVICE void read_in_pairs(u32 first, u32 width, Group<u32>& fields) const {
    SP_FOR_GROUP(j) if (j % 2 == 0) fields.at[j] = bits_from(first + j * width);
    if (any_lane(2 * width > 32)) {
      SP_FOR_GROUP(j) if (j % 2) fields.at[j] = bits_from(first + j * width);
    } else {
      SP_FOR_GROUP(j) if (j % 2) fields.at[j] = fields.at[j - 1] >> width;
    }
  }
};

}  // namespace shardpress::numeric
