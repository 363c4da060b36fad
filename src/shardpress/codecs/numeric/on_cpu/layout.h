// The numbers that readers and writers share. docs/format-numbers.md explains them.
#pragma once

enum { ROW_LENGTH = 512, GROUP_LENGTH = 16, GROUPS = ROW_LENGTH / GROUP_LENGTH };

// Symbol streams
enum { STATES = 32, STEPS = ROW_LENGTH / STATES, STATES_NBYTES = 4 * STATES, STATE_BITS = 31, LOWEST_STATE = 1 << 15 };
enum { FREQUENCY_BITS = 10, FREQUENCY_TOTAL = 1 << FREQUENCY_BITS, ALPHABET = 256, BITMAP_NBYTES = ALPHABET / 8 };

// The mode of `bitpack` and `cascaded`
enum { IDENTITY = 1, MAGNITUDES, QUANTISED, SCALED, DECIMAL, DICTIONARY, MAPPING_MASK, RUNS = 8, ENTROPY = 16 };
enum { MAX_EXPONENT = 22, MAX_ENTRIES = 256 };

// A tile's head
enum { FRAME_OF_REFERENCE, DELTA, DELTA_OF_DELTAS, PREDICTORS };
enum { NO_EXCEPTIONS, LISTED_EXCEPTIONS, EQUAL_EXCEPTIONS };
enum { WIDTH_WORDS_SHIFT = 2, EXCEPTIONS_SHIFT = 5, HAS_BASE = 128, TILE_HEAD_NBYTES = 3 };

// A field of up to this width lies within the 8 bytes from its first one.
enum { NARROW_WIDTH = 56 };
