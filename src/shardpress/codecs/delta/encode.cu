// One pass counts the tokens of each context, and a second writes the strands. A block takes a chunk.
// The strands are written into scratch, since none knows where it belongs until all have ended.
#include "../numeric/strand_writer.cuh"
#include "model.cuh"

namespace shardpress::delta {

// Mirrors SCRATCH_MARGIN in __init__.py. A strand gives up only at the end of a row, and its last row may be padded.
constexpr u32 STRAND_MARGIN = 3 << 10, SCRATCH_MARGIN = 16 << 10;

// All lanes make every call together.
class StateWriter {
 public:
  SP_DEVICE explicit StateWriter(u8* room) : words_(settled(reinterpret_cast<u16*>(room))) {}

  SP_DEVICE void put_token(Code code) {
    shed_if(code.would_overflow(state_));
    state_ = code.next_state(state_);
  }

  SP_DEVICE void put_bits(u32 value, u32 bits) {
    shed_if(state_ >= 1u << STATE_BITS >> bits);
    state_ = state_ << bits | value;
  }

  SP_DEVICE u32 word_nbytes() const { return count_ * sizeof(u16); }

  SP_DEVICE void finish() {
    words_[count_ + 2 * lane_id()] = u16(state_);
    words_[count_ + 2 * lane_id() + 1] = u16(state_ >> 16);
  }

 private:
  SP_DEVICE void shed_if(bool is_full) {
    const u32 givers = ballot(is_full);
    if (is_full) words_[count_ + __popc(givers & lanes_below_)] = u16(state_);
    state_ = is_full ? state_ >> 16 : state_;
    count_ += __popc(givers);
  }

  u16* const words_;
  const u32 lanes_below_ = opaque(low_bits(lane_id()));
  u32 count_ = 0, state_ = LEAST_STATE;
};

template <class Item>
class BodyWriter {
  using M = Model<Item>;
  using Row = typename M::Row;

 public:
  struct Shared {
    u32 counts[MAX_CONTEXTS][M::TOKENS];
    Code codes[MAX_CONTEXTS][M::TOKENS];
    u8 tables[MAX_CONTEXTS][M::MAP_NBYTES + M::TOKENS];
    u32 table_nbytes[MAX_CONTEXTS], word_nbytes[STRANDS];
    u16 byte_changes[256];  // by difference: the raw bits, above the token
  };

  SP_DEVICE BodyWriter(Shared& shared, const DeltaCall& call, const Content& content)
      : shared_(shared),
        model_(content.type, u32(call.mantissa_bits), content.nbytes),
        content_(content),
        base_(settled(call.base + (content.data - call.numeric.batch.in.data))),
        scratch_(reinterpret_cast<u8*>(call.scratch + blockIdx.x * call.scratch_share)),
        strands_(content.nbytes < STRANDED_NBYTES ? 1 : STRANDS) {}

  // Returns the mode.
  SP_DEVICE u32 write(Writer& out) const {
    out.put_few(content_.data + model_.items * sizeof(Item), content_.nbytes % sizeof(Item));
    if (!count_tokens()) return UNCHANGED_MODE;
    if (Team::thread() < model_.contexts) make_table(Team::thread());
    Team::sync();
    if (Team::any(!write_strand(Team::agreed_warp()))) return STORED_MODE;

    for (u32 strand = 0; strand < STRANDS; strand++) out.put_number(shared_.word_nbytes[strand] / 2, WORD_NBYTES);
    for (u32 context = 0; context < model_.contexts; context++)
      append(out, shared_.tables[context], shared_.table_nbytes[context]);
    for (u32 strand = 0; strand < strands_; strand++)
      append(out, room_of(strand), shared_.word_nbytes[strand] + STATES_NBYTES);
    return strands_;
  }

 private:
  SP_DEVICE static void append(Writer& out, const u8* from, u32 nbytes) {
    u8* room = out.reserve(nbytes);
    if (out.fits()) copy_bytes<Team::THREADS>(room, from, nbytes, Team::thread());
  }

  SP_DEVICE u8* room_of(u32 strand) const {
    return scratch_ + model_.rows_of(strand, strands_).first * ROW_ITEMS * sizeof(Item) + strand * STRAND_MARGIN;
  }

  // Bytes are so many that working out their changes would take a quarter of the time.
  SP_DEVICE typename M::Change change_of(typename M::Word item, typename M::Word base) const {
    if (sizeof(Item) > 1) return M::change_of(item, base);
    const u32 both = shared_.byte_changes[u8(item - base)];
    return {both % 256, both / 256};
  }

  // Calls visit(items, bases) for `count` rows from `row` on. The next row's loads are under way meanwhile.
  template <class Visit>
  SP_DEVICE void for_rows(u32 row, u32 count, i32 direction, Visit visit) const {
    Row next_items = model_.load(content_.data, row), next_bases = model_.load(base_, row);
    for (bool goes_on = true; count && goes_on; count--) {
      const Row items = model_.in_byte_order(next_items), bases = model_.in_byte_order(next_bases);
      row += direction;
      next_items = model_.load(content_.data, row), next_bases = model_.load(base_, row);
      goes_on = visit(items, bases);
    }
  }

  // Returns whether any item differs from its base.
  SP_DEVICE bool count_tokens() const {
    for (u32 i = Team::thread(); i < MAX_CONTEXTS * M::TOKENS; i += Team::THREADS)
      shared_.counts[i / M::TOKENS][i % M::TOKENS] = 0;
    for (u32 difference = Team::thread(); sizeof(Item) == 1 && difference < 256; difference += Team::THREADS) {
      const auto [token, raw] = M::change_of(difference, 0);
      shared_.byte_changes[difference] = u16(raw * 256 + token);
    }
    Team::sync();
    const RowRange own = model_.rows_of(Team::agreed_warp(), STRANDS);
    u32 tokens = 0;
    for_rows(own.first, own.end - own.first, 1, [&](const Row& items, const Row& bases) {
#pragma unroll
      for (u32 step = 0; step < STEPS; step++) {
        const u32 token = change_of(items.at[step], bases.at[step]).token;
        atomicAdd(&shared_.counts[model_.context_of(bases.at[step])][token], 1u);
        tokens |= token;
      }
      return true;
    });
    return Team::any(tokens);
  }

  // Each token that occurs gets 1 and its share of the others, rounded down. The commonest takes what is left.
  SP_DEVICE void make_table(u32 context) const {
    const u32* counts = shared_.counts[context];
    u8* table = shared_.tables[context];
    u32 total = 0, present = 0, commonest = 0;
    for (u32 token = 0; token < M::TOKENS; token++) {
      total += counts[token], present += counts[token] != 0;
      if (counts[token] > counts[commonest]) commonest = token;
    }
    for (u32 i = 0; i < M::MAP_NBYTES; i++) table[i] = 0;
    u32 nbytes = M::MAP_NBYTES, rest = FREQUENCY_SUM;
    for (u32 token = 0; token < M::TOKENS; token++) {
      if (!counts[token] && token != commonest) continue;
      u32 byte = REST;
      if (token != commonest) {
        const u32 due = 1 + counts[token] * (FREQUENCY_SUM - present) / total;
        byte = due <= COARSE ? due : COARSE + (due - COARSE) / COARSE_STEP;
        rest -= frequency_of(byte);
      }
      table[token / 8] |= 1 << token % 8;
      table[nbytes++] = u8(byte);
    }
    shared_.table_nbytes[context] = nbytes;
    for (u32 token = 0, at = M::MAP_NBYTES, start = 0; at < nbytes; token++) {
      if (!counts[token] && token != commonest) continue;
      const u32 frequency = token == commonest ? rest : frequency_of(table[at]);
      shared_.codes[context][token] = Code::of(frequency, start);
      start += frequency, at++;
    }
  }

  // Returns false if the words would be longer than the strand's items.
  SP_DEVICE bool write_strand(u32 strand) const {
    if (strand >= strands_) {
      if (lane_id() == 0) shared_.word_nbytes[strand] = 0;
      return true;
    }
    const RowRange own = model_.rows_of(strand, strands_);
    const u32 most_nbytes = (own.end - own.first) * ROW_ITEMS * sizeof(Item);
    StateWriter writer(room_of(strand));
    for_rows(own.end - 1, own.end - own.first, -1, [&](const Row& items, const Row& bases) {
#pragma unroll
      for (u32 step = STEPS; step-- > 0;) {
        const auto [token, raw] = change_of(items.at[step], bases.at[step]);
        const u32 width = token % M::BITS;
#pragma unroll
        for (u32 part = M::PARTS; part-- > 0;) {
          if (M::PARTS == 1)
            writer.put_bits(u32(raw), width);
          else if (!part || any_lane(width > part * PART_BITS))
            writer.put_bits(u32(raw >> part * PART_BITS) & low_bits(PART_BITS), bits_in_part(width, part));
        }
        writer.put_token(shared_.codes[model_.context_of(bases.at[step])][token]);
      }
      return writer.word_nbytes() <= most_nbytes;
    });
    writer.finish();
    if (lane_id() == 0) shared_.word_nbytes[strand] = writer.word_nbytes();
    return writer.word_nbytes() <= most_nbytes;
  }

  Shared& shared_;
  const M model_;
  const Content content_;
  const u8* const base_;
  u8* const scratch_;
  const u32 strands_;
};

template <class Item>
SP_DEVICE void encode(const DeltaCall& call) {
  __shared__ typename BodyWriter<Item>::Shared shared;
  encode_own_chunk<Team>(
      call.numeric, [&](u32 nbytes) { return nbytes + SCRATCH_MARGIN <= call.scratch_share; },
      [&](const Content& content, Writer& out) {
        if (misalignment(content.data, sizeof(Item))) return STORED_MODE;
        return BodyWriter<Item>(shared, call, content).write(out);
      });
}

SP_TEAM_KERNEL(delta_encode_1, Team, 24)(const DeltaCall call) { encode<u8>(call); }
SP_TEAM_KERNEL(delta_encode_2, Team, 24)(const DeltaCall call) { encode<u16>(call); }
SP_TEAM_KERNEL(delta_encode_4, Team, 24)(const DeltaCall call) { encode<u32>(call); }
SP_TEAM_KERNEL(delta_encode_8, Team, 16)(const DeltaCall call) { encode<u64>(call); }

}  // namespace shardpress::delta
