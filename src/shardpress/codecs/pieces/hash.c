// BLAKE3-256 of each piece. What its specification calls a chunk is a leaf here: 1 KiB, in blocks of 64 bytes.
// Each lane of a vector hashes one leaf or one parent. Those come from several pieces, so short ones fill the lanes
// too.
#include "../numeric/on_cpu/words.h"

// BLAKE_ZIP lists the indexes that interleave two vectors, from their item `i` on.
#define BLAKE_PAIRS(i) (i), (i) + BLAKE_LANES, (i) + 1, (i) + 1 + BLAKE_LANES
#if defined(__AVX512F__)
#define BLAKE_LANES 16
#define BLAKE_ZIP(i) BLAKE_PAIRS(i), BLAKE_PAIRS(i + 2), BLAKE_PAIRS(i + 4), BLAKE_PAIRS(i + 6)
#elif defined(__AVX2__)
#define BLAKE_LANES 8
#define BLAKE_ZIP(i) BLAKE_PAIRS(i), BLAKE_PAIRS(i + 2)
#else
#define BLAKE_LANES 4
#define BLAKE_ZIP(i) BLAKE_PAIRS(i)
#endif

#ifdef __clang__
#define BLAKE_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define BLAKE_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (BlakeWords){__VA_ARGS__})
#endif

enum { BLAKE_BLOCK_NBYTES = 64, BLAKE_LEAF_NBYTES = 1024, BLAKE_MAX_LEAVES = 2048, BLAKE_ROUNDS = 7 };
enum { BLAKE_LEAF_START = 1, BLAKE_LEAF_END = 2, BLAKE_PARENT = 4, BLAKE_ROOT = 8 };

typedef u32 BlakeWords __attribute__((vector_size(4 * BLAKE_LANES)));

// A chaining value. That of the root is the digest.
typedef struct {
  u32 words[8];
} BlakeNode;

// The leaves or parents that wait to be hashed together. Each has flags for its first block and for its last.
typedef struct {
  BlakeWords sizes, counters, first_flags, last_flags;
  const u8* inputs[BLAKE_LANES];
  BlakeNode* outputs[BLAKE_LANES];
  int count;
} BlakeQueue;

typedef struct {
  const u8* data;
  i64 count;
  Numbers starts, sizes;
  BlakeNode* digests;
} BlakeCall;

static const u32 BLAKE_INITIAL[8] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                     0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

INLINE BlakeWords blake_rotate(BlakeWords words, int bits) { return words >> bits | words << (32 - bits); }

INLINE void blake_mix(BlakeWords* a, BlakeWords* b, BlakeWords* c, BlakeWords* d, BlakeWords x, BlakeWords y) {
  *a += x + *b, *d = blake_rotate(*d ^ *a, 16), *c += *d, *b = blake_rotate(*b ^ *c, 12);
  *a += y + *b, *d = blake_rotate(*d ^ *a, 8), *c += *d, *b = blake_rotate(*b ^ *c, 7);
}

// Updates the chaining values of the lanes whose block is not empty.
INLINE void blake_compress(BlakeWords node[8], const BlakeWords message[16], BlakeWords counters, BlakeWords sizes,
                           BlakeWords flags) {
  // Each row is the one before it, permuted by the second.
  static const u8 ORDERS[BLAKE_ROUNDS][16] = {
      {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8},
      {3, 4, 10, 12, 13, 2, 7, 14, 6, 5, 9, 0, 11, 15, 8, 1}, {10, 7, 12, 9, 14, 3, 13, 15, 4, 0, 11, 2, 5, 8, 1, 6},
      {12, 13, 9, 11, 15, 10, 14, 8, 7, 2, 5, 3, 0, 1, 6, 4}, {9, 14, 11, 5, 8, 12, 15, 1, 13, 3, 0, 10, 2, 6, 4, 7},
      {11, 15, 5, 0, 1, 9, 8, 6, 14, 10, 2, 12, 3, 4, 7, 13},
  };
  const BlakeWords zero = {0}, is_active = (BlakeWords)(sizes != 0);
  BlakeWords a[4], b[4], c[4], d[4] = {counters, zero, sizes, flags};
  for (int i = 0; i < 4; i++) a[i] = node[i], b[i] = node[i + 4], c[i] = zero + BLAKE_INITIAL[i];
#pragma GCC unroll 7
  for (int round = 0; round < BLAKE_ROUNDS; round++) {
#pragma GCC unroll 8
    for (int step = 0; step < 8; step++) {
      const int i = step % 4, slant = step / 4;  // four columns, and then four diagonals
      blake_mix(a + i, b + (i + slant) % 4, c + (i + 2 * slant) % 4, d + (i + 3 * slant) % 4,
                message[ORDERS[round][2 * step]], message[ORDERS[round][2 * step + 1]]);
    }
  }
  for (int i = 0; i < 4; i++) {
    node[i] ^= (node[i] ^ a[i] ^ c[i]) & is_active;
    node[i + 4] ^= (node[i + 4] ^ b[i] ^ d[i]) & is_active;
  }
}

// Transposes a square of words, by interleaving its two halves again and again.
INLINE void blake_transpose(BlakeWords rows[BLAKE_LANES]) {
#pragma GCC unroll 4
  for (int pass = 0; pass < __builtin_ctz(BLAKE_LANES); pass++) {
    BlakeWords zipped[BLAKE_LANES];
#pragma GCC unroll 8
    for (int i = 0; i < BLAKE_LANES / 2; i++) {
      zipped[2 * i] = BLAKE_SHUFFLE(rows[i], rows[i + BLAKE_LANES / 2], BLAKE_ZIP(0));
      zipped[2 * i + 1] = BLAKE_SHUFFLE(rows[i], rows[i + BLAKE_LANES / 2], BLAKE_ZIP(BLAKE_LANES / 2));
    }
#pragma GCC unroll 16
    for (int i = 0; i < BLAKE_LANES; i++) rows[i] = zipped[i];
  }
}

// Hashes all that waits, and empties the queue.
static void blake_flush(BlakeQueue* queue) {
  u8 padded[BLAKE_LANES][BLAKE_BLOCK_NBYTES];
  BlakeWords node[8], left = queue->sizes;
  for (int i = 0; i < 8; i++) node[i] = (BlakeWords){0} + BLAKE_INITIAL[i];
  i64 longest = 0;
  for (int lane = 0; lane < queue->count; lane++) longest = larger(longest, left[lane]);

  for (i64 at = 0; at < longest; at += BLAKE_BLOCK_NBYTES) {
    const u8* blocks[BLAKE_LANES];
    for (int lane = 0; lane < BLAKE_LANES; lane++) {
      const i64 nbytes = queue->sizes[lane] - at;
      if (__builtin_expect(nbytes >= BLAKE_BLOCK_NBYTES, 1)) {
        blocks[lane] = queue->inputs[lane] + at;
        // The next leaves most likely follow these, and the CPU does not foresee so many streams.
        __builtin_prefetch((const void*)((uintptr_t)blocks[lane] + BLAKE_LANES * BLAKE_LEAF_NBYTES));
      } else {
        blocks[lane] = memset(padded[lane], 0, BLAKE_BLOCK_NBYTES);
        if (nbytes > 0) memcpy(padded[lane], queue->inputs[lane] + at, nbytes);
      }
    }
    BlakeWords message[16];
#pragma GCC unroll 4
    for (int word = 0; word < 16; word += BLAKE_LANES) {
#pragma GCC unroll 16
      for (int lane = 0; lane < BLAKE_LANES; lane++)
        memcpy(message + word + lane, blocks[lane] + 4 * word, sizeof left);
      blake_transpose(message + word);
    }
    const BlakeWords is_last = (BlakeWords)(left <= (u32)BLAKE_BLOCK_NBYTES);
    const BlakeWords sizes = (left & is_last) | ((u32)BLAKE_BLOCK_NBYTES & ~is_last);
    const BlakeWords flags = (at ? (BlakeWords){0} : queue->first_flags) | (queue->last_flags & is_last);
    blake_compress(node, message, queue->counters, sizes, flags);
    left -= sizes;
  }
  for (int lane = 0; lane < queue->count; lane++)
    for (int i = 0; i < 8; i++) queue->outputs[lane]->words[i] = node[i][lane];
  queue->sizes = (BlakeWords){0}, queue->count = 0;
}

INLINE void blake_enqueue(BlakeQueue* queue, const void* input, u32 size, u32 counter, u32 first_flags, u32 last_flags,
                          BlakeNode* output) {
  const int lane = queue->count++;
  queue->inputs[lane] = input, queue->sizes[lane] = size, queue->counters[lane] = counter;
  queue->first_flags[lane] = first_flags, queue->last_flags[lane] = last_flags, queue->outputs[lane] = output;
  if (queue->count == BLAKE_LANES) blake_flush(queue);
}

// Hashes the pieces from `first` on, as many as have room for their leaves, and returns the next one.
static i64 blake_hash_group(const BlakeCall* call, i64 first) {
  BlakeNode levels[2][BLAKE_MAX_LEAVES];
  BlakeQueue queue = {0};
  i64 end = first, most_leaves = 0;
  for (i64 used = 0; end < call->count; end++) {
    const i64 size = call->sizes[end], leaves = parts_in(size, BLAKE_LEAF_NBYTES);
    if (used + leaves > BLAKE_MAX_LEAVES) break;
    const bool is_root = leaves == 1;
    for (i64 leaf = 0, at = 0; leaf < leaves; leaf++, at += BLAKE_LEAF_NBYTES)
      blake_enqueue(&queue, call->data + call->starts[end] + at, smaller(size - at, BLAKE_LEAF_NBYTES), leaf,
                    BLAKE_LEAF_START, BLAKE_LEAF_END | is_root * BLAKE_ROOT,
                    is_root ? call->digests + end : levels[0] + used + leaf);
    used += leaves, most_leaves = larger(most_leaves, leaves);
  }
  blake_flush(&queue);

  // Nodes are joined in pairs, and one without a partner moves up as it is, which gives the tree of the specification.
  for (int level = 0; 1 << level < most_leaves; level++) {
    const BlakeNode* children = levels[level % 2];
    BlakeNode* parents = levels[1 - level % 2];
    for (i64 piece = first; piece < end; piece++) {
      const i64 count = ((call->sizes[piece] - 1) / BLAKE_LEAF_NBYTES >> level) + 1;
      const bool is_root = count == 2;
      for (i64 pair = 0; pair < count / 2; pair++)
        blake_enqueue(&queue, children + 2 * pair, BLAKE_BLOCK_NBYTES, 0, 0, BLAKE_PARENT | is_root * BLAKE_ROOT,
                      is_root ? call->digests + piece : parents + pair);
      if (count > 1 && count % 2) parents[count / 2] = children[count - 1];
      children += count, parents += (count + 1) / 2;
    }
    blake_flush(&queue);
  }
  return end;
}

// One row does all the pieces. Each has 1 to BLAKE_MAX_LEAVES leaves.
i64 hash_pieces(const BlakeCall* call, i64 row) {
  for (i64 piece = 0; piece < call->count;) piece = blake_hash_group(call, piece);
  return 0;
}
