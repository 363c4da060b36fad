// The steps of chains.py on the CPU.
#include "../numeric/on_cpu/words.h"

enum { PLAIN_LINK, SIZED_LINK, SIZED_OR_PLAIN_LINK, LINK_TO_THE_END };
enum { LZ4_MIN_MATCH = 4, LZ4_LONG = 15, LZ4_STRIDE = 16 };

typedef struct {
  const u8* frames;
  Numbers bounds;
  i64 start;
  Numbers sizes, frame_offsets, frame_sizes, links;
  i64 *offsets, *stored_sizes, *are_plain;  // they stay 0 for a block that is not in its place
} ChainCall;

// A row is a frame, whose last block must end where it does.
i64 follow_chain(const ChainCall* call, i64 row) {
  for (i64 block = call->bounds[row], at = call->start; block < call->bounds[row + 1]; block++) {
    const i64 link = call->links[block], end = call->frame_sizes[block];
    i64 nbytes = link == PLAIN_LINK ? call->sizes[block] : end - at;
    if (link == SIZED_LINK || link == SIZED_OR_PLAIN_LINK) {
      if (at + 4 > end) break;
      nbytes = __builtin_bswap32(load(call->frames + call->frame_offsets[block] + at, 4));
      at += 4;
    }
    if (nbytes > end - at || (block + 1 == call->bounds[row + 1] && at + nbytes != end)) break;
    call->offsets[block] = call->frame_offsets[block] + at;
    call->stored_sizes[block] = nbytes;
    call->are_plain[block] = link == PLAIN_LINK || (link == SIZED_OR_PLAIN_LINK && nbytes == call->sizes[block]);
    at += nbytes;
  }
  return 0;
}

typedef struct {
  Buffers targets;
  Numbers sizes;
  Buffers sources;
  Numbers stored_sizes;
} Lz4Call;

// Adds the bytes that follow a length of LZ4_LONG. Returns -1 if the input ends first.
INLINE i64 lz4_length(i64 length, const u8** in, const u8* end) {
  for (u8 more = length == LZ4_LONG ? 255 : 0; more == 255; length += more = *(*in)++)
    if (*in == end) return -1;
  return length;
}

// Copies in whole strides, so up to LZ4_STRIDE bytes too many. The source must lie at least a stride away.
INLINE void copy_in_strides(u8* to, const u8* from, i64 nbytes) {
  i64 done = 0;
  do memcpy(to + done, from + done, LZ4_STRIDE);
  while ((done += LZ4_STRIDE) < nbytes);
}

// A row is an LZ4 block. Returns its decoded size, or -1.
i64 decode_lz4(const Lz4Call* call, i64 row) {
  u8 *const start = call->targets[row], *const limit = start + call->sizes[row], *out = start;
  const u8 *in = call->sources[row], *const end = in + call->stored_sizes[row];
  while (in < end) {
    const u8 token = *in++;
    i64 nbytes = lz4_length(token >> 4, &in, end);
    const i64 room = smaller(end - in, limit - out);
    if (nbytes < 0 || nbytes > room) return -1;
    if (nbytes + LZ4_STRIDE <= room)
      copy_in_strides(out, in, nbytes);
    else
      memcpy(out, in, nbytes);
    in += nbytes, out += nbytes;
    if (end - in < 2) return in == end ? out - start : -1;

    i64 distance = load(in, 2);
    in += 2;
    if ((nbytes = lz4_length(token & LZ4_LONG, &in, end)) < 0) return -1;
    nbytes += LZ4_MIN_MATCH;
    if (!distance || distance > out - start || nbytes > limit - out) return -1;
    if (distance >= LZ4_STRIDE && nbytes + LZ4_STRIDE <= limit - out) {
      copy_in_strides(out, out - distance, nbytes);
      out += nbytes;
      continue;
    }
    if (distance == 1) {
      out = (u8*)memset(out, out[-1], nbytes) + nbytes;
      continue;
    }
    for (; nbytes; distance *= 2) {  // what is copied repeats, so the next copy may be twice as long
      const i64 part = smaller(nbytes, distance);
      memcpy(out, out - distance, part);
      out += part, nbytes -= part;
    }
  }
  return -1;
}
