/* Preloaded into a node to give its data folder a disk of its own.

   The disk is as large as the file DISK_SIZE says, and reads from it fail while DISK_FAIL exists.
   If there is a folder DISK_HISTORY, it gets a numbered file for each step that decides what a power cut leaves. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#define BLOCK 4096
#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

static long blocks(long bytes) { return (bytes + BLOCK - 1) / BLOCK; }

static int inside(const char *path) {
    const char *folder = getenv("DISK_FOLDER");
    return strncmp(path, folder, strlen(folder)) == 0;
}

static int on_disk(int fd) {
    char link[64], path[PATH_MAX] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && inside(path);
}

static long free_blocks(void) {
    long left = 0;
    FILE *size = fopen(getenv("DISK_SIZE"), "r");
    if (fscanf(size, "%ld", &left) != 1) abort();
    fclose(size);
    left = blocks(left);
    DIR *folder = opendir(getenv("DISK_FOLDER"));
    struct stat file;
    for (struct dirent *each; (each = readdir(folder));)
        if (!fstatat(dirfd(folder), each->d_name, &file, 0) && S_ISREG(file.st_mode))
            left -= blocks(file.st_size);
    closedir(folder);
    return left > 0 ? left : 0;
}

static int no_room(int fd, long end) {
    struct stat file;
    if (!on_disk(fd) || fstat(fd, &file) || blocks(end) <= blocks(file.st_size)) return 0;
    return blocks(end) - blocks(file.st_size) > free_blocks() && (errno = ENOSPC);
}

ssize_t write(int fd, const void *data, size_t count) {
    if (on_disk(fd) && no_room(fd, lseek(fd, 0, SEEK_CUR) + count)) return -1;
    return REAL(write)(fd, data, count);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    long end = on_disk(fd) ? lseek(fd, 0, SEEK_END) : 0;
    for (int n = 0; n < count; n++) end += parts[n].iov_len;
    return no_room(fd, end) ? -1 : REAL(writev)(fd, parts, count);
}

ssize_t pwrite64(int fd, const void *data, size_t count, off64_t at) {
    return no_room(fd, at + count) ? -1 : REAL(pwrite64)(fd, data, count, at);
}

int posix_fallocate64(int fd, off64_t at, off64_t count) {
    return no_room(fd, at + count) ? ENOSPC : REAL(posix_fallocate64)(fd, at, count);
}

ssize_t pread64(int fd, void *data, size_t count, off64_t at) {
    if (on_disk(fd) && access(getenv("DISK_FAIL"), F_OK) == 0) {
        if (getenv("DISK_FAILS_ONCE")) unlink(getenv("DISK_FAIL"));
        errno = EIO;
        return -1;
    }
    return REAL(pread64)(fd, data, count, at);
}

static int step(const char *what, const char *path, long size) {
    static int count;
    char name[PATH_MAX];
    if (!getenv("DISK_HISTORY") || !inside(path)) return -1;
    int number = __sync_add_and_fetch(&count, 1);
    sprintf(name, "%s/%06d %s %s %ld", getenv("DISK_HISTORY"), number, what, strrchr(path, '/') + 1, size);
    return creat(name, 0600);
}

/* The step holds the file's content, or the folder's names. */
static int synced(int fd) {
    char link[64], path[PATH_MAX] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    if (!getenv("DISK_HISTORY") || readlink(link, path, sizeof path - 1) < 0 || !inside(path)) return 0;
    DIR *folder = opendir(path);
    int record = step(folder ? "names" : "content", path, 0);
    if (folder) {
        for (struct dirent *each; (each = readdir(folder));) dprintf(record, "%s\n", each->d_name);
        closedir(folder);
    } else {
        /* Never closed, as that would give up the node's lock on the file. */
        int file = open(link, O_RDONLY);
        while (sendfile(record, file, NULL, INT_MAX) > 0) continue;
    }
    return close(record);
}

int fsync(int fd) { return REAL(fsync)(fd) ?: synced(fd); }
int fdatasync(int fd) { return REAL(fdatasync)(fd) ?: synced(fd); }

int unlink(const char *path) {
    int failed = REAL(unlink)(path);
    if (!failed) close(step("remove", path, 0));
    return failed;
}

int truncate64(const char *path, off64_t size) {
    close(step("cut", path, size));
    return REAL(truncate64)(path, size);
}

int statvfs64(const char *path, struct statvfs64 *disk) {
    int failed = REAL(statvfs64)(path, disk);
    if (!failed && inside(path)) {
        disk->f_frsize = BLOCK;
        disk->f_bfree = disk->f_bavail = free_blocks();
    }
    return failed;
}
