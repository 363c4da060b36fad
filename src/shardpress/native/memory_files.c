// Steps on a file that lies in memory. operations/single_file/drafts.py calls them.
#include "steps.h"

#include <sys/mman.h>
#include <sys/vfs.h>

enum { TMPFS = 0x01021994, POPULATE_WRITE = 23 };  // older headers lack the latter

i64 lies_in_memory(const i64* descriptor, i64 row) {
  struct statfs system;
  return !fstatfs(*descriptor, &system) && system.f_type == TMPFS;
}

typedef struct {
  u8* mapping;
  const u8* data;
  i64 start, end;     // of the data's place in the mapping
  i64 stripe_nbytes;  // whole pages
} StripeCall;

// Copies what belongs in one stripe of a shared mapping. A page that cannot be had is an error here, and no SIGBUS.
// Each thread also unmaps its own pages, which would otherwise be left to one.
i64 fill_stripe(const StripeCall* call, i64 row) {
  const i64 at = row * call->stripe_nbytes, start = row ? at : call->start;
  const i64 end = at + call->stripe_nbytes < call->end ? at + call->stripe_nbytes : call->end;
  if (madvise(call->mapping + at, end - at, POPULATE_WRITE)) return errno;
  memcpy(call->mapping + start, call->data + (start - call->start), end - start);
  madvise(call->mapping + at, end - at, MADV_DONTNEED);
  return 0;
}
