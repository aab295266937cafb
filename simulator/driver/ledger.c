/* The file starts with a table of accounts. An account is alive while somebody holds a lock on its
 * first byte. These are open-file-description locks, which the kernel drops with the last
 * descriptor and mapping of that description, however the processes end. Exported memory lies
 * further on in the same file, so the descriptor that carries the memory also carries its lock. */
#include "simulator/driver/ledger.h"
#include "simulator/machine/space.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_ACCOUNTS = 16384,
    MEMORY_START = 2 << 20,
    JUNK_BYTES = 2 << 20,
};
#define STATE_MAGIC UINT64_C(0x314d495351555047)
#define ACCOUNT_OPEN UINT32_C(0x4d495347)

typedef struct {
    uint32_t state;
    int32_t device;
    uint64_t bytes;
    uint64_t offset; /* Of exported memory; zero in a process's own account. */
    int32_t pid;     /* Whose own account it is. */
} Account;

typedef struct {
    uint64_t magic; /* A lock on its first byte guards the table. */
    uint64_t account_count;
    _Atomic uint64_t fault_counters[MAX_FAULT_RULES];
    Account accounts[MAX_ACCOUNTS];
} State;

G_STATIC_ASSERT(sizeof(State) <= MEMORY_START);

static pthread_mutex_t thread_lock = PTHREAD_MUTEX_INITIALIZER;
static int state_fd = -1;
static State *state;
static Account *own[MAX_DEVICES];

static int lock_byte(int fd, int command, short type, off_t position)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = position, .l_len = 1};

    while (fcntl(fd, command, &range) < 0)
        if (errno != EINTR)
            return -1;
    return range.l_type;
}

static void table_lock(void)
{
    pthread_mutex_lock(&thread_lock);
    lock_byte(state_fd, F_OFD_SETLKW, F_WRLCK, 0);
}

static void table_unlock(void)
{
    lock_byte(state_fd, F_OFD_SETLK, F_UNLCK, 0);
    pthread_mutex_unlock(&thread_lock);
}

static bool grow_file(off_t size)
{
    struct stat status;

    return fstat(state_fd, &status) == 0 &&
           (status.st_size >= size || ftruncate(state_fd, size) == 0);
}

/* Leaves a file alone unless it is empty or already holds the state. */
static bool claim_file(void)
{
    uint64_t magic = STATE_MAGIC;
    ssize_t size = pread(state_fd, &magic, sizeof magic, 0);

    if (size == 0)
        size = pwrite(state_fd, &magic, sizeof magic, 0);
    if (size >= 0)
        errno = ENOTEMPTY;
    return size == sizeof magic && magic == STATE_MAGIC;
}

static void open_once(void)
{
    const char *path = g_getenv("GPUQ_SIM_STATE");
    void *mapping = MAP_FAILED;

    state_fd = path && *path ? open(path, O_RDWR | O_CLOEXEC)
                             : memfd_create("gpuq-sim-state", MFD_CLOEXEC);
    if (state_fd >= 0) {
        table_lock();
        if (claim_file() && grow_file(sizeof(State)))
            mapping = mmap(NULL, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, state_fd, 0);
        table_unlock();
    }
    if (mapping == MAP_FAILED)
        fprintf(stderr, "simulated GPU: cannot use GPUQ_SIM_STATE=%s: %s\n", path ? path : "",
                errno == ENOTEMPTY ? "the file holds something else" : g_strerror(errno));
    else
        state = mapping;
}

bool ledger_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_once);
    return state;
}

static off_t position_of(const Account *account)
{
    return (const char *)account - (const char *)state;
}

static void sweep(void)
{
    for (Account *account = state->accounts; account < state->accounts + state->account_count;
         account++) {
        if (account->state != ACCOUNT_OPEN || account == own[account->device] ||
            lock_byte(state_fd, F_OFD_GETLK, F_WRLCK, position_of(account)) != F_UNLCK)
            continue;
        if (account->offset)
            fallocate(state_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, account->offset,
                      account->bytes);
        account->state = 0;
    }
}

static uint64_t used(int device)
{
    uint64_t bytes = 0;

    for (uint64_t i = 0; i < state->account_count; i++)
        if (state->accounts[i].state == ACCOUNT_OPEN && state->accounts[i].device == device)
            bytes += state->accounts[i].bytes;
    return bytes;
}

static bool has_room(int device, uint64_t bytes, uint64_t capacity)
{
    if (bytes > capacity)
        return false;
    if (used(device) > capacity - bytes)
        sweep();
    return used(device) <= capacity - bytes;
}

/* Opens an account that lives as long as the description behind `fd`. */
static Account *open_account(int fd, Account fields)
{
    Account *account = state->accounts;

    while (account < state->accounts + state->account_count && account->state == ACCOUNT_OPEN)
        account++;
    if (account == state->accounts + MAX_ACCOUNTS ||
        lock_byte(fd, F_OFD_SETLK, F_WRLCK, position_of(account)) < 0)
        return NULL;
    state->account_count = MAX(state->account_count, (uint64_t)(account - state->accounts) + 1);
    *account = fields;
    /* A process may be killed between any two stores. */
    __atomic_store_n(&account->state, ACCOUNT_OPEN, __ATOMIC_RELEASE);
    return account;
}

/* The bytes after the table's own lock are free for this. */
bool ledger_claim(int device)
{
    return lock_byte(state_fd, F_OFD_SETLK, F_WRLCK, 1 + device) >= 0;
}

bool ledger_charge(int device, uint64_t bytes, uint64_t capacity)
{
    table_lock();
    if (!own[device]) {
        sweep();
        own[device] = open_account(state_fd, (Account){.device = device, .pid = getpid()});
    }

    bool granted = own[device] && has_room(device, bytes, capacity);

    if (granted)
        own[device]->bytes += bytes;
    table_unlock();
    return granted;
}

void ledger_refund(int device, uint64_t bytes)
{
    if (bytes == 0)
        return;
    table_lock();
    own[device]->bytes -= bytes;
    table_unlock();
}

uint64_t ledger_used(int device)
{
    table_lock();
    sweep();

    uint64_t bytes = used(device);

    table_unlock();
    return bytes;
}

unsigned ledger_list_processes(int device, NvmlProcess *processes, unsigned room)
{
    unsigned count = 0;

    table_lock();
    sweep();
    for (uint64_t i = 0; i < state->account_count; i++) {
        const Account *account = &state->accounts[i];

        if (account->state != ACCOUNT_OPEN || account->device != device || !account->pid)
            continue;
        if (count < room)
            processes[count] = (NvmlProcess){.pid = account->pid, .used_bytes = account->bytes};
        count++;
    }
    table_unlock();
    return count;
}

void ledger_sweep(void)
{
    table_lock();
    sweep();
    table_unlock();
}

static uint64_t end_of_memory(void)
{
    uint64_t end = MEMORY_START;

    for (uint64_t i = 0; i < state->account_count; i++)
        if (state->accounts[i].state == ACCOUNT_OPEN && state->accounts[i].offset)
            end = MAX(end, state->accounts[i].offset + state->accounts[i].bytes);
    return end;
}

static bool write_junk(const Holding *holding)
{
    size_t size = MIN(holding->size, JUNK_BYTES);
    g_autofree void *junk = memset(g_malloc(size), JUNK_BYTE, size);

    return pwrite(holding->fd, junk, size, holding->offset) == (ssize_t)size;
}

bool ledger_create_holding(Holding *holding, int device, uint64_t bytes, uint64_t capacity)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", state_fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    const Account *account = NULL;

    if (fd < 0)
        return false;
    table_lock();
    sweep();
    *holding = (Holding){fd, device, end_of_memory(), bytes};
    if (has_room(device, bytes, capacity) && grow_file(holding->offset + bytes))
        account = open_account(fd, (Account){0, device, bytes, holding->offset, 0});
    table_unlock();

    /* The description's position tells whoever imports it which account is its own. */
    if (account && lseek(fd, position_of(account), SEEK_SET) >= 0 && write_junk(holding))
        return true;
    close(fd);
    return false;
}

bool ledger_read_holding(Holding *holding, int fd)
{
    off_t position = lseek(fd, 0, SEEK_CUR);
    Account account;

    if (position <= 0 || pread(fd, &account, sizeof account, position) != sizeof account ||
        account.state != ACCOUNT_OPEN || account.offset == 0)
        return false;
    *holding = (Holding){fd, account.device, account.offset, account.bytes};
    return true;
}

_Atomic uint64_t *ledger_fault_counter(int rule)
{
    return &state->fault_counters[rule];
}
