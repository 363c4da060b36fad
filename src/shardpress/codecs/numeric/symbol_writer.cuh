#pragma once
#include "cursors.cuh"
#include "symbol_counts.cuh"

namespace shardpress::numeric {

// All lanes make every call together.
class SymbolWriter {
 public:
  struct alignas(VECTOR_NBYTES) Shared {
    // x: the frequency's reciprocal. y, from the top: 11 bits of frequency, 13 of bias, 8 of shift.
    uint2 codes[ALPHABET];
    u8 window[WINDOW_NBYTES];
  };

  // Writes a whole stream. `row_at(index)` gives the rows that were counted, and is asked for the last one first.
  template <class RowAt>
  SP_DEVICE static void write(Shared& shared, const SymbolCounts& counts, u32 rows, Writer& out, RowAt row_at) {
    u32 frequencies[SYMBOLS_PER_LANE];
    counts.to_frequencies(rows, frequencies);
    u8* word_count = out.reserve(WORD_NBYTES);
    write_frequencies(frequencies, out);
    build_codes(shared, frequencies);

    const u32 words_start = out.nbytes;
    u32 state = LEAST_STATE, held_nbytes = 0;
    for (u32 row = rows; row-- > 0 && out.fits();) {
      held_nbytes = encode_row(shared, row_at(row), state, held_nbytes);
      if (row && held_nbytes + MAX_ROW_NBYTES <= WINDOW_NBYTES) continue;
      __syncwarp();
      out.put_bytes(shared.window, held_nbytes);
      __syncwarp();
      held_nbytes = 0;
    }
    out.set_word(word_count, (out.nbytes - words_start) / sizeof(u16));
    u8* states = out.reserve(STATES_NBYTES);
    if (out.fits()) store_number(states + lane_id() * sizeof(u32), state, sizeof(u32));
  }

 private:
  static constexpr u32 SPARE_BITS = STATE_BITS - FREQUENCY_BITS;

  SP_DEVICE static void write_frequencies(const u32 (&frequencies)[SYMBOLS_PER_LANE], Writer& out) {
    u32 present = 0, long_count = 0;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      present |= u32(frequencies[i] != 0) << i;
      long_count += frequencies[i] >= LONG_FREQUENCY;
    }
    const Share shorts = share_of(__popc(present)), longs = share_of(long_count * sizeof(u16));
    u8* bitmap = out.reserve(BITMAP_NBYTES + shorts.total + longs.total);
    if (!out.fits()) return;
    bitmap[lane_id()] = present;
    u8* next_short = bitmap + BITMAP_NBYTES + shorts.start;
    u8* next_long = bitmap + BITMAP_NBYTES + shorts.total + longs.start;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      const bool is_long = frequencies[i] >= LONG_FREQUENCY;
      if (frequencies[i]) *next_short++ = is_long ? 0 : frequencies[i];
      if (is_long) *next_long++ = u8(frequencies[i]), *next_long++ = frequencies[i] >> 8;
    }
  }

  // Division by multiplication, after Alverson (1991). For a frequency of 1 it gives 1 too few, and the bias makes up.
  SP_DEVICE static uint2 code_for(u32 frequency, u32 start) {
    const u32 top = frequency << SPARE_BITS;
    if (frequency < 2) return make_uint2(~0u, top | (start + FREQUENCY_SUM - 1) << 8);
    const u32 shift = highest_bit(frequency - 1), upper = 1u << (16 + shift);
    const u32 reciprocal = (upper / frequency << 16) + ((upper % frequency << 16) + frequency - 1) / frequency;
    return make_uint2(reciprocal, top | start << 8 | shift);
  }

  SP_DEVICE static void build_codes(Shared& shared, const u32 (&frequencies)[SYMBOLS_PER_LANE]) {
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) sum += frequencies[i];
    u32 start = share_of(sum).start;
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < SYMBOLS_PER_LANE; i++) {
      shared.codes[lane_id() * SYMBOLS_PER_LANE + i] = code_for(frequencies[i], start);
      start += frequencies[i];
    }
    __syncwarp();
  }

  // Appends words to the window, and returns how many bytes that then holds.
  SP_DEVICE static u32 encode_row(Shared& shared, const Symbols& symbols, u32& state, u32 held_nbytes) {
    const u32 earlier_lanes = low_bits(lane_id());
#pragma unroll
    for (u32 step = ROW_STEPS; step-- > 0;) {
      const uint2 code = shared.codes[symbol_at(symbols, step)];
      const bool would_overflow = (state | low_bits(SPARE_BITS)) >= code.y;
      const u32 givers = ballot(would_overflow);
      if (would_overflow) {
        *reinterpret_cast<u16*>(shared.window + (held_nbytes + __popc(givers & earlier_lanes) * u32(sizeof(u16)))) =
            u16(state);
        state >>= 16;
      }
      held_nbytes += __popc(givers) * sizeof(u16);
      const u32 quotient = __funnelshift_r(__umulhi(state, code.x), 0, code.y);
      state += quotient * (FREQUENCY_SUM - (code.y >> SPARE_BITS)) + (code.y >> 8 & 0x7ff);
    }
    return held_nbytes;
  }
};

}  // namespace shardpress::numeric
