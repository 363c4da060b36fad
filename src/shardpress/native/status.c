// Describing the files of a mounted file system. storage/batches.py calls these steps.
#include "files.h"

#include <sys/xattr.h>

// Mirrors STATUS in batches.py.
typedef struct {
  i64 mode, size, seconds, nanoseconds, ctime_ns, device, inode, links, user, group, is_plain, is_sparse;
} Status;

typedef struct {
  Files files;
  Status* found;
  i64 reader;  // the account that is to read the files, or -1
} StatCall;

// In these lists each name ends in a space, and a final star stands for any text.
static const char KEPT[] = "user.* trusted.* system.posix_acl_access system.posix_acl_default security.capability ";

// Lustre, Gluster and XFS show their own records of a file under these names.
static const char INTERNAL[] =
    "trusted.lov trusted.lma trusted.lmv trusted.dmv trusted.link trusted.som trusted.hsm trusted.fid trusted.version "
    "trusted.projid trusted.lfsck_* trusted.gfid* trusted.pgfid.* trusted.glusterfs.* trusted.afr.* trusted.ec.* "
    "trusted.SGI_* ";

static int is_among(const char* name, const char* names) {
  for (const char* end; (end = strchr(names, ' ')); names = end + 1) {
    const size_t length = end - names - (end[-1] == '*');
    if (!strncmp(name, names, length) && (end[-1] == '*' || !name[length])) return 1;
  }
  return 0;
}

// The other extended attributes belong to the file system or to the machine's policy, and not to the file.
static int is_kept(const char* name) { return is_among(name, KEPT) && !is_among(name, INTERNAL); }

// It takes the names of attributes in the place of paths.
i64 keeps_xattr(const Files* names, i64 row) { return is_kept(names->paths[row]); }

// A file system that cannot list attributes may still have access control lists.
static int may_have_xattrs(const char* path) {
  char names[1024];
  const i64 nbytes = PATIENTLY(llistxattr(path, names, sizeof names));
  if (nbytes < 0) return errno == ERANGE || PATIENTLY(lgetxattr(path, "system.posix_acl_access", NULL, 0)) > 0;
  for (const char* name = names; name < names + nbytes; name += strlen(name) + 1)
    if (is_kept(name)) return 1;
  return 0;
}

// Whether it is a folder or a readable file, with no extended attribute to keep. An empty file of /proc has bytes.
static int is_plain(const Files* files, i64 row, const struct stat* status, i64 reader) {
  const char* path = files->paths[row];
  if ((!S_ISDIR(status->st_mode) && !S_ISREG(status->st_mode)) || may_have_xattrs(path)) return 0;
  if (S_ISDIR(status->st_mode)) return 1;
  if (status->st_size) return (status->st_uid == reader && status->st_mode & S_IRUSR) || !eaccess(path, R_OK);
  const int file = open_file(files, row, O_RDONLY);
  return file >= 0 && !closed(file, read(file, &(char){0}, 1));
}

// Too few blocks are only a hint, since a file system may compress a file, or keep a short one in its inode.
static int is_sparse(const Files* files, i64 row, const struct stat* status) {
  if (!S_ISREG(status->st_mode) || status->st_size < BLOCK || status->st_blocks * 512 >= status->st_size) return 0;
  const int file = open_file(files, row, O_RDONLY);
  if (file < 0) return 0;
  const i64 hole = lseek(file, 0, SEEK_HOLE);
  close(file);
  return 0 <= hole && hole < status->st_size;
}

static i64 describe(const StatCall* call, i64 row, int flags) {
  struct stat status;
  if (PATIENTLY(fstatat(call->files.base, call->files.paths[row], &status, flags))) return errno;
  call->found[row] = (Status){
      .mode = status.st_mode,
      .size = status.st_size,
      .seconds = status.st_mtim.tv_sec,
      .nanoseconds = status.st_mtim.tv_nsec,
      .ctime_ns = in_nanoseconds(status.st_ctim),
      .device = status.st_dev,
      .inode = status.st_ino,
      .links = status.st_nlink,
      .user = status.st_uid,
      .group = status.st_gid,
      .is_plain = call->reader >= 0 && is_plain(&call->files, row, &status, call->reader),
      .is_sparse = call->reader >= 0 && is_sparse(&call->files, row, &status),
  };
  return 0;
}

// Mirrors ROW in entry_table.py.
typedef struct {
  i64 size, offset, seconds, nanoseconds, group, link, ctime_ns, inode;
  u32 uid, gid, mode;
  u8 kind, has_mode, has_owner, is_sparse;
} Entry;

typedef struct {
  Entry* entries;
  const Status* found;
  i64 file_kind, folder_kind;
} EntryCall;

// Fills the row of a plain file or folder, but for its `group`. Returns its mode and group as one number.
i64 describe_entry(const EntryCall* call, i64 row) {
  const Status* status = call->found + row;
  const int is_file = S_ISREG(status->mode);
  call->entries[row] = (Entry){
      .size = is_file ? status->size : 0,
      .seconds = status->seconds,
      .nanoseconds = status->nanoseconds,
      .link = is_file && status->links > 1 ? status->device + 1 : 0,
      .ctime_ns = status->ctime_ns,
      .inode = status->inode,
      .uid = status->user,
      .gid = status->group,
      .mode = status->mode & 07777,
      .kind = is_file ? call->file_kind : call->folder_kind,
      .has_mode = 1,
      .has_owner = 1,
      .is_sparse = status->is_sparse,
  };
  return status->mode << 32 | status->group;
}

i64 stat_file(const StatCall* call, i64 row) { return describe(call, row, AT_SYMLINK_NOFOLLOW); }

i64 stat_target(const StatCall* call, i64 row) { return describe(call, row, 0); }
