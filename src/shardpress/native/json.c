// Steps on whole columns of JSON. Those that write one put a comma after each item, and return the length.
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

// Whether it is ASCII that a string holds without an escape.
static int is_plain(u8 byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; }

// Returns -1 if a text needs an escape.
i64 dump_texts(const TextsCall* call, __attribute__((unused)) i64 only_row) {
  u8 *next = call->out, needs_escape = 0;
  for (i64 row = 0; row < call->count; row++) {
    *next++ = '"';
    for (const u8 *byte = call->data + call->starts[row], *end = byte + call->sizes[row]; byte < end; byte++) {
      needs_escape |= !is_plain(*byte);
      *next++ = *byte;
    }
    next = mempcpy(next, "\",", 2);
  }
  return needs_escape ? -1 : next - call->out;
}

// Mirrors LIST in pages/columns.py: where a list and the key before it lie in the text, and where its items went.
typedef struct {
  i64 key_start, key_stop, start, stop, has_texts, first, count;
} List;

typedef struct {
  const u8* text;  // it ends in a NUL
  i64* numbers;    // room for one in every two bytes of the text
  u8* texts;       // as long as the text. Each ends in a NUL, and they are counted in bytes
  List* lists;
  i64 most_lists;
} ParseCall;

// Reads what `dump_numbers` writes, between brackets. Returns the byte after them, or NULL for anything else.
static const u8* parse_numbers(const u8* next, i64* numbers, i64* count) {
  do {
    const int is_negative = *++next == '-';
    const u8* first = next += is_negative;
    uint64_t number = 0;
    while (*next >= '0' && *next <= '9') number = 10 * number + (*next++ - '0');
    if (next == first || next - first > 19 || (*first == '0' && next - first > 1) || number > INT64_MAX) return NULL;
    numbers[(*count)++] = is_negative ? -(i64)number : (i64)number;
  } while (*next == ',');
  return *next == ']' ? next + 1 : NULL;
}

// The same for what `dump_texts` writes.
static const u8* parse_texts(const u8* next, u8* texts, i64* count) {
  u8* out = texts;
  do {
    if (*++next != '"') return NULL;
    for (next++; is_plain(*next); next++) *out++ = *next;
    if (*next++ != '"') return NULL;
    *out++ = 0;
  } while (*next == ',');
  *count = out - texts;
  return *next == ']' ? next + 1 : NULL;
}

// Finds the members of an object that are lists of integers or of plain texts, and returns how many. The rest is not
// checked.
i64 parse_lists(const ParseCall* call, __attribute__((unused)) i64 only_row) {
  i64 found = 0, parsed[2] = {0}, depth = 0;
  for (const u8* next = call->text; *next && found < call->most_lists; next++) {
    depth += (*next == '{' || *next == '[') - (*next == '}' || *next == ']');
    if (*next != '"') continue;
    const u8* key = next++;
    while (*next && *next != '"') next += 1 + (*next == '\\' && next[1]);
    if (!*next) break;
    if (depth != 1 || next[1] != ':' || next[2] != '[') continue;
    const int has_texts = next[3] == '"';
    i64 count = 0, first = parsed[has_texts];
    const u8* end = has_texts ? parse_texts(next + 2, call->texts + first, &count)
                              : parse_numbers(next + 2, call->numbers + first, &count);
    if (!end) continue;
    const i64 key_stop = next + 1 - call->text;
    call->lists[found++] = (List){key - call->text, key_stop, key_stop + 1, end - call->text, has_texts, first, count};
    parsed[has_texts] += count;
    next = end - 1;
  }
  return found;
}
