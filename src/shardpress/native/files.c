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

enum { CHANGED = -1, NO_REPLACE = 1, NANOSECONDS = 1000000000, LONG_PART = 1 << 20 };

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
static int open_file(const Files* files, i64 row, int flags) {
  return PATIENTLY(openat(files->base, files->paths[row], flags | O_CLOEXEC | O_NONBLOCK, 0600));
}

// A network file system may report a failed write only now.
static i64 closed(int file, i64 error) { return close(file) && !error && errno != EINTR ? errno : error; }

typedef struct {
  Files files;
  char** listings;  // each holds its names end to end, with their NULs, until `free_listing`
  i64* sizes;
} ListCall;

static int by_name(const struct dirent** a, const struct dirent** b) { return strcmp((*a)->d_name, (*b)->d_name); }

static int is_child(const struct dirent* found) { return strcmp(found->d_name, ".") && strcmp(found->d_name, ".."); }

// The paths must be absolute. The names are sorted here, in parallel, which leaves little for the sort of them all.
i64 list_folder(const ListCall* call, i64 row) {
  struct dirent** children;
  const int count = PATIENTLY(scandir(call->files.paths[row], &children, is_child, by_name));
  if (count < 0) return errno;
  for (int child = 0; child < count; child++) call->sizes[row] += strlen(children[child]->d_name) + 1;
  char* next = call->listings[row] = malloc(call->sizes[row] + 1);
  for (int child = 0; child < count; child++) {
    if (next) next = stpcpy(next, children[child]->d_name) + 1;
    free(children[child]);
  }
  free(children);
  return next ? 0 : ENOMEM;
}

i64 free_listing(char* const* const* listings, i64 row) {
  free((*listings)[row]);
  return 0;
}

// Mirrors STATUS in batches.py.
typedef struct {
  i64 mode, size, seconds, nanoseconds, ctime_ns, inode, group, is_plain;
} Status;

typedef struct {
  Files files;
  Status* found;
  i64 reader;  // the account that is to read the files, or -1
} StatCall;

static i64 in_nanoseconds(struct timespec time) { return (uint64_t)time.tv_sec * NANOSECONDS + time.tv_nsec; }

// Whether it is a folder or a readable file, with no access control list. An empty file of /proc has bytes.
static int is_plain(const Files* files, i64 row, const struct stat* status, i64 reader) {
  const char* path = files->paths[row];
  if (!S_ISDIR(status->st_mode) && !S_ISREG(status->st_mode)) return 0;
  if (status->st_mode & S_IRWXG && PATIENTLY(lgetxattr(path, "system.posix_acl_access", NULL, 0)) > 0) return 0;
  if (S_ISDIR(status->st_mode)) return 1;
  if (status->st_size) return (status->st_uid == reader && status->st_mode & S_IRUSR) || !eaccess(path, R_OK);
  const int file = open_file(files, row, O_RDONLY);
  return file >= 0 && !closed(file, read(file, &(char){0}, 1));
}

i64 stat_file(const StatCall* call, i64 row) {
  struct stat status;
  if (PATIENTLY(fstatat(call->files.base, call->files.paths[row], &status, AT_SYMLINK_NOFOLLOW))) return errno;
  call->found[row] = (Status){
      .mode = status.st_mode,
      .size = status.st_size,
      .seconds = status.st_mtim.tv_sec,
      .nanoseconds = status.st_mtim.tv_nsec,
      .ctime_ns = in_nanoseconds(status.st_ctim),
      .inode = status.st_ino,
      .group = status.st_gid,
      .is_plain = call->reader >= 0 && is_plain(&call->files, row, &status, call->reader),
  };
  return 0;
}

typedef struct {
  Files files;
  Numbers offsets;
  Buffers buffers;
  Numbers lengths;
} Parts;

typedef struct {
  Parts parts;
  Numbers sizes, seconds, nanoseconds, ctimes_ns;
} ReadCall;

// Reads a part of a file, and then checks that the file is as it was scanned. Its inode may differ from node to node.
// What cannot be read becomes zeros, or else the buffer's old bytes might be stored.
i64 read_part(const ReadCall* call, i64 row) {
  const Parts* parts = &call->parts;
  const int file = open_file(&parts->files, row, O_RDONLY);
  i64 done = 0, error = file < 0 ? errno : 0;
  while (done < parts->lengths[row] && !error) {
    const i64 nbytes =
        PATIENTLY(pread(file, parts->buffers[row] + done, parts->lengths[row] - done, parts->offsets[row] + done));
    if (nbytes > 0) done += nbytes;
    if (nbytes <= 0) error = nbytes ? errno : CHANGED;
  }
  if (done < parts->lengths[row]) memset(parts->buffers[row] + done, 0, parts->lengths[row] - done);
  if (error) return file < 0 ? error : closed(file, error);
  struct stat now;
  if (PATIENTLY(fstat(file, &now))) return closed(file, errno);
  const int is_same = now.st_size == call->sizes[row] && in_nanoseconds(now.st_ctim) == call->ctimes_ns[row] &&
                      now.st_mtim.tv_sec == call->seconds[row] && now.st_mtim.tv_nsec == call->nanoseconds[row];
  return closed(file, is_same ? 0 : CHANGED);
}

i64 write_part(const Parts* parts, i64 row) {
  const int file = open_file(&parts->files, row, O_WRONLY | O_NOFOLLOW);
  if (file < 0) return errno;
  for (i64 done = 0, nbytes; done < parts->lengths[row]; done += nbytes) {
    nbytes =
        PATIENTLY(pwrite(file, parts->buffers[row] + done, parts->lengths[row] - done, parts->offsets[row] + done));
    if (nbytes < 0) return closed(file, errno);
  }
  // The disk starts on a long part now, or else it would idle until the final sync, which also reports any error.
  if (parts->lengths[row] >= LONG_PART)
    sync_file_range(file, parts->offsets[row], parts->lengths[row], SYNC_FILE_RANGE_WRITE);
  return closed(file, 0);
}

i64 create_file(const Files* files, i64 row) {
  const int file = open_file(files, row, O_WRONLY | O_CREAT | O_EXCL);
  return file < 0 ? errno : closed(file, 0);
}

i64 delete_file(const Files* files, i64 row) { return ERROR_OF(unlinkat(files->base, files->paths[row], 0)); }

i64 delete_folder(const Files* files, i64 row) {
  return ERROR_OF(unlinkat(files->base, files->paths[row], AT_REMOVEDIR));
}

typedef struct {
  Files files;
  Numbers modes;
} ModeCall;

i64 create_folder(const ModeCall* call, i64 row) {
  return ERROR_OF(mkdirat(call->files.base, call->files.paths[row], call->modes[row]));
}

i64 set_mode(const ModeCall* call, i64 row) {
  return ERROR_OF(fchmodat(call->files.base, call->files.paths[row], call->modes[row], 0));
}

typedef struct {
  Files files;
  Numbers seconds, nanoseconds;
} TimeCall;

i64 set_time(const TimeCall* call, i64 row) {
  const struct timespec times[] = {{0, UTIME_NOW}, {call->seconds[row], call->nanoseconds[row]}};
  return ERROR_OF(utimensat(call->files.base, call->files.paths[row], times, AT_SYMLINK_NOFOLLOW));
}

typedef struct {
  Files files;
  i64 new_base, replaces;
} MoveCall;

// Where a file system cannot refuse a taken name in the same step, as NFS cannot, the name is looked up first.
i64 move_file(const MoveCall* call, i64 row) {
  const char* path = call->files.paths[row];
  if (!call->replaces) {
    const i64 error = ERROR_OF(syscall(SYS_renameat2, call->files.base, path, call->new_base, path, NO_REPLACE));
    if (error != EINVAL && error != ENOSYS && error != EOPNOTSUPP && error != EPERM && error != EXDEV) return error;
    if (!PATIENTLY(fstatat(call->new_base, path, &(struct stat){0}, AT_SYMLINK_NOFOLLOW))) return EEXIST;
  }
  return ERROR_OF(renameat(call->files.base, path, call->new_base, path));
}
