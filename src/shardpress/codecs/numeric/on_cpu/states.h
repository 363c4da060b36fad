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

enum { LANES = 8 };
typedef i32 Lanes __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float FloatLanes __attribute__((vector_size(4 * LANES)));

#ifdef __AVX2__
#include <immintrin.h>

// For each mask of lanes: how many chosen lanes come before each lane, and the chosen lanes in order.
static Lanes ranks_in[1 << LANES], lanes_in[1 << LANES];

__attribute__((constructor)) static void fill_lane_tables(void) {
  for (int mask = 0; mask < 1 << LANES; mask++)
    for (int lane = 0, rank = 0; lane < LANES; rank += mask >> lane++ & 1)
      ranks_in[mask][lane] = rank, lanes_in[mask][rank] = lane;
}

INLINE __m256i permuted(__m256i values, Lanes order) { return _mm256_permutevar8x32_epi32(values, (__m256i)order); }

// These do what their plain forms below do. They load or store eight words however few they need, which the room for
// the strand's states allows.
INLINE bool refill(Lanes* state, Bytes* words) {
  const Lanes is_low = *state < LOWEST_STATE;
  const int mask = _mm256_movemask_ps((__m256)is_low);
  if ((words->size -= 2 * count_ones(mask)) < 0) return false;
  const __m256i next = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)(words->data + words->size)));
  *state = *state << (is_low & 16) | ((Lanes)permuted(next, ranks_in[mask]) & is_low);
  return true;
}

INLINE u8* shed(Lanes* state, const Lanes* is_full, u8* out) {
  const int mask = _mm256_movemask_ps((__m256)*is_full);
  const __m256i words = permuted((__m256i)(*state & 0xFFFF), lanes_in[mask]);
  _mm_storeu_si128((__m128i*)out, _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  *state >>= *is_full & 16;
  return out + 2 * count_ones(mask);
}

// Codes are loaded singly, which on many CPUs beats a gather by far.
INLINE bool read_step(u32* states, const u32* codes, Bytes* words, u32* found) {
  for (int first = STATES - LANES; first >= 0; first -= LANES) {
    Lanes state = *(Lanes*)(states + first);
    Lanes code = {};
    for (int lane = 0; lane < LANES; lane++) code[lane] = codes[states[first + lane] & OFFSET_MASK];
    *(Lanes*)(found + first) = code;
    state = (code >> FREQUENCY_SHIFT) * (state >> FREQUENCY_BITS) + (code >> OFFSET_SHIFT & OFFSET_MASK);
    if (!refill(&state, words)) return false;
    *(Lanes*)(states + first) = state;
  }
  return true;
}

INLINE u8* shed_words(u32* states, const u32* codes, const u8* symbols, u32* found, u8* out) {
  for (int first = 0; first < STATES; first += LANES) {
    Lanes state = *(Lanes*)(states + first);
    Lanes code = {};
    for (int lane = 0; lane < LANES; lane++) code[lane] = codes[symbols[STEPS * (first + lane)]];
    *(Lanes*)(found + first) = code;
    const Lanes is_full = state >> FULL_SHIFT >= code >> FREQUENCY_SHIFT;
    out = shed(&state, &is_full, out);
    *(Lanes*)(states + first) = state;
  }
  return out;
}
#else
// Gives a word to each of eight states that is low. Returns false if the words run out.
INLINE bool refill(Lanes* state, Bytes* words) {
  for (int lane = LANES - 1; lane >= 0; lane--) {
    const u32 old = (*state)[lane], is_low = old < LOWEST_STATE;
    if ((words->size -= 2 * is_low) < 0) return false;
    (*state)[lane] = old << 16 * is_low | (load(words->data + words->size, 2) & -is_low);
  }
  return true;
}

// Takes a word from each of eight states that is full, and returns where the words end.
INLINE u8* shed(Lanes* state, const Lanes* is_full, u8* out) {
  for (int lane = 0; lane < LANES; out += (*is_full)[lane++] & 2) store(out, 2, (*state)[lane]);
  *state >>= *is_full & 16;
  return out;
}

// Takes a symbol from each state, and puts its code into `found`. Returns false if the words run out.
// There are several short loops, since the arithmetic is vectorised only when it is apart from the look-ups.
INLINE bool read_step(u32* states, const u32* codes, Bytes* words, u32* found) {
  for (int lane = 0; lane < STATES; lane++) found[lane] = codes[states[lane] & OFFSET_MASK];
  u32 count = 0;
  for (int lane = 0; lane < STATES; lane++) {
    const u32 frequency = found[lane] >> FREQUENCY_SHIFT, offset = found[lane] >> OFFSET_SHIFT & OFFSET_MASK;
    states[lane] = frequency * (states[lane] >> FREQUENCY_BITS) + offset;
    count += states[lane] < LOWEST_STATE;
  }
  if ((words->size -= 2 * count) < 0) return false;
  const u8* word = words->data + words->size;
  u32 next[STATES];
  for (int lane = 0; lane < STATES; word += 2 * (states[lane++] < LOWEST_STATE)) next[lane] = load(word, 2);
  for (int lane = 0; lane < STATES; lane++) {
    const u32 is_low = -(states[lane] < LOWEST_STATE);
    states[lane] ^= (states[lane] ^ (states[lane] << 16 | next[lane])) & is_low;
  }
  return true;
}

// Makes room in each state for its symbol, and puts that symbol's code into `found`. Returns where the words end.
INLINE u8* shed_words(u32* states, const u32* codes, const u8* symbols, u32* found, u8* out) {
  for (int lane = 0; lane < STATES; lane++) {
    const u32 state = states[lane], code = found[lane] = codes[symbols[STEPS * lane]];
    const u32 is_full = state >> FULL_SHIFT >= code >> FREQUENCY_SHIFT;
    states[lane] = state >> 16 * is_full;
    store(out, 2, state);
    out += 2 * is_full;
  }
  return out;
}
#endif

// Adds a symbol to each of eight states, which have room for it.
INLINE void put_symbols(Lanes* states, const Lanes* codes) {
  const Lanes state = *states, frequency = *codes >> FREQUENCY_SHIFT;
  // Floats can be divided in vectors. That is off by 1 at most, so the guess is up to 2 short, as the rest shows.
  const FloatLanes ratio = __builtin_convertvector(state, FloatLanes) / __builtin_convertvector(frequency, FloatLanes);
  const Lanes guess = __builtin_convertvector(ratio, Lanes) - 1, rest = state - guess * frequency;
  const Lanes quotient = guess - ((frequency - 1 - rest) >> 31) - ((2 * frequency - 1 - rest) >> 31);
  *states = state + quotient * (FREQUENCY_TOTAL - frequency) + (*codes >> OFFSET_SHIFT & OFFSET_MASK);
}

// Adds a symbol to each state, and returns where the words end. It needs room for a word from every state.
// The symbols lie STEPS apart, as in a row.
INLINE u8* write_step(u32* states, const u32* codes, const u8* symbols, u8* out) {
  u32 found[STATES];
  out = shed_words(states, codes, symbols, found, out);
  for (int first = 0; first < STATES; first += LANES) put_symbols((Lanes*)(states + first), (Lanes*)(found + first));
  return out;
}
