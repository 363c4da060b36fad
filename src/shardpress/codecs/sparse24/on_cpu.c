// `sparse24` on the CPU. It writes the same bytes as the kernels.
#include "../numeric/on_cpu/chunk.h"

enum { GROUP_ITEMS = 4, WITHOUT_SIGNS = 1, WITH_SIGNS = 2, VALUES_ALIGNMENT = 16, SIGNS_SHIFT = 4, CROWDED = 255 };

typedef struct {
  i64 is_strict;
} SparseOptions;

typedef struct {
  i64 groups, trail_nbytes, values_at, positions_at, signs_at, signs_end;
} SparseLayout;

static SparseLayout lay_out_sparse(i64 size, int nbytes) {
  const i64 groups = size / (GROUP_ITEMS * nbytes), trail_nbytes = size % (GROUP_ITEMS * nbytes);
  const i64 values_at = parts_in(HEADER_NBYTES + trail_nbytes, VALUES_ALIGNMENT) * VALUES_ALIGNMENT;
  const i64 positions_at = values_at + 2 * nbytes * groups, signs_at = positions_at + parts_in(groups, 2);
  return (SparseLayout){groups, trail_nbytes, values_at, positions_at, signs_at, signs_at + parts_in(groups, 4)};
}

// Returns the lowest two places in a mask of a group's items, in two bits each.
static int two_places(int mask) { return trailing_zeros(mask) | trailing_zeros(mask & (mask - 1)) << 2; }

// Returns a group's positions and, above them, the signs of its dropped items. The masks have a bit for each item.
static int judge_group(int magnitudes, int signs, bool is_float) {
  int kept = is_float && count_ones(magnitudes | signs) > 2 ? magnitudes : magnitudes | signs;
  if (count_ones(kept) > 2) return CROWDED;
  while (count_ones(kept) < 2) kept |= kept + 1;
  const int dropped = two_places(~kept);
  return two_places(kept) | ((signs >> (dropped & 3) & 1) | (signs >> (dropped >> 2) & 1) << 1) << SIGNS_SHIFT;
}

static u8 verdicts[2][256];    // for integers and for floats, by the mask of magnitudes above that of signs
static u8 dropped_places[16];  // by a group's positions; 0 if those are not valid

__attribute__((constructor)) static void fill_sparse_tables(void) {
  for (int is_float = 0; is_float < 2; is_float++)
    for (int masks = 0; masks < 256; masks++) verdicts[is_float][masks] = judge_group(masks >> 4, masks & 15, is_float);
  for (int kept = 0; kept < 16; kept++)
    if (count_ones(kept) == 2) dropped_places[two_places(kept)] = two_places(~kept);
}

// Returns the mode, or NOT_SPARSE. If `out` is NULL, the groups are only checked.
INLINE int encode_groups(const u8* group, int nbytes, bool is_float, SparseLayout layout, u8* restrict out) {
  int positions = 0, signs = 0, any_signs = 0;
  for (i64 i = 0; i < layout.groups; i++, group += GROUP_ITEMS * nbytes) {
    int masks = 0;
    for (int place = 0; place < GROUP_ITEMS; place++) {
      const u32 bits = load(group + place * nbytes, nbytes) << (32 - 8 * nbytes);
      masks |= ((bits << 1 != 0) << GROUP_ITEMS | bits >> 31) << place;
    }
    const int verdict = verdicts[is_float][masks];
    if (verdict == CROWDED) return NOT_SPARSE;
    if (!out) continue;
    for (int kept = 0; kept < 2; kept++)
      memcpy(out + layout.values_at + (2 * i + kept) * nbytes, group + (verdict >> 2 * kept & 3) * nbytes, nbytes);
    out[layout.positions_at + i / 2] = positions = (i % 2 ? positions : 0) | (verdict & 15) << 4 * (i % 2);
    out[layout.signs_at + i / 4] = signs = (i % 4 ? signs : 0) | verdict >> SIGNS_SHIFT << 2 * (i % 4);
    any_signs |= signs;
  }
  return any_signs ? WITH_SIGNS : WITHOUT_SIGNS;
}

static i64 encode_sparse_body(Item item, Bytes content, Room out, u8* scratch, const void* given) {
  const SparseOptions* options = given;
  const SparseLayout layout = lay_out_sparse(content.size, item.nbytes);
  const bool is_float = item.kind != INTEGER;
  u8* target = layout.signs_end <= out.size ? out.data : NULL;
  const int mode = item.nbytes == 1   ? encode_groups(content.data, 1, is_float, layout, target)
                   : item.nbytes == 2 ? encode_groups(content.data, 2, is_float, layout, target)
                                      : encode_groups(content.data, 4, is_float, layout, target);
  if (mode == NOT_SPARSE && options->is_strict) return NOT_SPARSE;
  if (mode == NOT_SPARSE || !target) return NO_ROOM;
  if (layout.groups % 2) out.data[layout.signs_at - 1] |= verdicts[is_float][0] << 4;  // as for a group of zeros
  out.data[MODE_OFFSET] = mode;
  memset(out.data + HEADER_NBYTES, 0, layout.values_at - HEADER_NBYTES);
  memcpy(out.data + HEADER_NBYTES, content.data + content.size - layout.trail_nbytes, layout.trail_nbytes);
  return mode == WITH_SIGNS ? layout.signs_end : layout.signs_at;
}

INLINE bool decode_groups(const u8* chunk, int nbytes, bool has_signs, SparseLayout layout, u8* restrict group) {
  for (i64 i = 0; i < layout.groups; i++, group += GROUP_ITEMS * nbytes) {
    const int kept = chunk[layout.positions_at + i / 2] >> 4 * (i % 2) & 15, dropped = dropped_places[kept];
    if (!dropped) return false;
    const u64 signs = has_signs ? chunk[layout.signs_at + i / 4] >> 2 * (i % 4) : 0;
    for (int j = 0; j < 2; j++) {
      memcpy(group + (kept >> 2 * j & 3) * nbytes, chunk + layout.values_at + (2 * i + j) * nbytes, nbytes);
      store(group + (dropped >> 2 * j & 3) * nbytes, nbytes, (signs >> j & 1) << (8 * nbytes - 1));
    }
  }
  return true;
}

static bool decode_sparse_body(Item item, int mode, Bytes body, Room out, const void* options) {
  const SparseLayout layout = lay_out_sparse(out.size, item.nbytes);
  const bool has_signs = mode == WITH_SIGNS && item.kind != INTEGER;
  if (!has_signs && mode != WITHOUT_SIGNS) return false;
  if (HEADER_NBYTES + body.size != (has_signs ? layout.signs_end : layout.signs_at)) return false;
  memcpy(out.data + out.size - layout.trail_nbytes, body.data, layout.trail_nbytes);
  const u8* chunk = body.data - HEADER_NBYTES;  // there is no lead
  return item.nbytes == 1   ? decode_groups(chunk, 1, has_signs, layout, out.data)
         : item.nbytes == 2 ? decode_groups(chunk, 2, has_signs, layout, out.data)
                            : decode_groups(chunk, 4, has_signs, layout, out.data);
}

i64 sparse24_encode(const Batch* batch, i64 row) { return encode_chunk(batch, row, encode_sparse_body); }
i64 sparse24_decode(const Batch* batch, i64 row) { return decode_chunk(batch, row, decode_sparse_body); }
