// `delta` on the CPU. It writes the same bytes as the kernels.
#include "../numeric/on_cpu/chunk.h"
#include "../numeric/on_cpu/states.h"
#include "rows.h"

enum { DELTA_STRANDS = 4, DELTA_STRANDED_NBYTES = 128 << 10, UNCHANGED = 2, VECTORS = STATES / LANES };
// A frequency's byte is itself up to COARSE, and then counts in fours. REST stands for what the others leave.
enum { COARSE = 128, COARSE_STEP = 4, REST = 255 };

// Mirrors Delta._launch_against.
typedef struct {
  i64 base_distance;  // from a chunk's bytes to those of its base
  i64 mantissa_bits;
} DeltaOptions;

static DeltaModel model_of(Item item, i64 nbytes, const DeltaOptions* options) {
  const i64 items = nbytes / item.nbytes;
  const int contexts = item.kind == INTEGER ? 1 : DELTA_CONTEXTS, parts = parts_in(item.bits - 1, PART_BITS);
  return (DeltaModel){item, options->mantissa_bits, contexts, parts, items, parts_in(items, DELTA_ROW)};
}

INLINE u32 frequency_of(u32 byte) { return byte <= COARSE ? byte : COARSE + (byte - COARSE) * COARSE_STEP; }

// Takes a context's table off the input, and fills in each token's frequency. Returns whether the table is valid.
static bool read_delta_table(Bytes* input, int tokens, u32* frequencies) {
  const u8* map = take(input, tokens / 8);
  int sum = 0, rest = -1;
  for (int token = 0; map && token < tokens; token++) {
    frequencies[token] = 0;
    if (!(map[token / 8] >> token % 8 & 1)) continue;
    const u8* byte = take(input, 1);
    if (!byte || !*byte || (*byte == REST && rest >= 0)) return false;
    if (*byte == REST)
      rest = token;
    else
      sum += frequencies[token] = frequency_of(*byte);
  }
  if (rest < 0 || sum >= FREQUENCY_TOTAL) return false;
  frequencies[rest] = FREQUENCY_TOTAL - sum;
  return true;
}

// Each token that occurs gets 1 and its share of the others, rounded down. The commonest takes what is left.
static i64 write_delta_table(const u32* counts, int tokens, u8* table) {
  u32 total = 0, present = 0, commonest = 0, nbytes = tokens / 8;
  for (int token = 0; token < tokens; token++) {
    total += counts[token], present += counts[token] != 0;
    if (counts[token] > counts[commonest]) commonest = token;
  }
  memset(table, 0, nbytes);
  for (int token = 0; token < tokens; token++) {
    if (!counts[token] && token != commonest) continue;
    const u32 due = token == commonest ? 0 : 1 + counts[token] * (FREQUENCY_TOTAL - present) / total;
    table[token / 8] |= 1 << token % 8;
    table[nbytes++] = !due ? REST : due <= COARSE ? due : COARSE + (due - COARSE) / COARSE_STEP;
  }
  return nbytes;
}

// Takes up to PART_BITS off each width, for the next part.
INLINE void split_widths(Lanes* widths, Lanes* bits) {
  *bits = *widths + ((PART_BITS - *widths) & (*widths > PART_BITS));
  *widths -= *bits;
}

INLINE u8* write_changes(int parts, const Changes* changes, const u32* codes, int item_bits, Lanes* states, u8* out) {
  for (int first = DELTA_ROW - STATES; first >= 0; first -= STATES) {
    Lanes bits[VECTORS][MAX_PARTS];
    for (int i = 0; i < VECTORS; i++) {
      Lanes widths = *(Lanes*)(changes->tokens + first + i * LANES) & (item_bits - 1);
      for (int part = 0; part < parts; part++) split_widths(&widths, &bits[i][part]);
    }
    for (int part = parts - 1; part >= 0; part--) {
      for (int i = 0; i < VECTORS; i++) {
        const Lanes is_full = states[i] >> (STATE_BITS - bits[i][part]) > 0;
        out = shed(&states[i], &is_full, out);
        states[i] = states[i] << bits[i][part] | *(Lanes*)(changes->raw[part] + first + i * LANES);
      }
    }
    for (int i = 0; i < VECTORS; i++) {
      const Lanes code = *(Lanes*)(codes + first + i * LANES);
      const Lanes is_full = states[i] >> FULL_SHIFT >= code >> FREQUENCY_SHIFT;
      out = shed(&states[i], &is_full, out);
      put_symbols(&states[i], &code);
    }
  }
  return out;
}

// Returns how many bytes of words there are before the states, or -1 if that is more than the strand's items have.
static i64 write_delta_strand(const DeltaModel* model, const u8* data, const u8* base, i64 first, i64 end,
                              const u32* codes, u8* room) {
  Lanes states[VECTORS];
  for (int i = 0; i < VECTORS; i++) states[i] = (Lanes){} + LOWEST_STATE;
  u8* out = room;
  for (i64 row = end - 1; row >= first; row--) {
    Changes changes;
    u32 found[DELTA_ROW];
    find_row_changes(model, data, base, row, &changes);
    for (int i = 0; i < DELTA_ROW; i++) found[i] = codes[changes.contexts[i] * MAX_TOKENS + changes.tokens[i]];
    out = model->parts == 1 ? write_changes(1, &changes, found, model->item.bits, states, out)
                            : write_changes(model->parts, &changes, found, model->item.bits, states, out);
    if (out - room > (end - first) * DELTA_ROW * model->item.nbytes) return -1;
  }
  memcpy(out, states, STATES_NBYTES);
  return out - room;
}

static void count_tokens(const DeltaModel* model, const u8* data, const u8* base, u32* counts) {
  u32 others[DELTA_CONTEXTS * MAX_TOKENS] = {};  // of every second item, so that an addition seldom waits for the last
  for (i64 row = 0; row < model->rows; row++) {
    Changes changes;
    find_row_changes(model, data, base, row, &changes);
    for (int i = 0; i < DELTA_ROW; i++) changes.tokens[i] += changes.contexts[i] * MAX_TOKENS;
    for (int i = 0; i < DELTA_ROW; i += 2) counts[changes.tokens[i]]++, others[changes.tokens[i + 1]]++;
  }
  for (int i = 0; i < DELTA_CONTEXTS * MAX_TOKENS; i++) counts[i] += others[i];
}

static bool append_bytes(Room out, i64* position, const u8* from, i64 nbytes) {
  if (nbytes > out.size - *position) return false;
  memcpy(out.data + *position, from, nbytes);
  *position += nbytes;
  return true;
}

static i64 encode_delta_body(Item item, Bytes content, Room out, u8* scratch, const void* options) {
  const DeltaModel model = model_of(item, content.size, options);
  const u8* base = content.data + ((const DeltaOptions*)options)->base_distance;
  const i64 item_nbytes = model.items * item.nbytes;
  i64 position = HEADER_NBYTES;
  if (!model.items || (uintptr_t)content.data % item.nbytes) return NO_ROOM;
  append_bytes(out, &position, content.data + item_nbytes, content.size - item_nbytes);
  out.data[MODE_OFFSET] = UNCHANGED;
  if (!memcmp(content.data, base, item_nbytes)) return position;

  const int strands = out.data[MODE_OFFSET] = content.size < DELTA_STRANDED_NBYTES ? 1 : DELTA_STRANDS;
  u32 counts[DELTA_CONTEXTS * MAX_TOKENS] = {}, codes[DELTA_CONTEXTS * MAX_TOKENS], frequencies[MAX_TOKENS];
  u8 *word_counts = out.data + position, table[MAX_TOKENS / 8 + MAX_TOKENS] = {};
  if (!append_bytes(out, &position, table, 4 * DELTA_STRANDS)) return NO_ROOM;
  count_tokens(&model, content.data, base, counts);
  for (int context = 0; context < model.contexts; context++) {
    Bytes written = {table, write_delta_table(counts + context * MAX_TOKENS, 2 * item.bits, table)};
    if (!append_bytes(out, &position, table, written.size)) return NO_ROOM;
    read_delta_table(&written, 2 * item.bits, frequencies);
    for (int token = 0, start = 0; token < 2 * item.bits; start += frequencies[token++])
      codes[context * MAX_TOKENS + token] = code_of(frequencies[token], start & OFFSET_MASK, token);
  }
  for (int strand = 0; strand < strands; strand++) {
    const i64 first = strand * model.rows / strands, end = (strand + 1) * model.rows / strands;
    const i64 nbytes = write_delta_strand(&model, content.data, base, first, end, codes, scratch);
    if (nbytes < 0 || !append_bytes(out, &position, scratch, nbytes + STATES_NBYTES)) return NO_ROOM;
    store(word_counts + 4 * strand, 4, nbytes / 2);
  }
  return position;
}

INLINE bool are_zero(const Lanes* widths) {
  const Lanes any = widths[0] | widths[1] | widths[2] | widths[3];
  u64 words[4];
  memcpy(words, &any, sizeof words);
  return !(words[0] | words[1] | words[2] | words[3]);
}

// Fills in the tokens and the raw bits of a row whose contexts are known. Returns false if the words run out.
INLINE bool read_changes(int parts, Changes* changes, const u32* codes, int item_bits, Lanes* states, Bytes* words) {
  for (int first = 0; first < DELTA_ROW; first += STATES) {
    Lanes widths[VECTORS], code[VECTORS];
    for (int i = 0; i < VECTORS; i++) {
      const Lanes slots =
          *(Lanes*)(changes->contexts + first + i * LANES) << FREQUENCY_BITS | (states[i] & OFFSET_MASK);
      for (int lane = 0; lane < LANES; lane++) code[i][lane] = codes[slots[lane]];
    }
    for (int i = VECTORS - 1; i >= 0; i--) {
      *(Lanes*)(changes->tokens + first + i * LANES) = code[i] & 0xFF;
      widths[i] = code[i] & (item_bits - 1);
      states[i] =
          (code[i] >> FREQUENCY_SHIFT) * (states[i] >> FREQUENCY_BITS) + (code[i] >> OFFSET_SHIFT & OFFSET_MASK);
      if (!refill(&states[i], words)) return false;
    }
    for (int part = 0; part < parts; part++) {
      if (are_zero(widths)) {
        memset(changes->raw[part] + first, 0, STATES * sizeof(u32));
        continue;
      }
      for (int i = VECTORS - 1; i >= 0; i--) {
        Lanes bits;
        split_widths(&widths[i], &bits);
        *(Lanes*)(changes->raw[part] + first + i * LANES) = states[i] - (states[i] >> bits << bits);
        states[i] >>= bits;
        if (!refill(&states[i], words)) return false;
      }
    }
  }
  return true;
}

static bool read_delta_strand(const DeltaModel* model, Bytes words, const u32* codes, const u8* base, i64 first,
                              i64 end, u8* out) {
  Lanes states[VECTORS];
  memcpy(states, words.data + words.size, STATES_NBYTES);
  for (int lane = 0; lane < STATES; lane++)
    if (states[lane / LANES][lane % LANES] < LOWEST_STATE) return false;
  for (i64 row = first; row < end; row++) {
    Changes changes;
    RowBytes copy;
    const u8* bases = plain_row(model, base, row, copy);
    find_row_contexts(model, bases, &changes);
    if (!(model->parts == 1 ? read_changes(1, &changes, codes, model->item.bits, states, &words)
                            : read_changes(model->parts, &changes, codes, model->item.bits, states, &words)))
      return false;
    put_changed_row(model, &changes, bases, row, out);
  }
  for (int lane = 0; lane < STATES; lane++)
    if (states[lane / LANES][lane % LANES] != LOWEST_STATE) return false;
  return !words.size;
}

static bool decode_delta_body(Item item, int mode, Bytes body, Room out, const void* options) {
  const DeltaModel model = model_of(item, out.size, options);
  const u8* base = out.data + ((const DeltaOptions*)options)->base_distance;
  const i64 item_nbytes = model.items * item.nbytes;
  const u8* trail = take(&body, out.size - item_nbytes);
  if (!model.items || !trail || (uintptr_t)out.data % item.nbytes) return false;
  memcpy(out.data + item_nbytes, trail, out.size - item_nbytes);
  if (mode == UNCHANGED) memcpy(out.data, base, item_nbytes);
  if (mode != 1 && mode != DELTA_STRANDS) return mode == UNCHANGED && !body.size;

  const u8* word_counts = take(&body, 4 * DELTA_STRANDS);
  u32 codes[DELTA_CONTEXTS * FREQUENCY_TOTAL], frequencies[MAX_TOKENS], *next = codes;
  for (int context = 0; context < model.contexts; context++) {
    if (!word_counts || !read_delta_table(&body, 2 * item.bits, frequencies)) return false;
    for (int token = 0; token < 2 * item.bits; token++)
      for (u32 offset = 0; offset < frequencies[token]; offset++) *next++ = code_of(frequencies[token], offset, token);
  }
  for (int strand = 0; strand < DELTA_STRANDS; strand++) {
    const i64 nbytes = 2 * load(word_counts + 4 * strand, 4);
    if (strand >= mode) {
      if (nbytes) return false;
      continue;
    }
    const Bytes words = {take(&body, nbytes + STATES_NBYTES), nbytes};
    const i64 first = strand * model.rows / mode, end = (strand + 1) * model.rows / mode;
    if (!words.data || !read_delta_strand(&model, words, codes, base, first, end, out.data)) return false;
  }
  return !body.size;
}

i64 delta_encode(const Batch* batch, i64 row) { return encode_chunk(batch, row, encode_delta_body); }
i64 delta_decode(const Batch* batch, i64 row) { return decode_chunk(batch, row, decode_delta_body); }
