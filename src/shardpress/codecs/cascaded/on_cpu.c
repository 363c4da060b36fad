// `cascaded` on the CPU.
#include "../numeric/on_cpu/decoder.h"
#include "../numeric/on_cpu/encoder.h"
#include "parameters.h"

typedef struct {
  i64 is_signed, has_entropy_stage;
} CascadedOptions;

typedef struct {
  double nbytes;
  int kind, has_runs, symbol_bits;
  u64 base, factor;
} Trial;

static bool repeats_often(Item item, Bytes content) {
  const i64 count = content.size / item.nbytes;
  int repeats = 0;
  for (int i = 0; i < SAMPLE_LENGTH && count > 1; i++) {
    const u8* at = content.data + sample_index(i, count - 1) * item.nbytes;
    repeats += load(at, item.nbytes) == load(at + item.nbytes, item.nbytes);
  }
  return repeats > SAMPLE_LENGTH / 4;
}

// Tries each mapping that suits the content, with and without runs and entropy.
static Trial best_trial(Encoder* encoder, Tally* tally, Item item, Bytes content, bool has_entropy_stage) {
  static const int KINDS[] = {DECIMAL, SCALED, DICTIONARY, MAGNITUDES, IDENTITY}, SYMBOL_BITS[] = {0, 5, 8};
  const int run_choices = 1 + repeats_often(item, content), symbol_choices = has_entropy_stage ? 3 : 1;
  u64 sample[SAMPLE_LENGTH];
  take_sample(item, content, sample);
  Mapping* mapping = &encoder->mapper.mapping;
  Trial best = {.nbytes = INFINITY};
  double best_plain_nbytes = INFINITY;
  for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++) {
    mapping->kind = KINDS[i];
    if (!find_parameters(&encoder->mapper, tally, item, content, sample)) continue;
    for (int has_runs = 0; has_runs < run_choices; has_runs++)
      for (int choice = 0; choice < symbol_choices; choice++) {
        encoder->has_runs = has_runs;
        encoder->symbol_bits = SYMBOL_BITS[choice];
        const double nbytes = estimate_body(encoder, item, content);
        if (nbytes < best.nbytes)
          best = (Trial){nbytes, KINDS[i], has_runs, SYMBOL_BITS[choice], mapping->base, mapping->factor};
        if (encoder->symbol_bits) continue;
        if (nbytes < best_plain_nbytes) best_plain_nbytes = nbytes;
        // A mapping that is this far behind the best without entropy will not catch up with it.
        if (nbytes > 1.5 * best_plain_nbytes) break;
      }
  }
  return best;
}

static i64 encode_cascaded_body(Item item, Bytes content, Room out, u8* scratch, const void* given) {
  if (content.size < item.nbytes) return NO_ROOM;
  const CascadedOptions* options = given;
  Tally tally = {};
  Encoder encoder = {.mapper = {.tally = &tally, .is_signed = options->is_signed}, .seeks_outliers = true};
  const Trial best = best_trial(&encoder, &tally, item, content, options->has_entropy_stage);
  Mapping* mapping = &encoder.mapper.mapping;
  mapping->kind = best.kind, mapping->base = best.base, mapping->factor = best.factor;
  encoder.has_runs = best.has_runs, encoder.symbol_bits = best.symbol_bits;
  return write_body(&encoder, item, content, out, scratch);
}

static bool decode_cascaded_body(Item item, int mode, Bytes body, Room out, const void* options) {
  const int kind = mode & ~(RUNS | ENTROPY);
  return kind >= IDENTITY && kind <= DICTIONARY && kind != QUANTISED && decode_tiles(item, mode, body, out);
}

i64 cascaded_encode(const Batch* batch, i64 row) { return encode_chunk(batch, row, encode_cascaded_body); }
i64 cascaded_decode(const Batch* batch, i64 row) { return decode_chunk(batch, row, decode_cascaded_body); }
