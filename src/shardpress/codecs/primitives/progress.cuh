// A number in global memory by which thread blocks tell each other how much of their common output is written.
//
// One thread of a block makes each call, with a barrier between it and the other threads' use of that output.
// A block may wait only for blocks that are running already, as when they draw their parts from a counter.
#pragma once
#include "types.cuh"

namespace shardpress {

class Progress {
 public:
  SP_DEVICE void reset() { value_ = 0; }

  // What was written before it was published can be read after this.
  SP_DEVICE u32 read() const {
    const u32 value = peek();
    fence();
    return value;
  }

  SP_DEVICE void wait_for(u32 value) const {
    while (peek() < value) continue;
    fence();
  }

  // The output is written from `start` to `end`. That counts once all before it does.
  SP_DEVICE void publish_after(u32 start, u32 end) {
    wait_for(start);
    *static_cast<volatile u32*>(&value_) = end;
  }

 private:
  SP_DEVICE u32 peek() const { return *static_cast<const volatile u32*>(&value_); }

  SP_DEVICE static void fence() {
#ifdef __CUDA_ARCH__
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
  }

  u32 value_;
};

}  // namespace shardpress
