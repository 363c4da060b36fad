// Writes a block's literals section: a run, Huffman codes, or the bytes as they are.
#pragma once
#include "../primitives/histogram.cuh"
#include "../primitives/huffman.cuh"
#include "tree_writer.cuh"

namespace shardpress {
namespace zstd {

// All threads make one, with the same arguments, and call it in step.
template <class Team>
class LiteralsEncoder {
  using LengthBuilder = huffman::LengthBuilder<Team, BYTE_VALUES, MAX_CODE_BITS>;
  static constexpr u32 THREAD_LITERALS = 8;
  static constexpr u32 FEWEST_CODED = 24;
  static constexpr u32 FEWEST_FOR_FOUR_STREAMS = 256;
  static constexpr u32 LEAST_SAVED_SHARE = 128;  // codes that save less than 1/128 are not worth decoding
  static_assert(THREAD_LITERALS * MAX_CODE_BITS <= MAX_THREAD_BITS, "");

 public:
  static constexpr u32 MAX_RAW_HEADER_NBYTES = 3;

  struct Shared {
    union {
      u32 counts[BYTE_VALUES];
      u32 codes[BYTE_VALUES];  // the length, then 16 bits for the code
    };
    union {
      u8 lengths[BYTE_VALUES];
      Tree tree;
    };
    union {
      typename LengthBuilder::Shared builder;
      TreeWriter::Shared tree_writer;
      u16 counters[WEIGHT_VALUES];
      typename BitWriter<Team>::Shared writer;
    };
    u32 mailbox;
  };

  // `literals` is aligned, and a vector's worth of bytes on either side may be read.
  SP_DEVICE LiteralsEncoder(Shared& shared, const u8* literals, u32 nbytes)
      : shared_(shared), literals_(literals), nbytes_(nbytes) {}

  // Returns the size. It may write to all of out[0, MAX_RAW_HEADER_NBYTES + nbytes).
  SP_DEVICE u32 write(u8* out) {
    const Census census = take_census();
    if (census.symbols == 1) return write_uncoded(out, LiteralsType::run, 1);
    const u32 coded_nbytes = nbytes_ >= FEWEST_CODED ? write_coded(out, census.last_symbol) : 0;
    return coded_nbytes ? coded_nbytes : write_uncoded(out, LiteralsType::raw, nbytes_);
  }

 private:
  struct Census {
    u32 symbols;
    u32 last_symbol;
  };

  SP_DEVICE Census take_census() {
    count_bytes<Team>(shared_.counts, literals_, nbytes_);

    Census census{};
    for (u32 first = 0; first < BYTE_VALUES; first += WARP_SIZE)
      if (const u32 used = ballot(shared_.counts[first + lane_id()]))
        census = {census.symbols + __popc(used), first + highest_bit(used)};
    return census;
  }

  SP_DEVICE u32 write_uncoded(u8* out, LiteralsType type, u32 stored_nbytes) const {
    const u32 header_nbytes = nbytes_ < 1 << 5 ? 1 : nbytes_ < 1 << 12 ? 2 : 3;
    const u32 sized = header_nbytes == 1 ? nbytes_ << 1 : nbytes_ << 2 | (2 * header_nbytes - 3);
    store_integer(out, sized << 2 | u32(type), header_nbytes, Team::thread());
    copy_bytes<Team::THREADS>(out + header_nbytes, literals_, stored_nbytes, Team::thread());
    return header_nbytes + stored_nbytes;
  }

  // Returns the size, or 0 if codes do not pay.
  SP_DEVICE u32 write_coded(u8* out, u32 last_symbol) {
    const u32 size_format = nbytes_ < FEWEST_FOR_FOUR_STREAMS ? 0 : nbytes_ < 1 << 10 ? 1 : nbytes_ < 1 << 14 ? 2 : 3;
    const u32 size_bits = literals_size_bits(size_format), header_nbytes = literals_header_nbytes(size_bits);
    const u32 streams = size_format ? STREAMS : 1, jumps_nbytes = (streams - 1) * JUMP_NBYTES;
    const u32 worthwhile_nbytes = nbytes_ - nbytes_ / LEAST_SAVED_SHARE;

    LengthBuilder::build(shared_.builder, shared_.counts, shared_.lengths);
    const u32 bits = from_first_warp<Team>(shared_.mailbox, [&] { return make_codes(); });
    const u32 all_but_tree = header_nbytes + jumps_nbytes + bits / 8 + 1 + streams;
    if (all_but_tree >= worthwhile_nbytes) return 0;
    const u32 tree_nbytes = from_first_warp<Team>(shared_.mailbox, [&] {
      TreeWriter tree(shared_.tree_writer, shared_.tree, last_symbol);
      return tree.write(out + header_nbytes, worthwhile_nbytes - all_but_tree);
    });
    if (!tree_nbytes) return 0;

    u8* const jumps = out + header_nbytes + tree_nbytes;
    u32 written = header_nbytes + tree_nbytes + jumps_nbytes;
    BitWriter<Team> writer(shared_.writer, out + written, worthwhile_nbytes - written);
    const u32 share = (nbytes_ + streams - 1) / streams;
    for (u32 stream = 0; stream < streams; stream++) {
      const u32 before = writer.nbytes();
      write_stream(writer, stream * share, min((stream + 1) * share, nbytes_));
      if (stream + 1 < streams)
        store_integer(jumps + stream * JUMP_NBYTES, writer.nbytes() - before, JUMP_NBYTES, Team::thread());
    }
    written += writer.finish();
    const u64 sizes = u64(written - header_nbytes) << size_bits | nbytes_;
    store_integer(out, sizes << 4 | size_format << 2 | u32(LiteralsType::huffman), header_nbytes, Team::thread());
    return written;
  }

  // For one warp. Turns the lengths into weights and the counts into codes. Returns the bits of all the literals.
  SP_DEVICE u32 make_codes() {
    u32 own_bits = 0, own_longest = 0;
    for (u32 symbol = lane_id(); symbol < BYTE_VALUES; symbol += WARP_SIZE) {
      own_bits += shared_.counts[symbol] * shared_.lengths[symbol];
      own_longest = max(own_longest, u32(shared_.lengths[symbol]));
    }
    const u32 longest = warp_max(own_longest);
    for (u32 symbol = lane_id(); symbol < BYTE_VALUES; symbol += WARP_SIZE)
      if (const u32 length = shared_.lengths[symbol]) shared_.tree.weights[symbol] = longest + 1 - length;
    deal_patterns(shared_.tree.weights, shared_.counters, [&](u32 symbol, u32 weight, u32 first_pattern) {
      shared_.codes[symbol] = weight ? (longest + 1 - weight) << 16 | first_pattern >> (weight - 1) : 0;
    });
    return warp_sum(own_bits);
  }

  // From the last literal to the first.
  SP_DEVICE void write_stream(BitWriter<Team>& writer, u32 start, u32 end) const {
    const auto load = [&](i32 own_left) {
      return own_left > 0 ? load_words<2>(literals_ + i32(start + own_left - THREAD_LITERALS)) : Words<2>{};
    };
    i32 own_left = end - start - Team::thread() * THREAD_LITERALS;
    Words<2> words = load(own_left);
    for (u32 done = 0; done < end - start; done += Team::THREADS * THREAD_LITERALS) {
      const Bits later = encode_word(words.at[1], own_left), earlier = encode_word(words.at[0], own_left - WORD_NBYTES);
      own_left -= Team::THREADS * THREAD_LITERALS;
      words = load(own_left);  // early, to hide its latency
      writer.append_each(later, earlier);
    }
    close_stream(writer);
  }

  // Up to `count` of its bytes, from the highest down.
  SP_DEVICE Bits encode_word(u32 word, i32 count) const {
    const auto encode_pair = [&](u32 first) {
      const u32 code = i32(first) < count ? shared_.codes[u8(word >> 8 * (3 - first))] : 0;
      const u32 next = i32(first) + 1 < count ? shared_.codes[u8(word >> 8 * (2 - first))] : 0;
      return Bits{u16(code) | u32(u16(next)) << (code >> 16), (code + next) >> 16};
    };
    return encode_pair(0).then(encode_pair(2));
  }

  Shared& shared_;
  const u8* const literals_;
  const u32 nbytes_;
};

}  // namespace zstd
}  // namespace shardpress
