// `bitpack` on the CPU.
#include "../numeric/on_cpu/decoder.h"
#include "../numeric/on_cpu/encoder.h"
#include "../numeric/on_cpu/sampling.h"

// For floats, it returns the likely size.
static double choose_exact_mapping(Encoder* encoder, Item item, Bytes content) {
  Mapping* mapping = &encoder->mapper.mapping;
  mapping->kind = IDENTITY;
  if (item.kind == INTEGER) return 0;
  const double plain_nbytes = estimate_body(encoder, item, content);
  u64 sample[SAMPLE_LENGTH];
  take_sample(item, content, sample);
  mapping->kind = MAGNITUDES;
  mapping->dropped_bits = unused_low_bits(item, sample);
  const double nbytes = estimate_body(encoder, item, content);
  // The identity must win clearly, since a sample may miss the changes of sign, which cost it dearly.
  if (plain_nbytes < 0.98 * nbytes) mapping->kind = IDENTITY;
  return plain_nbytes < nbytes ? plain_nbytes : nbytes;
}

static i64 encode_bitpack_body(Item item, Bytes content, Room out, u8* scratch, const void* options) {
  if (content.size < item.nbytes) return NO_ROOM;
  const Loss* loss = options;
  Encoder encoder = {};
  i64 lossy_size = NO_ROOM;
  if (loss->step || loss->dropped_bits) {
    encoder.mapper.loss = loss;
    encoder.mapper.mapping =
        (Mapping){.kind = loss->step ? QUANTISED : MAGNITUDES, .step = loss->step, .dropped_bits = loss->dropped_bits};
    lossy_size = write_body(&encoder, item, content, out, scratch);
    encoder.mapper.loss = NULL;
  }
  const double estimate = choose_exact_mapping(&encoder, item, content);
  if (lossy_size == NO_ROOM) return write_body(&encoder, item, content, out, scratch);

  // Keeping every bit is tried too, unless it promises to take much more room.
  if (estimate > 1.25 * lossy_size) return lossy_size;
  const i64 exact_size = write_body(&encoder, item, content, (Room){scratch, lossy_size}, scratch);
  if (exact_size == NO_ROOM) return lossy_size;
  const int body_at = HEADER_NBYTES + item.phase;
  out.data[MODE_OFFSET] = scratch[MODE_OFFSET];
  memcpy(out.data + body_at, scratch + body_at, exact_size - body_at);
  return exact_size;
}

static bool decode_bitpack_body(Item item, int mode, Bytes body, Room out, const void* options) {
  return (mode == IDENTITY || mode == MAGNITUDES || mode == QUANTISED) && decode_tiles(item, mode, body, out);
}

i64 bitpack_encode(const Batch* batch, i64 row) { return encode_chunk(batch, row, encode_bitpack_body); }
i64 bitpack_decode(const Batch* batch, i64 row) { return decode_chunk(batch, row, decode_bitpack_body); }
