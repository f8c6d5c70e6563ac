/* Preloaded into a node to make its syncs hang or fail while a flag file exists. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int flagged(const char *variable) { return access(getenv(variable), F_OK) == 0; }

static int guarded(long call, int fd) {
    if (flagged("SYNC_HOLD")) {
        close(creat(getenv("SYNC_WAITING"), 0600));
        while (flagged("SYNC_HOLD")) usleep(5000);
    }
    if (flagged("SYNC_FAIL")) {
        errno = EIO;
        return -1;
    }
    return syscall(call, fd);
}

int fsync(int fd) { return guarded(SYS_fsync, fd); }
int fdatasync(int fd) { return guarded(SYS_fdatasync, fd); }
