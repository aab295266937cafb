#include "daemon/executor/copier.h"

#include "daemon/executor/mapping.h"
#include "daemon/ipc/slab.h"
#include "protocol/frame.h"
#include "protocol/shm.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* For starting a context and one copy, and for each further byte through pageable memory. */
#define ANSWER_LIMIT_MS 10000
#define SLOWEST_BYTES_PER_MS (1 << 19)
#define SAMPLE_BYTES MAPPING_PAGE_BYTES

typedef enum {
    ORDER_READ,
    ORDER_MAKE_SAMPLE,
    ORDER_CHECK_SAMPLE,
} OrderKind;

typedef struct {
    uint32_t kind, seed;
    CopierRead read;
} Order;

/* ---- The daemon's end ----------------------------------------------------------------------- */

bool copier_start(Copier *copier, const char *library, const Device *device)
{
    g_auto(GStrv) environment = devices_environment(device);
    const char *arguments[] = {"copier", library, device->uuid, NULL};
    int ends[2];

    *copier = (Copier){.child.pidfd = -1, .socket = -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    environment = g_environ_setenv(environment, "CUDA_DEVICE_MAX_CONNECTIONS", "1", true);

    ChildSpec spec = {.arguments = arguments,
                      .fds = &ends[1],
                      .fd_count = 1,
                      .output_fd = -1,
                      .environment = environment};
    bool started = child_start(&copier->child, &spec, NULL);
    close(ends[1]);
    if (started)
        copier->socket = ends[0];
    else
        close(ends[0]);
    return started;
}

void copier_stop(Copier *copier)
{
    if (copier->socket < 0)
        return;
    close(copier->socket);
    copier->socket = -1;
    child_kill(&copier->child);
    g_free(child_reap(&copier->child));
}

/* `made` receives the descriptor that comes with the answer; it may be NULL if none does. */
static bool call(Copier *copier, const Order *order, const int *fds, size_t fd_count, int *made)
{
    int limit_ms = ANSWER_LIMIT_MS + (int)(order->read.size_bytes / SLOWEST_BYTES_PER_MS);
    int received[FRAME_MAX_FDS];
    size_t count = 0;
    char answer = false;

    if (copier->socket < 0)
        return false;
    if (frame_send(copier->socket, order, sizeof *order, fds, fd_count) != sizeof *order ||
        poll(&(struct pollfd){.fd = copier->socket, .events = POLLIN}, 1, limit_ms) != 1 ||
        frame_receive(copier->socket, &answer, 1, received, &count) != 1)
        copier_stop(copier);
    if (made && count > 0)
        *made = received[--count];
    while (count > 0)
        close(received[--count]);
    return answer;
}

bool copier_read(Copier *copier, const CopierRead *read, int chunk_fd, int host_fd)
{
    Order order = {.kind = ORDER_READ, .read = *read};

    return call(copier, &order, (int[]){chunk_fd, host_fd}, 2, NULL);
}

int copier_make_sample(Copier *copier, uint32_t seed)
{
    int fd = -1;

    call(copier, &(Order){.kind = ORDER_MAKE_SAMPLE, .seed = seed}, NULL, 0, &fd);
    return fd;
}

bool copier_check_sample(Copier *copier, int fd, uint32_t seed)
{
    return call(copier, &(Order){.kind = ORDER_CHECK_SAMPLE, .seed = seed}, &fd, 1, NULL);
}

/* ---- The child ------------------------------------------------------------------------------ */

typedef struct {
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;
    size_t size_bytes;
    bool is_mapped;
} Mapped;

static CUresult map(const Context *context, Mapped *mapped)
{
    CUresult result = mapping_reserve(mapped->size_bytes, &mapped->address);

    result = result ?: mapping_map(context, mapped->address, mapped->size_bytes, mapped->memory);
    mapped->is_mapped = result == CUDA_SUCCESS;
    return result;
}

static CUresult import(const Context *context, int fd, size_t size_bytes, Mapped *mapped)
{
    *mapped = (Mapped){.size_bytes = size_bytes};
    return cu.MemImportFromShareableHandle(&mapped->memory, GINT_TO_POINTER(fd),
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
               ?: map(context, mapped);
}

static void unmap(const Mapped *mapped)
{
    if (mapped->is_mapped)
        cu.MemUnmap(mapped->address, mapped->size_bytes);
    if (mapped->address)
        mapping_unreserve(mapped->address, mapped->size_bytes);
    if (mapped->memory)
        cu.MemRelease(mapped->memory);
}

static CUresult download(void *to, CUdeviceptr from, size_t size_bytes)
{
    return size_bytes == 0 ? CUDA_SUCCESS
                           : cu.MemcpyDtoHAsync(to, from, size_bytes, NULL) ?: cu.CtxSynchronize();
}

/* `position` is that of the word in which the first byte lies, at `skipped_bytes`. */
static bool is_guard_whole(CUdeviceptr address, size_t size_bytes, uint32_t position,
                           size_t skipped_bytes)
{
    uint8_t bytes[2 * GUARD_BYTES];

    if (download(bytes, address, size_bytes) != CUDA_SUCCESS)
        return false;
    for (size_t i = 0, at = skipped_bytes; i < size_bytes; i++, at++) {
        if (bytes[i] != (uint8_t)(guard_word(position + at / 4) >> 8 * (at % 4)))
            return false;
    }
    return true;
}

static bool read_resident(const Context *context, const CopierRead *read, const int *fds)
{
    void *host = shm_map(fds[1], MAX(read->size_bytes, 1));
    uint32_t seed = RESIDENT_GUARD_SEED(read->resident);
    Mapped chunk;

    if (!host)
        return false;

    bool ok = import(context, fds[0], read->chunk_bytes, &chunk) == CUDA_SUCCESS;
    CUdeviceptr start = chunk.address + read->offset;
    ok = ok && download(host, start, read->size_bytes) == CUDA_SUCCESS &&
         is_guard_whole(start - GUARD_BYTES, GUARD_BYTES, seed - GUARD_BYTES / 4, 0) &&
         is_guard_whole(start + read->size_bytes, GUARD_AFTER_BYTES(read->size_bytes), seed,
                        read->size_bytes % 4);
    unmap(&chunk);
    munmap(host, MAX(read->size_bytes, 1));
    return ok;
}

static uint32_t *sample_new(uint32_t seed)
{
    uint32_t *words = g_malloc(SAMPLE_BYTES);

    for (uint32_t i = 0; i < SAMPLE_BYTES / sizeof *words; i++)
        words[i] = (i + 1) * 2654435761u + seed;
    return words;
}

static CUresult create(const Context *context, Mapped *mapped)
{
    *mapped = (Mapped){.size_bytes = SAMPLE_BYTES};
    return mapping_create(context, SAMPLE_BYTES, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                          &mapped->memory)
               ?: map(context, mapped);
}

static int make_sample(const Context *context, uint32_t seed)
{
    g_autofree uint32_t *words = sample_new(seed);
    Mapped sample;
    int fd = -1;
    CUresult result = create(context, &sample);

    result = result ?: cu.MemcpyHtoDAsync(sample.address, words, SAMPLE_BYTES, NULL);
    result = result ?: cu.CtxSynchronize();
    result = result
                 ?: cu.MemExportToShareableHandle(&fd, sample.memory,
                                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    unmap(&sample);
    return result == CUDA_SUCCESS ? fd : -1;
}

static bool check_sample(const Context *context, int fd, uint32_t seed)
{
    g_autofree uint32_t *expected = sample_new(seed), *found = g_malloc0(SAMPLE_BYTES);
    Mapped theirs, ours = {0};
    CUresult result = import(context, fd, SAMPLE_BYTES, &theirs) ?: create(context, &ours);

    result = result ?: cu.MemcpyDtoDAsync(ours.address, theirs.address, SAMPLE_BYTES, NULL);
    result = result ?: download(found, ours.address, SAMPLE_BYTES);
    unmap(&theirs);
    unmap(&ours);
    return result == CUDA_SUCCESS && memcmp(found, expected, SAMPLE_BYTES) == 0;
}

static bool serve(const Context *context, int socket)
{
    int fds[FRAME_MAX_FDS], made = -1;
    size_t fd_count = 0;
    bool ok = false;
    Order order;

    poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, -1);
    if (frame_receive(socket, &order, sizeof order, fds, &fd_count) != sizeof order)
        return false;
    if (order.kind == ORDER_READ && fd_count == 2)
        ok = read_resident(context, &order.read, fds);
    else if (order.kind == ORDER_CHECK_SAMPLE && fd_count == 1)
        ok = check_sample(context, fds[0], order.seed);
    else if (order.kind == ORDER_MAKE_SAMPLE)
        made = make_sample(context, order.seed);
    while (fd_count > 0)
        close(fds[--fd_count]);

    bool sent = frame_send(socket, &(char){(char)ok}, 1, &made, made >= 0) == 1;
    if (made >= 0)
        close(made);
    return sent;
}

int copier_child_main(char **arguments)
{
    Context context = {0};
    int ordinal = 0;

    if (!driver_open(arguments[0], NULL) || !devices_locate(arguments[1], &ordinal, NULL) ||
        cu.DeviceGet(&context.device, ordinal) || cu.CtxCreate(&context.handle, 0, context.device))
        return 1;
    while (serve(&context, CHILD_FIRST_FD))
        continue;
    return 0;
}
