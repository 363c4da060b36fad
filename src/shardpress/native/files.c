// Steps on the files of a mounted file system. storage/batches.py calls them.
#include "files.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

enum { CHANGED = -1, NO_REPLACE = 1, LONG_PART = 1 << 20, KEEP = -1 };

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

typedef struct {
  Parts parts;
  Numbers sparse_sizes;  // the whole size of a file that is to have holes, and otherwise 0
} WriteCall;

// Where a run of blocks ends that are all zeros, or of which none is. `data` holds the file's bytes from `offset` on.
static i64 end_of_run(const u8* data, i64 offset, i64 start, i64 length, int of_zeros) {
  static const u8 zeros[BLOCK];
  for (i64 nbytes; start < length; start += nbytes) {
    nbytes = BLOCK - (offset + start) % BLOCK;
    if (nbytes > length - start) nbytes = length - start;
    if ((memcmp(data + start, zeros, nbytes) == 0) != of_zeros) break;
  }
  return start;
}

// The file must be new, so that what is not written reads as zeros. Every writer gives a sparse file the same length.
i64 write_part(const WriteCall* call, i64 row) {
  const Parts* parts = &call->parts;
  const u8* data = parts->buffers[row];
  const i64 offset = parts->offsets[row], length = parts->lengths[row], sparse_size = call->sparse_sizes[row];
  const int file = open_file(&parts->files, row, O_WRONLY | O_NOFOLLOW);
  if (file < 0) return errno;
  if (sparse_size && PATIENTLY(ftruncate(file, sparse_size))) return closed(file, errno);
  for (i64 done = 0, end = length; done < length;) {
    if (sparse_size) {
      done = end_of_run(data, offset, done, length, 1);
      end = end_of_run(data, offset, done, length, 0);
    }
    for (i64 nbytes; done < end; done += nbytes)
      if ((nbytes = PATIENTLY(pwrite(file, data + done, end - done, offset + done))) < 0) return closed(file, errno);
  }
  // The disk starts on a long part now, or else it would idle until the final sync, which also reports any error.
  if (length >= LONG_PART) sync_file_range(file, offset, length, SYNC_FILE_RANGE_WRITE);
  return closed(file, 0);
}

typedef struct {
  Files drafts;
  Paths paths;
  Numbers addresses, lengths;
  i64 root_length, mode;
} UploadCall;

// Makes the folders on the way to a file, but not the root, whose name is the start of the path.
static void make_parents(const char* path, i64 root_length, i64 mode) {
  char* folder = strdup(path);
  for (char* end = folder ? folder + root_length : NULL; end && (end = strchr(end + 1, '/')); *end = '/') {
    *end = 0;
    mkdir(folder, mode);
  }
  free(folder);
}

// Writes a new file, and gives it its name once it is durable.
i64 upload_file(const UploadCall* call, i64 row) {
  const char *draft = call->drafts.paths[row], *path = call->paths[row], *data = (const char*)call->addresses[row];
  const int file = PATIENTLY(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (mode_t)(call->mode & 0666)));
  if (file < 0) return errno;
  for (i64 done = 0, nbytes; done < call->lengths[row]; done += nbytes)
    if ((nbytes = PATIENTLY(write(file, data + done, call->lengths[row] - done))) < 0) return closed(file, errno);
  i64 error = closed(file, ERROR_OF(fsync(file)));
  if (error || (error = ERROR_OF(rename(draft, path))) != ENOENT) return error;
  make_parents(path, call->root_length, call->mode);
  return ERROR_OF(rename(draft, path));
}

// `mknodat` takes no descriptor, so threads do not queue for their table. Not every file system has it.
i64 create_file(const Files* files, i64 row) {
  if (!mknodat(files->base, files->paths[row], S_IFREG | S_IRUSR | S_IWUSR, 0)) return 0;
  const int file = open_file(files, row, O_WRONLY | O_CREAT | O_EXCL);
  return file < 0 ? errno : closed(file, 0);
}

i64 delete_file(const Files* files, i64 row) { return ERROR_OF(unlinkat(files->base, files->paths[row], 0)); }

typedef struct {
  Files files;
  Paths originals;
} LinkCall;

// Puts a hard link in the place of a file.
i64 link_file(const LinkCall* call, i64 row) {
  const Files* files = &call->files;
  const i64 error = delete_file(files, row);
  return error ? error : ERROR_OF(linkat(files->base, call->originals[row], files->base, files->paths[row], 0));
}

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
  Numbers users, groups;
} OwnerCall;

static i64 hand_over(const Files* files, i64 row, i64 user, i64 group) {
  if (user == KEEP && group == KEEP) return 0;
  return ERROR_OF(fchownat(files->base, files->paths[row], user, group, AT_SYMLINK_NOFOLLOW));
}

// A user namespace may know only one of the two numbers.
i64 set_owner(const OwnerCall* call, i64 row) {
  const i64 user = call->users[row], group = call->groups[row], error = hand_over(&call->files, row, user, group);
  if (error && user != KEEP && group != KEEP && hand_over(&call->files, row, KEEP, group))
    hand_over(&call->files, row, user, KEEP);
  return error;
}

typedef struct {
  ModeCall modes;
  Numbers users;
} UserAndModeCall;

// It is no error if the user cannot be set.
i64 set_user_and_mode(const UserAndModeCall* call, i64 row) {
  hand_over(&call->modes.files, row, call->users[row], KEEP);
  return set_mode(&call->modes, row);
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
