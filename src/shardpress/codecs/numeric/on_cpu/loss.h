// Decides which items a lossy encoder may change, and which must be exceptions.
#pragma once
#include "mappings.h"

// Mirrors `Loss.cpu_options` in bitpack/loss.py, which explains the fields.
typedef struct {
  double step, bound, avoided;
  i64 dropped_bits, kept_count;
  u64 kept[];
} Loss;

// Rounding may bring a greater difference down to the bound, so that one counts only if nothing was rounded.
INLINE bool is_within(double value, double restored, double bound) {
  const double error = value - restored;
  const bool is_exact = (value - error == restored) & (restored + error == value);
  return (fabs(error) < bound) | ((fabs(error) == bound) & is_exact);
}

// Sets a flag for each item that must not become what a decoder would restore.
static void find_forbidden_losses(const Loss* loss, Item item, const u64* items, const u64* restored, int count,
                                  u64* restrict is_exception) {
  const u64 magnitude = item.mask >> 1;
  const bool is_quantised = loss->step != 0, avoids = !isnan(loss->avoided);
  _Alignas(64) double floats[ROW_LENGTH], restored_floats[ROW_LENGTH];
  if (is_quantised || avoids) {
    floats_of(item, items, count, floats);
    floats_of(item, restored, count, restored_floats);
  }
  if (is_quantised) {
    for (int i = 0; i < count; i++) is_exception[i] = !is_within(floats[i], restored_floats[i], loss->bound);
  } else {  // only a normal number may be rounded, and not to infinity
    const i64 smallest_normal = 1ll << mantissa_bits(item), infinity = magnitude + 1 - smallest_normal;
    for (int i = 0; i < count; i++) {
      const i64 size = items[i] & magnitude, restored_size = restored[i] & magnitude;
      is_exception[i] =
          (restored[i] != items[i]) & ((size < smallest_normal) | (size >= infinity) | (restored_size >= infinity));
    }
  }
  if (avoids)
    for (int i = 0; i < count; i++)
      is_exception[i] |= (restored_floats[i] == loss->avoided) & (floats[i] != loss->avoided);

  i64 least = INT64_MAX, most = 0;
  for (int i = 0; i < count; i++)
    least = smaller(least, items[i] & magnitude), most = larger(most, items[i] & magnitude);
  for (const u64* kept = loss->kept; kept < loss->kept + loss->kept_count; kept++) {
    if ((i64)*kept < least || (i64)*kept > most) continue;
    // Even as a multiple of the step, a fill value would widen its group.
    for (int i = 0; i < count; i++)
      is_exception[i] |= ((items[i] & magnitude) == *kept) & (is_quantised || restored[i] != items[i]);
  }
}
