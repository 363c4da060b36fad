// Loads and copies at any alignment.
#pragma once
#include "warp.cuh"

namespace shardpress {

constexpr u32 WORD_NBYTES = 4;
constexpr u32 VECTOR_NBYTES = 16;

__host__ __device__ constexpr u32 round_up(u32 value, u32 unit) { return (value + unit - 1) / unit * unit; }

SP_DEVICE u16 reverse_bytes(u16 word) { return u16(word << 8 | word >> 8); }
SP_DEVICE u32 reverse_bytes(u32 word) { return __byte_perm(word, 0, 0x0123); }
SP_DEVICE u64 reverse_bytes(u64 word) { return u64(reverse_bytes(u32(word))) << 32 | reverse_bytes(u32(word >> 32)); }

// How far `address` lies past a multiple of `alignment`, a power of two.
SP_DEVICE u32 misalignment(const void* address, u32 alignment) { return u32(u64(address)) & (alignment - 1); }

// How far `address` lies before the next multiple of `alignment`, a power of two.
SP_DEVICE u32 until_aligned(const void* address, u32 alignment) { return -u32(u64(address)) & (alignment - 1); }

// Whether `settled` may be given it.
SP_DEVICE bool is_global(const void* address) {
#ifdef __CUDA_ARCH__
  return __isGlobal(address);
#else
  return true;
#endif
}

// Hides how a global address was summed. The compiler would otherwise redo the sum at every access.
template <class T>
SP_DEVICE T* settled(T* address) {
#ifdef __CUDA_ARCH__
  u64 global = __cvta_generic_to_global(address);
  asm("" : "+l"(global));
  address = static_cast<T*>(__cvta_global_to_generic(global));
#endif
  return address;
}

// Starts bringing the line at `address`, which must be inside a buffer, towards the multiprocessor.
SP_DEVICE void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L2 [%0];" ::"l"(address));
#else
  (void)*static_cast<const volatile u8*>(address);  // so that a sanitizer checks it
#endif
}

template <u32 COUNT>
struct Words {
  static constexpr u32 LENGTH = COUNT;
  u32 at[COUNT];
};

// Bytes at any address, read as little-endian words.
struct UnalignedWords {
  const u32* aligned;
  u32 skew;

  SP_DEVICE explicit UnalignedWords(const u8* address)
      : aligned(reinterpret_cast<const u32*>(address - misalignment(address, WORD_NBYTES))),
        skew(misalignment(address, WORD_NBYTES)) {}

  // COUNT words from byte `at` on. Reads up to 3 bytes before them and 4 after them.
  template <u32 COUNT>
  SP_DEVICE Words<COUNT> load(u32 at) const {
    const u32* first = aligned + (skew + at) / WORD_NBYTES;
    Words<COUNT> words;
    u32 low = first[0];
#pragma unroll
    for (u32 i = 0; i < COUNT; i++) {
      const u32 high = first[i + 1];
      words.at[i] = __funnelshift_r(low, high, 8 * (skew + at));
      low = high;
    }
    return words;
  }
};

template <u32 COUNT>
SP_DEVICE Words<COUNT> load_words(const u8* address) {
  return UnalignedWords(address).load<COUNT>(0);
}

// Little-endian, reading nothing but its own bytes.
template <u32 NBYTES>
SP_DEVICE u64 load_integer(const u8* bytes) {
  u64 value = 0;
#pragma unroll
  for (u32 i = 0; i < NBYTES; i++) value |= u64(bytes[i]) << 8 * i;
  return value;
}

// Little-endian, of up to 8 bytes. At least that many threads call it, with ranks from 0.
SP_DEVICE void store_integer(u8* out, u64 value, u32 nbytes, u32 rank) {
  if (rank < nbytes) out[rank] = u8(value >> 8 * rank);
}

SP_DEVICE void warp_store_integer(u8* out, u64 value, u32 nbytes) { store_integer(out, value, nbytes, lane_id()); }

// Copies between ranges that do not overlap, touching nothing outside them.
// THREADS threads call it with the same ranges and ranks from 0 to THREADS - 1.
template <u32 THREADS>
SP_DEVICE void copy_bytes(u8* to, const u8* from, u32 nbytes, u32 rank) {
  static_assert(THREADS >= WORD_NBYTES + VECTOR_NBYTES, "each edge is copied in one step");
  if (nbytes <= 2 * THREADS) {
    const u32 second = rank + THREADS;
    const u8 first_byte = rank < nbytes ? from[rank] : 0;
    const u8 second_byte = second < nbytes ? from[second] : 0;
    if (rank < nbytes) to[rank] = first_byte;
    if (second < nbytes) to[second] = second_byte;
    return;
  }

  // A word is left over at either edge, for load_words to stray into.
  const u32 head = WORD_NBYTES + until_aligned(to + WORD_NBYTES, VECTOR_NBYTES);
  const u32 tail = head + (nbytes - head - WORD_NBYTES) / VECTOR_NBYTES * VECTOR_NBYTES;
  const u8 head_byte = rank < head ? from[rank] : 0;
  const u8 tail_byte = tail + rank < nbytes ? from[tail + rank] : 0;
  for (u32 at = head + rank * VECTOR_NBYTES; at < tail; at += THREADS * VECTOR_NBYTES) {
    const Words<4> words = load_words<4>(from + at);
    *reinterpret_cast<uint4*>(to + at) = make_uint4(words.at[0], words.at[1], words.at[2], words.at[3]);
  }
  if (rank < head) to[rank] = head_byte;
  if (tail + rank < nbytes) to[tail + rank] = tail_byte;
}

// THREADS threads call it with the same range and ranks from 0 to THREADS - 1.
template <u32 THREADS>
SP_DEVICE void fill_bytes(u8* to, u32 byte, u32 nbytes, u32 rank) {
  static_assert(THREADS >= VECTOR_NBYTES, "each edge is filled in one step");
  const u32 word = byte * 0x01010101u;
  const u32 head = min(until_aligned(to, VECTOR_NBYTES), nbytes);
  const u32 tail = head + (nbytes - head) / VECTOR_NBYTES * VECTOR_NBYTES;
  for (u32 at = head + rank * VECTOR_NBYTES; at < tail; at += THREADS * VECTOR_NBYTES)
    *reinterpret_cast<uint4*>(to + at) = make_uint4(word, word, word, word);
  if (rank < head) to[rank] = byte;
  if (tail + rank < nbytes) to[tail + rank] = byte;
}

}  // namespace shardpress
