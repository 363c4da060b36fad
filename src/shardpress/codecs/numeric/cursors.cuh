// Positions in a chunk. All lanes of a warp hold the same ones, and make the same calls.
#pragma once
#include "../primitives/bytes.cuh"

namespace shardpress::numeric {

// Little-endian, of 1, 2, 4 or 8 bytes at any address.
SP_OUTLINED u64 load_number(const u8* from, u32 nbytes) {
  if (!misalignment(from, nbytes)) {
    if (nbytes == sizeof(u64)) return *reinterpret_cast<const u64*>(from);
    if (nbytes == sizeof(u32)) return *reinterpret_cast<const u32*>(from);
  }
  if (nbytes == sizeof(u64)) return load_integer<sizeof(u64)>(from);
  if (nbytes == sizeof(u32)) return load_integer<sizeof(u32)>(from);
  return nbytes == sizeof(u16) ? load_integer<sizeof(u16)>(from) : *from;
}

SP_DEVICE void store_number(u8* to, u64 value, u32 nbytes) {
#pragma unroll 1
  for (u32 i = 0; i < nbytes; i++) to[i] = u8(value >> 8 * i);
}

// Once it has failed, it stays so.
struct Reader {
  const u8* data;
  u32 nbytes;
  u32 at = 0;
  bool has_failed = false;

  SP_DEVICE bool is_used_up() const { return !has_failed && at == nbytes; }

  // The next bytes, which may be read unless the reader has failed.
  SP_DEVICE const u8* take(u32 count) {
    const u8* taken = data + at;
    has_failed |= count > nbytes - at;
    if (!has_failed) at += count;
    return taken;
  }

  // Of 1, 2, 4 or 8 bytes. It is 0 if the reader has failed.
  SP_DEVICE u64 take_number(u32 count) {
    const u8* taken = take(count);
    return has_failed ? 0 : load_number(taken, count);
  }

  SP_DEVICE void take_into(u8* to, u32 count) {
    const u8* taken = take(count);
    if (!has_failed && lane_id() < count) to[lane_id()] = taken[lane_id()];
  }
};

// Past its capacity it only counts, so one without any measures what would be written.
struct Writer {
  u8* data;
  u32 capacity;
  u32 nbytes;

  SP_DEVICE bool fits() const { return nbytes <= capacity; }

  // Room for the next bytes, which may be written if the writer still fits.
  SP_DEVICE u8* reserve(u32 count) {
    u8* room = data + min(nbytes, capacity);
    nbytes += count;
    return room;
  }

  SP_DEVICE void put_number(u64 value, u32 count) {
    u8* room = reserve(count);
    if (fits()) warp_store_integer(room, value, count);
  }

  // Up to 32 bytes.
  SP_DEVICE void put_few(const u8* from, u32 count) {
    u8* room = reserve(count);
    if (fits() && lane_id() < count) room[lane_id()] = from[lane_id()];
  }

  SP_DEVICE void put_bytes(const u8* from, u32 count) {
    u8* room = reserve(count);
    if (fits()) copy_bytes<WARP_SIZE>(room, from, count, lane_id());
  }

  // Fills in a word that was reserved earlier.
  SP_DEVICE void set_word(u8* room, u32 value) const {
    if (fits()) warp_store_integer(room, value, WORD_NBYTES);
  }
};

}  // namespace shardpress::numeric
