// Steps on columns of texts, which compare byte by byte. native/texts.py calls them.
#include "steps.h"

typedef struct {
  Paths wanted;
  i64 count;
  Paths sorted;
} FindCall;

// Returns the row of a text among rising ones, or -1.
i64 find_text(const FindCall* call, i64 row) {
  for (i64 first = 0, stop = call->count; first < stop;) {
    const i64 middle = (first + stop) / 2, order = strcmp(call->wanted[row], call->sorted[middle]);
    if (!order) return middle;
    if (order < 0) stop = middle;
    if (order > 0) first = middle + 1;
  }
  return -1;
}

typedef struct {
  Paths texts;
  Numbers sizes;
} ParentCall;

// Returns the size of a text up to its last slash, or 0.
i64 measure_parent(const ParentCall* call, i64 row) {
  const char* slash = memrchr(call->texts[row], '/', call->sizes[row]);
  return slash ? slash - call->texts[row] : 0;
}

typedef struct {
  i64 *rows, *spare;
  i64 count;
  Paths texts;
} SortCall;

// A stable merge sort. Halves that are in order already cost one comparison, as most of a scan's are.
static void merge_sort(i64* rows, i64* spare, i64 count, Paths texts) {
  const i64 half = count / 2;
  if (!half) return;
  merge_sort(rows, spare, half, texts);
  merge_sort(rows + half, spare, count - half, texts);
  if (strcmp(texts[rows[half - 1]], texts[rows[half]]) <= 0) return;
  memcpy(spare, rows, half * sizeof *rows);
  for (i64 left = 0, right = half; left < half;) {
    const int right_is_first = right < count && strcmp(texts[rows[right]], texts[spare[left]]) < 0;
    i64* next = rows + left + right - half;
    *next = right_is_first ? rows[right++] : spare[left++];
  }
}

// Puts `rows` in the order of their texts. `spare` has room for half of them.
i64 sort_texts(const SortCall* call, __attribute__((unused)) i64 only_row) {
  merge_sort(call->rows, call->spare, call->count, call->texts);
  return 0;
}
