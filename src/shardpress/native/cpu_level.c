// Tells which build of the codecs this CPU can run.
#include "steps.h"

#ifdef __x86_64__
#include <cpuid.h>

static int has_all(u32 features, u32 wanted) { return (features & wanted) == wanted; }
#endif

// Returns an index into CODECS of build.py: 1 with AVX2, 2 with AVX-512, and otherwise 0.
i64 find_cpu_level(const void* call, i64 row) {
#ifdef __x86_64__
  enum { AVX2_REGISTERS = 0x06, AVX512_REGISTERS = 0xE6 };
  u32 basic, extended, newer, saved, a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &basic, &d) || !has_all(basic, bit_OSXSAVE | bit_AVX | bit_POPCNT)) return 0;
  if (!__get_cpuid(0x80000001, &a, &b, &extended, &d) || !has_all(extended, bit_LZCNT)) return 0;
  if (!__get_cpuid_count(7, 0, &a, &newer, &c, &d) || !has_all(newer, bit_AVX2 | bit_BMI | bit_BMI2)) return 0;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));  // the registers that the system saves for a thread
  const u32 avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return has_all(saved, AVX512_REGISTERS) && has_all(newer, avx512) ? 2 : has_all(saved, AVX2_REGISTERS);
#else
  return 0;
#endif
}
