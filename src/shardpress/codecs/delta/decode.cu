// A block takes a chunk, and each of its warps a strand.
#include "../numeric/strand_reader.cuh"
#include "model.cuh"

namespace shardpress::delta {

template <class Item>
struct Tables {
  u8 tokens[MAX_CONTEXTS][FREQUENCY_SUM];         // by slot
  u32 ranges[MAX_CONTEXTS][Model<Item>::TOKENS];  // by token: the frequency, above 16 bits of its first slot
};

template <class Item>
constexpr u32 WINDOW = sizeof(Item) <= 2 ? WINDOW_NBYTES : 2 * WINDOW_NBYTES;

// All lanes make every call together.
template <class Item>
class RowReader : public StateReader<WINDOW<Item>> {
  using M = Model<Item>;
  using Row = typename M::Row;

 public:
  SP_DEVICE Row read(const M& model, const Tables<Item>& tables, const Row& bases) {
    this->make_ready(M::MAX_ROW_NBYTES);
    Row items;
#pragma unroll
    for (u32 step = 0; step < STEPS; step++) {
      const u32 token = take_token(tables, model.context_of(bases.at[step])), width = token % M::BITS;
      typename M::Word raw = take_bits(M::PARTS == 1 ? width : bits_in_part(width, 0));
#pragma unroll
      for (u32 part = 1; part < M::PARTS; part++)
        if (any_lane(width > part * PART_BITS))
          raw |= typename M::Word(take_bits(bits_in_part(width, part))) << part * PART_BITS;
      items.at[step] = M::item_of({token, raw}, bases.at[step]);
    }
    return items;
  }

 private:
  SP_DEVICE u32 take_token(const Tables<Item>& tables, u32 context) {
    const u32 slot = this->state_ % FREQUENCY_SUM, token = tables.tokens[context][slot];
    const u32 range = tables.ranges[context][token];
    this->state_ = (range >> 16) * (this->state_ / FREQUENCY_SUM) + slot - u16(range);
    this->refill();
    return token;
  }

  SP_DEVICE u32 take_bits(u32 bits) {
    const u32 value = this->state_ & low_bits(bits);
    this->state_ >>= bits;
    this->refill();
    return value;
  }
};

template <class Item>
class BodyReader {
  using M = Model<Item>;

 public:
  using Team = delta::Team;

  struct Shared {
    Tables<Item> tables;
    Window<WINDOW<Item>> windows[STRANDS];
    const u8* base;
    u32 mantissa_bits;
  };

  // The whole team calls it with the same arguments.
  SP_DEVICE static bool read(Shared& shared, Reader& in, u32 mode, const Decoded<Memory>& out) {
    const M model(out.type, shared.mantissa_bits, out.nbytes);
    const u32 item_nbytes = model.items * sizeof(Item);
    const u8* base = settled(shared.base);
    if (!model.items || misalignment(out.sink.data, sizeof(Item))) return false;
    out.sink.take_few(in, item_nbytes, out.nbytes - item_nbytes);
    if (mode == UNCHANGED_MODE) {
      out.sink.put_bytes<Team>(base, item_nbytes);
      return true;
    }
    if (mode != 1 && mode != STRANDS) return false;

    const u8* counts = in.take(STRANDS * WORD_NBYTES);
    if (in.has_failed || !read_tables(shared, in, model.contexts)) return false;
    const u32 warp = Team::agreed_warp();
    Strand own{};
    for (u32 strand = 0; strand < STRANDS; strand++) {
      const u32 count = u32(load_integer<WORD_NBYTES>(counts + strand * WORD_NBYTES));
      if (count > (strand < mode ? MAX_CONTENT_NBYTES : 0)) return false;
      const u8* words = in.take(strand < mode ? count * sizeof(u16) + STATES_NBYTES : 0);
      if (strand == warp) own = {words, count * u32(sizeof(u16))};
    }
    if (in.has_failed) return false;
    return !Team::any(warp < mode && !read_strand(shared, model, own, model.rows_of(warp, mode), base, out.sink.data));
  }

 private:
  SP_DEVICE static bool read_strand(Shared& shared, const M& model, Strand strand, RowRange rows, const u8* base,
                                    u8* out) {
    RowReader<Item> reader;
    if (!reader.open(shared.windows[Team::agreed_warp()], strand)) return false;
    typename M::Row next = model.load(base, rows.first);
    for (u32 row = rows.first; row < rows.end; row++) {
      const typename M::Row bases = model.in_byte_order(next);
      next = model.load(base, row + 1);
      model.store(out, row, model.in_byte_order(reader.read(model, shared.tables, bases)));
    }
    return reader.has_ended_well();
  }

  SP_DEVICE static bool read_tables(Shared& shared, Reader& in, u32 contexts) {
    const u8* own = nullptr;
    for (u32 context = 0; context < contexts; context++) {
      const u8* map = in.take(M::MAP_NBYTES);
      in.take(warp_sum(!in.has_failed && lane_id() < M::MAP_NBYTES ? __popc(map[lane_id()]) : 0));
      if (context == Team::thread()) own = map;
    }
    if (in.has_failed || Team::any(own && !read_ranges(own, shared.tables.ranges[Team::thread()]))) return false;
    for (u32 context = Team::warp(); context < contexts; context += STRANDS) {
      for (u32 token = 0; token < M::TOKENS; token++) {
        const u32 range = shared.tables.ranges[context][token];
        for (u32 i = lane_id(); i < range >> 16; i += WARP_SIZE) shared.tables.tokens[context][u16(range) + i] = token;
      }
    }
    Team::sync();
    return true;
  }

  // One thread reads a context's table.
  SP_DEVICE static bool read_ranges(const u8* map, u32* ranges) {
    u32 sum = 0, rests = 0, zeros = 0;
    const u8* next = map + M::MAP_NBYTES;
    for (u32 token = 0; token < M::TOKENS; token++) {
      const bool is_present = map[token / 8] >> token % 8 & 1;
      const u32 byte = ranges[token] = is_present ? *next++ : 0;
      sum += byte == REST ? 0 : frequency_of(byte);
      rests += byte == REST, zeros += is_present && !byte;
    }
    if (rests != 1 || zeros || sum >= FREQUENCY_SUM) return false;
    for (u32 token = 0, start = 0; token < M::TOKENS; token++) {
      const u32 frequency = ranges[token] == REST ? FREQUENCY_SUM - sum : frequency_of(ranges[token]);
      ranges[token] = frequency << 16 | start;
      start += frequency;
    }
    return true;
  }
};

template <class Item>
SP_DEVICE void decode(const DeltaCall& call) {
  __shared__ typename BodyReader<Item>::Shared shared;
  if (Team::thread() == 0) {
    shared.base = call.base + call.numeric.batch.out.chunks.offsets[blockIdx.x];
    shared.mantissa_bits = u32(call.mantissa_bits);
  }
  Team::sync();
  decode_own_chunk<BodyReader<Item>>(call.numeric, shared);
}

SP_TEAM_KERNEL(delta_decode_1, Team, 24)(const DeltaCall call) { decode<u8>(call); }
SP_TEAM_KERNEL(delta_decode_2, Team, 24)(const DeltaCall call) { decode<u16>(call); }
SP_TEAM_KERNEL(delta_decode_4, Team, 20)(const DeltaCall call) { decode<u32>(call); }
SP_TEAM_KERNEL(delta_decode_8, Team, 16)(const DeltaCall call) { decode<u64>(call); }

}  // namespace shardpress::delta
