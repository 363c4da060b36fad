// What may surround a Deflate stream: zlib (RFC 1950), gzip (RFC 1952), and the BGZF kind of gzip.
#pragma once
#include "../primitives/adler32.cuh"
#include "../primitives/crc32.cuh"
#include "../primitives/input.cuh"

namespace shardpress {
namespace deflate {

// Mirrors Wrapper in Python. A piece is only ever written: it has no last block and ends on a byte, so that pieces can
// be joined into one stream.
enum class Wrapper : u64 { none, zlib, gzip, bgzf, piece };

constexpr u32 DEFLATE_METHOD = 8;

constexpr u32 ZLIB_HEADER_NBYTES = 2, ZLIB_HEADER = 0x9c78;  // a window of 32 KiB, and the default level
constexpr u32 ZLIB_HEADER_DIVISOR = 31, ZLIB_LARGEST_WINDOW = 7, ZLIB_DICTIONARY_FLAG = 1 << 5;

constexpr u32 GZIP_HEADER_NBYTES = 10, GZIP_MAGIC_NBYTES = 3, GZIP_MAGIC = DEFLATE_METHOD << 16 | 0x8b1f;
constexpr u32 GZIP_SYSTEM_AT = 9, GZIP_UNKNOWN_SYSTEM = 255;
enum GzipFlag : u32 { HAS_HEADER_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16, RESERVED_FLAGS = 0xe0 };

// Six bytes of extra data: the field "BC", with two bytes for the member's size less 1.
constexpr u64 BGZF_EXTRA = 0x0002'4342'0006;
constexpr u32 BGZF_EXTRA_NBYTES = 8;

SP_DEVICE u32 count_header_bytes(Wrapper wrapper) {
  if (wrapper != Wrapper::gzip && wrapper != Wrapper::bgzf) return wrapper == Wrapper::zlib ? ZLIB_HEADER_NBYTES : 0;
  return GZIP_HEADER_NBYTES + (wrapper == Wrapper::bgzf ? BGZF_EXTRA_NBYTES : 0);
}

struct Trailer {
  u64 value;
  u32 nbytes;

  // All lanes call it with the same arguments.
  SP_DEVICE static Trailer of(Wrapper wrapper, const u8* content, u32 nbytes) {
    if (wrapper == Wrapper::none) return {0, 0};
    if (wrapper == Wrapper::zlib) return {reverse_bytes(adler32::warp_checksum(content, nbytes)), WORD_NBYTES};
    return {u64(nbytes) << 32 | crc::warp_checksum<crc::IEEE>(content, nbytes), 2 * WORD_NBYTES};
  }
};

// All lanes call it with the same arguments, once the stream lies between count_header_bytes(wrapper) and
// `stream_end`. Returns the whole size.
SP_DEVICE u32 wrap(Wrapper wrapper, const u8* content, u32 content_nbytes, u8* out, u32 stream_end) {
  const Trailer trailer = Trailer::of(wrapper, content, content_nbytes);
  const u32 nbytes = stream_end + trailer.nbytes;
  warp_store_integer(out + stream_end, trailer.value, trailer.nbytes);
  if (wrapper == Wrapper::zlib) {
    warp_store_integer(out, ZLIB_HEADER, ZLIB_HEADER_NBYTES);
  } else if (wrapper != Wrapper::none) {
    const bool is_bgzf = wrapper == Wrapper::bgzf;
    warp_store_integer(out, (is_bgzf ? HAS_EXTRA : 0u) << 8 * GZIP_MAGIC_NBYTES | GZIP_MAGIC, sizeof(u64));
    warp_store_integer(out + GZIP_SYSTEM_AT - 1, GZIP_UNKNOWN_SYSTEM << 8, 2);
    if (is_bgzf) warp_store_integer(out + GZIP_HEADER_NBYTES, u64(nbytes - 1) << 48 | BGZF_EXTRA, BGZF_EXTRA_NBYTES);
  }
  return nbytes;
}

// The functions that skip a header may leave `at` past the input.
SP_DEVICE Status skip_zlib_header(const Input& in, u32& at) {
  const u32 method = in.byte(at), flags = in.byte(at + 1);
  at += ZLIB_HEADER_NBYTES;
  if ((method << 8 | flags) % ZLIB_HEADER_DIVISOR || method % 16 != DEFLATE_METHOD || method / 16 > ZLIB_LARGEST_WINDOW)
    return Status::corrupt;
  return flags & ZLIB_DICTIONARY_FLAG ? Status::needs_dictionary : Status::ok;
}

SP_DEVICE void skip_text(const Input& in, u32& at) {
  u32 ends;
  while (!(ends = ballot(in.byte(at + lane_id()) == 0))) at += WARP_SIZE;
  at += lowest_bit(ends) + 1;
}

SP_DEVICE Status skip_gzip_header(const Input& in, u32& at) {
  const u32 start = at, flags = in.byte(at + GZIP_MAGIC_NBYTES);
  if (in.integer(at, GZIP_MAGIC_NBYTES) != GZIP_MAGIC || flags & RESERVED_FLAGS) return Status::corrupt;
  at += GZIP_HEADER_NBYTES;
  if (flags & HAS_EXTRA) at += 2 + in.integer(at, 2);
  if (flags & HAS_NAME) skip_text(in, at);
  if (flags & HAS_COMMENT) skip_text(in, at);
  if (flags & HAS_HEADER_CRC) {
    if (at > in.nbytes || u16(crc::warp_checksum<crc::IEEE>(in.bytes + start, at - start)) != in.integer(at, 2))
      return Status::corrupt;
    at += 2;
  }
  return Status::ok;
}

// All lanes call it with the same arguments.
SP_DEVICE Status skip_header(Wrapper wrapper, const Input& in, u32& at) {
  if (wrapper == Wrapper::none) return Status::ok;
  return wrapper == Wrapper::zlib ? skip_zlib_header(in, at) : skip_gzip_header(in, at);
}

}  // namespace deflate
}  // namespace shardpress
