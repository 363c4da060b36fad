// Reads the rows of a strand with one warp.
#pragma once
#include "state_reader.cuh"

namespace shardpress::numeric {

// What the low bits of a state stand for.
struct alignas(VECTOR_NBYTES) Slots {
  static constexpr u32 OFFSET_SHIFT = 8, FREQUENCY_SHIFT = 20;

  u32 at[FREQUENCY_SUM];  // from the top: the frequency, how far the slot is past the symbol's first, the symbol

  SP_DEVICE uint4& vector_at(u32 slot) { return *reinterpret_cast<uint4*>(at + slot); }

  // What all of a symbol's entries follow from. It is never 0.
  SP_DEVICE static u32 mark(u32 frequency, u32 start, u32 symbol) {
    return (frequency << FREQUENCY_SHIFT) - (start << OFFSET_SHIFT) + symbol;
  }

  SP_DEVICE static u32 entry(u32 mark, u32 slot) { return mark + (slot << OFFSET_SHIFT); }

  // frequency * (state / FREQUENCY_SUM) + offset. The offset keeps the frequency above it, and the product makes up.
  SP_DEVICE static u32 next_state(u32 entry, u32 state) {
    constexpr u32 SURPLUS = 1 << (FREQUENCY_SHIFT - OFFSET_SHIFT);
    return (entry >> FREQUENCY_SHIFT) * (state / FREQUENCY_SUM - SURPLUS) + (entry >> OFFSET_SHIFT);
  }
};

// All lanes make every call together.
class StrandReader : public StateReader<> {
 public:
  SP_DEVICE bool open(const Slots& slots, Window<>& window, Strand strand) {
    slots_ = &slots;
    return StateReader::open(window, strand);
  }

  SP_DEVICE Symbols read_row() {
    make_ready(MAX_ROW_NBYTES);
    Symbols symbols;
#pragma unroll
    for (u32& word : symbols.at) {
      const u32 first = step(), second = step(), third = step(), fourth = step();
      word = __byte_perm(__byte_perm(first, second, 0x40), __byte_perm(third, fourth, 0x40), 0x5410);
    }
    return symbols;
  }

 private:
  // The symbol is the low byte of what it returns.
  SP_DEVICE u32 step() {
    const u32 entry = slots_->at[state_ % FREQUENCY_SUM];
    state_ = Slots::next_state(entry, state_);
    refill();
    return entry;
  }

  const Slots* slots_;
};

}  // namespace shardpress::numeric
