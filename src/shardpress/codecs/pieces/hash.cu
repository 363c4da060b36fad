// BLAKE3-256 of each piece. What its specification calls a chunk is a leaf here: 1 KiB, in blocks of 64 bytes.
#include "../primitives/team.cuh"
#include "pieces.cuh"

using namespace shardpress;

constexpr u32 THREADS = 128;
constexpr u32 BLOCK_WORDS = 16, BLOCK_NBYTES = 64, LEAF_NBYTES = 1024, ROUNDS = 7;
constexpr u32 LEAF_START = 1, LEAF_END = 2, PARENT = 4, ROOT = 8;
constexpr u32 FEW_LEAVES = 16;

using Message = Words<BLOCK_WORDS>;

// A chaining value. That of the root is the digest.
struct alignas(VECTOR_NBYTES) Node {
  u32 at[8];
};

struct HashCall {
  Buffer in;
  Pieces pieces;  // its parts are leaves
  Node* nodes;    // scratch, one for each leaf
  Node* digests;
};

SP_DEVICE Node initial_node() {
  return {{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

SP_DEVICE u32 rotate_right(u32 word, u32 bits) { return __funnelshift_r(word, word, bits); }

SP_DEVICE void mix(u32& a, u32& b, u32& c, u32& d, u32 x, u32 y) {
  a += b + x, d = rotate_right(d ^ a, 16), c += d, b = rotate_right(b ^ c, 12);
  a += b + y, d = rotate_right(d ^ a, 8), c += d, b = rotate_right(b ^ c, 7);
}

SP_DEVICE Node compress(Node node, Message message, u32 counter, u32 nbytes, u32 flags) {
  const Node initial = initial_node();
  u32 *a = node.at, *b = node.at + 4;
  u32 c[] = {initial.at[0], initial.at[1], initial.at[2], initial.at[3]}, d[] = {counter, 0, nbytes, flags};
#pragma unroll
  for (u32 round = 0; round < ROUNDS; round++) {
    const u32* m = message.at;
#pragma unroll
    for (u32 i = 0; i < 4; i++) mix(a[i], b[i], c[i], d[i], m[2 * i], m[2 * i + 1]);
#pragma unroll
    for (u32 i = 0; i < 4; i++) mix(a[i], b[(i + 1) % 4], c[(i + 2) % 4], d[(i + 3) % 4], m[2 * i + 8], m[2 * i + 9]);
    const Message permuted{
        {m[2], m[6], m[3], m[10], m[7], m[0], m[4], m[13], m[1], m[11], m[12], m[5], m[9], m[14], m[15], m[8]}};
    message = permuted;
  }
#pragma unroll
  for (u32 i = 0; i < 4; i++) a[i] ^= c[i], b[i] ^= d[i];
  return node;
}

// Up to 64 bytes from `at` on, padded with zeros. The lanes of a warp read far apart, so every load is costly. They
// therefore load whole aligned vectors, and shift them in registers.
SP_DEVICE Message load_message(const Buffer& in, u64 at, u32 nbytes) {
  const u32 skew = misalignment(in.data + at, VECTOR_NBYTES);
  auto words = in.load<BLOCK_WORDS / VECTOR_WORDS + 1>(i64(at) - skew);
#pragma unroll
  for (u32 i = 0; i < BLOCK_WORDS + 2; i++) words.at[i] = skew & 8 ? words.at[i + 2] : words.at[i];
#pragma unroll
  for (u32 i = 0; i < BLOCK_WORDS + 1; i++) words.at[i] = skew & 4 ? words.at[i + 1] : words.at[i];
  Message message;
#pragma unroll
  for (u32 i = 0; i < BLOCK_WORDS; i++) message.at[i] = __funnelshift_r(words.at[i], words.at[i + 1], 8 * skew);
  if (nbytes < BLOCK_NBYTES) {
#pragma unroll
    for (u32 i = 0; i < BLOCK_WORDS; i++) message.at[i] &= low_bits(8 * (nbytes - min(nbytes, i * WORD_NBYTES)));
  }
  return message;
}

// A thread hashes one leaf. If that is the whole piece, it writes the digest.
extern "C" __global__ void __launch_bounds__(THREADS) hash_leaves(const HashCall call) {
  const Pieces& pieces = call.pieces;
  const u64 leaf = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (leaf >= pieces.part_count) return;
  const u64 piece = pieces.piece_of(leaf);
  const u32 size = u32(pieces.sizes[piece]), counter = u32(leaf - pieces.first_part(piece));
  const u64 start = pieces.starts[piece] + counter * LEAF_NBYTES;
  const u32 nbytes = min(size - counter * LEAF_NBYTES, LEAF_NBYTES);
  const bool is_root = size <= LEAF_NBYTES;

  Node node = initial_node();
#pragma unroll 1
  for (u32 at = 0; at < nbytes; at += BLOCK_NBYTES) {
    const u32 length = min(nbytes - at, BLOCK_NBYTES);
    const u32 flags = (at ? 0 : LEAF_START) | (at + length < nbytes ? 0 : LEAF_END | (is_root ? ROOT : 0));
    node = compress(node, load_message(call.in, start + at, length), counter, length, flags);
  }
  *(is_root ? call.digests + piece : call.nodes + leaf) = node;
}

// A team of one.
struct Thread {
  static constexpr u32 THREADS = 1;

  SP_DEVICE static u32 thread() { return 0; }
  SP_DEVICE static void sync() {}
};

// Joins a piece's nodes in pairs, level by level. A parent takes the place of its left child, and a node without a
// partner waits for a later level, which gives the tree of the specification.
template <class Team>
SP_DEVICE void join_nodes(const HashCall& call, u64 piece, u32 count) {
  Node* nodes = call.nodes + call.pieces.first_part(piece);
  for (u32 width = 1; width < count; width *= 2) {
    const bool is_root = 2 * width >= count;
#pragma unroll 1
    for (u32 at = 2 * width * Team::thread(); at + width < count; at += 2 * width * Team::THREADS) {
      const Node left = nodes[at], right = nodes[at + width];
      Message message;
#pragma unroll
      for (u32 i = 0; i < 8; i++) message.at[i] = left.at[i], message.at[i + 8] = right.at[i];
      const Node parent = compress(initial_node(), message, 0, BLOCK_NBYTES, PARENT | (is_root ? ROOT : 0));
      *(is_root ? call.digests + piece : nodes + at) = parent;
    }
    Team::sync();
  }
}

// A piece of few leaves gets a thread, and any other a thread block. The grid may have any size.
extern "C" __global__ void __launch_bounds__(THREADS) hash_parents(const HashCall call) {
  const Pieces& pieces = call.pieces;
  const auto leaves_in = [&](u64 piece) { return (u32(pieces.sizes[piece]) + LEAF_NBYTES - 1) / LEAF_NBYTES; };
  for (u64 piece = u64(blockIdx.x) * THREADS + threadIdx.x; piece < pieces.count; piece += gridDim.x * THREADS)
    if (const u32 count = leaves_in(piece); count <= FEW_LEAVES) join_nodes<Thread>(call, piece, count);
  for (u64 piece = blockIdx.x; piece < pieces.count; piece += gridDim.x)
    if (const u32 count = leaves_in(piece); count > FEW_LEAVES) join_nodes<Block<THREADS>>(call, piece, count);
}
