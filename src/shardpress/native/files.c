// Steps on the files of a mounted file system. storage/batches.py calls them.
#include "steps.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { CHANGED = -1, NO_REPLACE = 1, NANOSECONDS = 1000000000 };

// A call that a signal breaks is made again, as Python does.
#define PATIENTLY(call)                              \
  ({                                                 \
    i64 result;                                      \
    while ((result = (call)) < 0 && errno == EINTR); \
    result;                                          \
  })
#define ERROR_OF(call) (PATIENTLY(call) < 0 ? errno : 0)

// A FIFO that has taken a file's place must not hang the job.
static int open_file(const char* path, int flags) {
  return PATIENTLY(open(path, flags | O_CLOEXEC | O_NONBLOCK, 0600));
}

// A network file system may report a failed write only now.
static i64 closed(int file, i64 error) { return close(file) && !error && errno != EINTR ? errno : error; }

typedef struct {
  Paths paths;
  char** listings;  // each holds its names end to end, with their NULs, until `free_listing`
  i64* sizes;
} ListCall;

i64 list_folder(const ListCall* call, i64 row) {
  const int descriptor = open_file(call->paths[row], O_RDONLY | O_DIRECTORY);
  if (descriptor < 0) return errno;
  DIR* folder = fdopendir(descriptor);
  if (!folder) return closed(descriptor, errno);
  i64 room = 0, *size = &call->sizes[row];
  for (const struct dirent* child; errno = 0, (child = readdir(folder)) || errno == EINTR;) {
    if (!child || !strcmp(child->d_name, ".") || !strcmp(child->d_name, "..")) continue;
    const i64 nbytes = strlen(child->d_name) + 1;
    if (*size + nbytes > room) {
      char* larger = realloc(call->listings[row], room = 2 * (*size + nbytes));
      if (!larger) break;
      call->listings[row] = larger;
    }
    memcpy(call->listings[row] + *size, child->d_name, nbytes);
    *size += nbytes;
  }
  const i64 error = errno;
  closedir(folder);
  return error;
}

i64 free_listing(const ListCall* call, i64 row) {
  free(call->listings[row]);
  return 0;
}

// Mirrors STATUS in batches.py.
typedef struct {
  i64 mode, size, seconds, nanoseconds, ctime_ns, inode, group, has_acl, is_plainly_readable;
} Status;

typedef struct {
  Paths paths;
  Status* found;
  i64 account;
} StatCall;

static i64 in_nanoseconds(struct timespec time) { return (uint64_t)time.tv_sec * NANOSECONDS + time.tv_nsec; }

// Whether it can be read, and holds no bytes if its size is 0. The files of /proc do.
static int is_plainly_readable(const char* path, const struct stat* status, i64 account) {
  if (status->st_size) return (status->st_uid == account && status->st_mode & S_IRUSR) || !eaccess(path, R_OK);
  const int file = open_file(path, O_RDONLY);
  return file >= 0 && !closed(file, read(file, &(char){0}, 1));
}

i64 stat_file(const StatCall* call, i64 row) {
  const char* path = call->paths[row];
  struct stat status;
  if (PATIENTLY(lstat(path, &status))) return errno;
  const int may_have_acl = status.st_mode & S_IRWXG && !S_ISLNK(status.st_mode);
  call->found[row] = (Status){
      .mode = status.st_mode,
      .size = status.st_size,
      .seconds = status.st_mtim.tv_sec,
      .nanoseconds = status.st_mtim.tv_nsec,
      .ctime_ns = in_nanoseconds(status.st_ctim),
      .inode = status.st_ino,
      .group = status.st_gid,
      .has_acl = may_have_acl && PATIENTLY(lgetxattr(path, "system.posix_acl_access", NULL, 0)) > 0,
      .is_plainly_readable =
          call->account >= 0 && S_ISREG(status.st_mode) && is_plainly_readable(path, &status, call->account),
  };
  return 0;
}

typedef struct {
  Paths paths;
  Numbers offsets;
  Buffers buffers;
  Numbers lengths;
} Parts;

typedef struct {
  Parts parts;
  Numbers sizes, seconds, nanoseconds, ctimes_ns;
} ReadCall;

// Reads a part of a file, and then checks that the file is as it was scanned.
i64 read_part(const ReadCall* call, i64 row) {
  const Parts* parts = &call->parts;
  const int file = open_file(parts->paths[row], O_RDONLY);
  if (file < 0) return errno;
  for (i64 done = 0, nbytes; done < parts->lengths[row]; done += nbytes) {
    nbytes = PATIENTLY(pread(file, parts->buffers[row] + done, parts->lengths[row] - done, parts->offsets[row] + done));
    if (nbytes <= 0) return closed(file, nbytes ? errno : CHANGED);
  }
  struct stat now;
  if (PATIENTLY(fstat(file, &now))) return closed(file, errno);
  const int is_same = now.st_size == call->sizes[row] && in_nanoseconds(now.st_ctim) == call->ctimes_ns[row] &&
                      now.st_mtim.tv_sec == call->seconds[row] && now.st_mtim.tv_nsec == call->nanoseconds[row];
  return closed(file, is_same ? 0 : CHANGED);
}

i64 write_part(const Parts* parts, i64 row) {
  const int file = open_file(parts->paths[row], O_WRONLY | O_NOFOLLOW);
  if (file < 0) return errno;
  for (i64 done = 0, nbytes; done < parts->lengths[row]; done += nbytes) {
    nbytes =
        PATIENTLY(pwrite(file, parts->buffers[row] + done, parts->lengths[row] - done, parts->offsets[row] + done));
    if (nbytes < 0) return closed(file, errno);
  }
  return closed(file, 0);
}

typedef struct {
  Paths paths;
  Numbers modes;
} ModeCall;

i64 create_file(const ModeCall* call, i64 row) {
  const int file = open_file(call->paths[row], O_WRONLY | O_CREAT | O_EXCL);
  return file < 0 ? errno : closed(file, 0);
}

i64 create_folder(const ModeCall* call, i64 row) { return ERROR_OF(mkdir(call->paths[row], call->modes[row])); }

i64 set_mode(const ModeCall* call, i64 row) { return ERROR_OF(chmod(call->paths[row], call->modes[row])); }

typedef struct {
  Paths paths;
  Numbers seconds, nanoseconds;
} TimeCall;

i64 set_time(const TimeCall* call, i64 row) {
  const struct timespec times[] = {{0, UTIME_OMIT}, {call->seconds[row], call->nanoseconds[row]}};
  return ERROR_OF(utimensat(AT_FDCWD, call->paths[row], times, AT_SYMLINK_NOFOLLOW));
}

typedef struct {
  Paths paths, others;
  i64 replaces;
} PairCall;

i64 create_symlink(const PairCall* call, i64 row) { return ERROR_OF(symlink(call->others[row], call->paths[row])); }

// Where a file system cannot refuse a taken name in the same step, as NFS cannot, the name is looked up first.
i64 rename_file(const PairCall* call, i64 row) {
  const char *path = call->paths[row], *other = call->others[row];
  if (!call->replaces) {
    const i64 error = ERROR_OF(syscall(SYS_renameat2, AT_FDCWD, path, AT_FDCWD, other, NO_REPLACE));
    if (error != EINVAL && error != ENOSYS && error != EOPNOTSUPP && error != EPERM) return error;
    if (!PATIENTLY(lstat(other, &(struct stat){0}))) return EEXIST;
  }
  return ERROR_OF(rename(path, other));
}
