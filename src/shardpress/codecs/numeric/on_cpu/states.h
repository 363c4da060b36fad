// One step of rANS for each of a strand's 32 states. With AVX2, eight states go at once and no branch depends on them.
#pragma once
#include "layout.h"
#include "words.h"

// A code has, from the top: the symbol's frequency, an offset, and the symbol. A writer's offset is the symbol's start,
// and a reader's is how far the slot is past that.
enum { OFFSET_SHIFT = 8, FREQUENCY_SHIFT = OFFSET_SHIFT + FREQUENCY_BITS, OFFSET_MASK = FREQUENCY_TOTAL - 1 };
// A state that has reached its symbol's frequency, shifted by this, must shed a word before it takes the symbol.
enum { FULL_SHIFT = STATE_BITS - FREQUENCY_BITS };

INLINE u32 code_of(u32 frequency, u32 offset, u32 symbol) {
  return frequency << FREQUENCY_SHIFT | offset << OFFSET_SHIFT | symbol;
}

// Adds a symbol to a state that has room for it. Floats divide in vectors, and their quotient is off by 1 at most.
INLINE u32 with_symbol(i32 state, u32 code) {
  const i32 frequency = code >> FREQUENCY_SHIFT, guess = (float)state / frequency;
  const i32 rest = (u32)state - (u32)guess * frequency, quotient = guess + (rest >= frequency) - (rest < 0);
  return state + quotient * (FREQUENCY_TOTAL - frequency) + (code >> OFFSET_SHIFT & OFFSET_MASK);
}

#ifdef __AVX2__
#include <immintrin.h>

enum { LANES = 8 };
typedef i32 Lanes __attribute__((vector_size(4 * LANES), aligned(4)));

// For each mask of lanes: how many chosen lanes come before each lane, and the chosen lanes in order.
static Lanes ranks_in[1 << LANES], lanes_in[1 << LANES];

__attribute__((constructor)) static void fill_lane_tables(void) {
  for (int mask = 0; mask < 1 << LANES; mask++)
    for (int lane = 0, rank = 0; lane < LANES; rank += mask >> lane++ & 1)
      ranks_in[mask][lane] = rank, lanes_in[mask][rank] = lane;
}

// Single loads beat the instruction that gathers, on many CPUs by far.
INLINE Lanes look_up(const u32* table, const u32* at, u32 mask) {
  return (Lanes){table[at[0] & mask], table[at[1] & mask], table[at[2] & mask], table[at[3] & mask],
                 table[at[4] & mask], table[at[5] & mask], table[at[6] & mask], table[at[7] & mask]};
}

INLINE __m256i permuted(__m256i values, Lanes order) { return _mm256_permutevar8x32_epi32(values, (__m256i)order); }

// Both load or store eight words, however few they need. The room for the strand's states allows for that.
INLINE bool read_step(u32* states, const u32* codes, Bytes* words, u32* found) {
  for (int first = STATES - LANES; first >= 0; first -= LANES) {
    Lanes state = *(Lanes*)(states + first);
    const Lanes code = *(Lanes*)(found + first) = look_up(codes, states + first, OFFSET_MASK);
    state = (code >> FREQUENCY_SHIFT) * (state >> FREQUENCY_BITS) + (code >> OFFSET_SHIFT & OFFSET_MASK);
    const Lanes is_low = state < LOWEST_STATE;
    const int mask = _mm256_movemask_ps((__m256)is_low);
    if ((words->size -= 2 * count_ones(mask)) < 0) return false;
    const __m256i next = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)(words->data + words->size)));
    *(Lanes*)(states + first) = state << (is_low & 16) | ((Lanes)permuted(next, ranks_in[mask]) & is_low);
  }
  return true;
}

INLINE u8* write_step(u32* states, const u32* codes, const u32* symbols, u8* out) {
  for (int first = 0; first < STATES; first += LANES) {
    Lanes state = *(Lanes*)(states + first);
    const Lanes code = look_up(codes, symbols + first, ALPHABET - 1), frequency = code >> FREQUENCY_SHIFT;
    const Lanes is_full = state >> FULL_SHIFT >= frequency;
    const int mask = _mm256_movemask_ps((__m256)is_full);
    const __m256i shed = permuted((__m256i)(state & 0xFFFF), lanes_in[mask]);
    _mm_storeu_si128((__m128i*)out, _mm_packus_epi32(_mm256_castsi256_si128(shed), _mm256_extracti128_si256(shed, 1)));
    out += 2 * count_ones(mask);
    state >>= is_full & 16;
    for (int lane = 0; lane < LANES; lane++) states[first + lane] = with_symbol(state[lane], code[lane]);
  }
  return out;
}
#else
// Puts the code of each state's symbol into `found`. Returns false if the words run out.
INLINE bool read_step(u32* states, const u32* codes, Bytes* words, u32* found) {
  for (int lane = STATES - 1; lane >= 0; lane--) {
    const u32 code = found[lane] = codes[states[lane] & OFFSET_MASK];
    const u32 state =
        (code >> FREQUENCY_SHIFT) * (states[lane] >> FREQUENCY_BITS) + (code >> OFFSET_SHIFT & OFFSET_MASK);
    const u32 is_low = state < LOWEST_STATE;
    if ((words->size -= 2 * is_low) < 0) return false;
    states[lane] = state << 16 * is_low | (load(words->data + words->size, 2) & -is_low);
  }
  return true;
}

// Returns where the words end. It needs room for a word from every state.
INLINE u8* write_step(u32* states, const u32* codes, const u32* symbols, u8* out) {
  u32 found[STATES];
  for (int lane = 0; lane < STATES; lane++) {
    found[lane] = codes[symbols[lane]];
    const u32 is_full = states[lane] >> FULL_SHIFT >= found[lane] >> FREQUENCY_SHIFT;
    store(out, 2, states[lane]);
    out += 2 * is_full;
    states[lane] >>= 16 * is_full;
  }
  for (int lane = 0; lane < STATES; lane++) states[lane] = with_symbol(states[lane], found[lane]);
  return out;
}
#endif
