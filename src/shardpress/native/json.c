// Steps that write a whole column as the items of a JSON list, each with a comma after it. They return the length.
#include "steps.h"

typedef struct {
  u8* out;
  i64 count;
  Numbers numbers;
} NumbersCall;

i64 dump_numbers(const NumbersCall* call, __attribute__((unused)) i64 only_row) {
  u8* next = call->out;
  for (Numbers number = call->numbers; number < call->numbers + call->count; number++) {
    u8 digits[20], *end = digits + sizeof digits, *first = end;
    for (uint64_t rest = *number < 0 ? -(uint64_t)*number : (uint64_t)*number; rest || first == end; rest /= 10)
      *--first = '0' + rest % 10;
    if (*number < 0) *next++ = '-';
    next = mempcpy(next, first, end - first);
    *next++ = ',';
  }
  return next - call->out;
}

typedef struct {
  u8* out;
  i64 count;
  const u8* data;
  Numbers starts, sizes;
} TextsCall;

// Returns -1 if a text needs an escape.
i64 dump_texts(const TextsCall* call, __attribute__((unused)) i64 only_row) {
  u8 *next = call->out, needs_escape = 0;
  for (i64 row = 0; row < call->count; row++) {
    *next++ = '"';
    for (const u8 *byte = call->data + call->starts[row], *end = byte + call->sizes[row]; byte < end; byte++) {
      needs_escape |= *byte < ' ' || *byte > '~' || *byte == '"' || *byte == '\\';
      *next++ = *byte;
    }
    next = mempcpy(next, "\",", 2);
  }
  return needs_escape ? -1 : next - call->out;
}
