#include "protocol/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int discard(int fd)
{
    int saved = errno;

    close(fd);
    errno = saved;
    return -1;
}

int shm_create(const char *name, size_t size_bytes)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)size_bytes) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return discard(fd);
    return fd;
}

int shm_create_from(const char *name, const void *data, size_t size_bytes)
{
    int fd = shm_create(name, size_bytes);

    return fd < 0 || shm_write(fd, data, size_bytes, 0) ? fd : discard(fd);
}

void *shm_map(int fd, size_t size_bytes)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

bool shm_check(int fd, uint64_t *size_bytes, Refusal *refusal)
{
    /* Seals come first: unlike fstat(), asking for them cannot block on a foreign file system. */
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs filesystem;
    struct stat info;

    if (seals < 0 || fstatfs(fd, &filesystem) < 0 || filesystem.f_type != TMPFS_MAGIC ||
        fstat(fd, &info) < 0)
        return refuse(refusal, STATUS_INVALID, "the descriptor is not a memfd of ordinary pages");
    if (!(seals & F_SEAL_SHRINK))
        return refuse(refusal, STATUS_INVALID, "the memfd is not sealed with F_SEAL_SHRINK");
    if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) ||
        (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return refuse(refusal, STATUS_INVALID, "the memfd is not readable and writable");
    if (info.st_size == 0)
        return refuse(refusal, STATUS_INVALID, "the memfd is empty");
    *size_bytes = info.st_size;
    return true;
}

static bool transfer(int fd, char *data, size_t size_bytes, uint64_t offset, bool writing)
{
    while (size_bytes > 0) {
        ssize_t moved = writing ? pwrite(fd, data, size_bytes, (off_t)offset)
                                : pread(fd, data, size_bytes, (off_t)offset);

        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return false;
        data += moved;
        size_bytes -= moved;
        offset += moved;
    }
    return true;
}

bool shm_read(int fd, void *data, size_t size_bytes, uint64_t offset)
{
    return transfer(fd, data, size_bytes, offset, false);
}

bool shm_write(int fd, const void *data, size_t size_bytes, uint64_t offset)
{
    return transfer(fd, (char *)data, size_bytes, offset, true);
}
