// What the steps on files share.
#pragma once
#include "steps.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NANOSECONDS = 1000000000, BLOCK = 4096 };

// A call that a signal breaks is made again, as Python does.
#define PATIENTLY(call)                              \
  ({                                                 \
    i64 result;                                      \
    while ((result = (call)) < 0 && errno == EINTR); \
    result;                                          \
  })
#define ERROR_OF(call) (PATIENTLY(call) < 0 ? errno : 0)

// Every step's arguments begin with this. Paths are counted from the folder `base`, unless they are absolute.
typedef struct {
  i64 base;
  Paths paths;
} Files;

// A FIFO that has taken a file's place must not hang the job.
static inline int open_file(const Files* files, i64 row, int flags) {
  return PATIENTLY(openat(files->base, files->paths[row], flags | O_CLOEXEC | O_NONBLOCK, 0600));
}

// A network file system may report a failed write only now.
static inline i64 closed(int file, i64 error) { return close(file) && !error && errno != EINTR ? errno : error; }

static inline i64 in_nanoseconds(struct timespec time) { return (uint64_t)time.tv_sec * NANOSECONDS + time.tv_nsec; }
