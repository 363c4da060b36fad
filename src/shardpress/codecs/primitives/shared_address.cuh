// Addresses in shared memory as plain numbers. In a tight loop, the compiler would sum a pointer's parts anew at every
// access, or widen it to 64 bits.
#pragma once
#include "types.cuh"

namespace shardpress {

SP_DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Hides how a number was summed, so that it stays in a register.
SP_DEVICE u32 opaque(u32 value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

template <class T>
SP_DEVICE T& in_shared(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// For a plain `if`, the compiler would work out the condition a second time.
SP_DEVICE void store_shared_if(bool condition, u32 address, u16 value) {
#ifdef __CUDA_ARCH__
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.shared.u16 [%1], %2; }" ::"r"(u32(condition)), "r"(address),
               "h"(value));
#else
  if (condition) in_shared<u16>(address) = value;
#endif
}

}  // namespace shardpress
