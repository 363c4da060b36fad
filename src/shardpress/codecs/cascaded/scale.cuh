// Integers as a base and multiples of a factor.
#pragma once
#include "../numeric/cursors.cuh"
#include "../numeric/tile.cuh"

namespace shardpress::cascaded {

using namespace numeric;

// Ours has an odd factor: tiles shift out the twos. That has an inverse modulo any power of two, so every integer has
// a latent, and one that is no multiple merely gets a large one.
template <class Word>
struct Scale {
  Word base = 0, factor = 1;

  SP_DEVICE Word integer_of(Word latent) const { return base + latent * factor; }

  SP_DEVICE Word inverse_factor() const {
    Word inverse = factor;  // right to 3 bits, and each of Newton's steps doubles that
#pragma unroll
    for (u32 bits = 3; bits < WORD_BITS<Word>; bits *= 2) inverse *= 2 - factor * inverse;
    return inverse;
  }

  // All lanes call these together.
  SP_DEVICE void write(Writer& out, LatentSize<Word> size) const {
    out.put_number(base >> size.spare_bits(), size.nbytes());
    out.put_number(factor, size.nbytes());
  }

  SP_DEVICE void read(Reader& in, LatentSize<Word> size) {
    base = Word(in.take_number(size.nbytes())) << size.spare_bits();
    factor = Word(in.take_number(size.nbytes()));
  }
};

}  // namespace shardpress::cascaded
