// Copies many boxes of up to four axes, each between two strided places, in one launch.

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 THREADS = 256, AXES = 4, LOADS = 4, VECTOR_NBYTES = 16;

struct Side {
  i64 offset, strides[AXES];  // in bytes
};

// Mirrors BOX in box_copies.py. A box has at most 2^22 items.
struct Box {
  i64 lengths[AXES];
  Side sides[2];
};

struct BoxCall {
  const Box* boxes;
  u64 blocks_per_box, item_nbytes;
  u64 source_side, source, target;  // the last two are the addresses that the offsets count from
};

template <u32 NBYTES>
struct alignas(NBYTES) Aligned {
  u32 words[NBYTES / 4];
};

template <u32 NBYTES>
struct Unaligned {
  u8 bytes[NBYTES];
};

// Divides by multiplying, since every word takes three divisions.
struct Divisor {
  u32 length, inverse;

  __device__ __forceinline__ explicit Divisor(i64 own) : length(u32(own)), inverse(~0u / u32(own)) {}

  // Leaves the quotient in `number`, and returns the remainder.
  __device__ __forceinline__ u32 split(u32& number) const {
    const u32 quotient = u32(u64(number) * inverse >> 32), rest = number - quotient * length;
    number = quotient + (rest >= length);
    return rest >= length ? rest - length : rest;
  }
};

// Neighbouring threads take neighbouring words of the box, in C order. A word is one item, or a run of them.
template <class Word>
__device__ __forceinline__ void copy_words(const BoxCall& call, const Box& box, const Side& from, const Side& to) {
  const u32 items = u32(sizeof(Word)) / u32(call.item_nbytes);
  const Divisor second(box.lengths[1]), third(box.lengths[2]), last(u32(box.lengths[3]) / items);
  const u32 count = u32(box.lengths[0]) * second.length * third.length * last.length;
  const u32 blocks = u32(call.blocks_per_box), first = blockIdx.x % blocks * THREADS * LOADS + threadIdx.x;
  for (u32 at = first; at < count; at += blocks * THREADS * LOADS) {
    Word words[LOADS];
    u64 targets[LOADS];
#pragma unroll
    for (u32 i = 0; i < LOADS; i++) {
      u32 w = at + i * THREADS < count ? at + i * THREADS : at;
      const u32 z = last.split(w) * items, y = third.split(w), x = second.split(w);
      const auto place = [&](const Side& side) {
        return side.offset + w * side.strides[0] + x * side.strides[1] + y * side.strides[2] + z * side.strides[3];
      };
      words[i] = *reinterpret_cast<const Word*>(call.source + place(from));
      targets[i] = call.target + place(to);
    }
#pragma unroll
    for (u32 i = 0; i < LOADS; i++)
      if (at + i * THREADS < count) *reinterpret_cast<Word*>(targets[i]) = words[i];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) copy_boxes(const BoxCall call) {
  const Box& box = call.boxes[blockIdx.x / u32(call.blocks_per_box)];
  const Side from = box.sides[call.source_side], to = box.sides[1 - call.source_side];
  const i64 nbytes = call.item_nbytes;
  u64 row_bits = (call.source + from.offset) | (call.target + to.offset);
#pragma unroll
  for (u32 axis = 0; axis < AXES - 1; axis++) row_bits |= from.strides[axis] | to.strides[axis];
  const bool are_rows_packed = from.strides[3] == nbytes && to.strides[3] == nbytes;
  const bool is_aligned = ((row_bits | from.strides[3] | to.strides[3]) & (nbytes - 1)) == 0;
  if (are_rows_packed && (row_bits | box.lengths[3] * nbytes) % VECTOR_NBYTES == 0)
    copy_words<Aligned<VECTOR_NBYTES>>(call, box, from, to);
  else if (nbytes == 4)
    is_aligned ? copy_words<Aligned<4>>(call, box, from, to) : copy_words<Unaligned<4>>(call, box, from, to);
  else
    is_aligned ? copy_words<Aligned<8>>(call, box, from, to) : copy_words<Unaligned<8>>(call, box, from, to);
}
