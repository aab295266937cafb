#include "daemon/admission/rescue.h"

#include "daemon/base/list.h"
#include "daemon/executor/copier.h"
#include "daemon/scheduler/hazards.h"
#include "protocol/shm.h"

#include <fcntl.h>
#include <stdatomic.h>

/* Each takes two descriptors. */
#define MAX_ITEMS 64

/* It refers to nothing of the loop's, since any of that may be freed meanwhile. */
typedef struct {
    CopierRead read;
    int chunk_fd, host_fd;
    bool is_read;
} Item;

struct Rescue {
    Admission *admission;
    const char *library;
    const Device *device;
    GThread *thread; /* NULL until it has started */
    _Atomic bool is_stopped;
    uint64_t size_bytes;
    unsigned count;
    Item items[MAX_ITEMS];
};

static bool has_pinned_memory_for(const HeldResident *held, uint64_t earlier_bytes)
{
    return held->host || account_has_room(client_account(held->client), RESOURCE_PINNED_BYTES,
                                          earlier_bytes + held->size_bytes, NULL);
}

bool rescue_add(ResidentCopy *copy)
{
    Admission *admission = copy->held->client->admission;
    const Device *device = &admission->devices->devices[copy->gpu];
    const Resident *resident = &copy->resident;
    Rescue *rescue = admission->rescue;

    if (rescue && (rescue->thread || rescue->device != device || rescue->count == MAX_ITEMS))
        return false;
    if (!has_pinned_memory_for(copy->held, rescue ? rescue->size_bytes : 0))
        return !rescue;
    if (!rescue) {
        rescue = admission->rescue = g_new0(Rescue, 1);
        rescue->admission = admission;
        rescue->library = admission->library;
        rescue->device = device;
    }

    /* The memory is new, so a rescue that has been overtaken spoils nothing. */
    Item *item = &rescue->items[rescue->count++];
    *item = (Item){.read = {.resident = resident->id,
                            .chunk_bytes = resident->chunk->size_bytes,
                            .offset = resident->offset,
                            .size_bytes = resident->size_bytes},
                   .chunk_fd = fcntl(resident->chunk->fd, F_DUPFD_CLOEXEC, 0),
                   .host_fd = shm_create("gpuq-resident", MAX(resident->size_bytes, 1))};
    /* What the GPU has then is what a job that crashed left. */
    if (resident->rollback && item->host_fd >= 0)
        item->is_read = shm_write(item->host_fd, g_bytes_get_data(resident->rollback, NULL),
                                  resident->size_bytes, 0);
    if (resident->rollback && !item->is_read) {
        offload_close(admission->offload, item->host_fd);
        item->host_fd = -1;
    }
    rescue->size_bytes += resident->size_bytes;
    copy->is_being_rescued = true;
    return true;
}

static ResidentCopy *find_copy(const Admission *admission, uint64_t id)
{
    const Chunk *chunk;
    ResidentCopy *copy;

    list_for_each(chunk, &admission->leaving) {
        list_for_each(copy, &chunk->copies) {
            if (copy->resident.id == id)
                return copy->is_being_rescued ? copy : NULL;
        }
    }
    return NULL;
}

/* Takes `fd`. */
static void install(ResidentCopy *copy, int fd)
{
    HeldResident *held = copy->held;

    if (held->host)
        resident_drop_copy(held, IN_HOST);
    if (!resident_add_host_copy(held, fd, NULL))
        return;
    held->host->is_current = true;
    if (copy->resident.damage)
        hazards_spoil(&held->host->resident, copy->resident.damage);
}

static void on_read(void *data)
{
    g_autofree Rescue *rescue = data;
    Admission *admission = rescue->admission;
    unsigned saved = 0;

    g_clear_pointer(&rescue->thread, g_thread_join);
    for (Item *item = rescue->items; item < rescue->items + rescue->count; item++) {
        ResidentCopy *copy = find_copy(admission, item->read.resident);
        bool is_latest = copy && copy->held->gpu == copy->gpu && copy->held->good == copy->gpu;

        if (copy)
            copy->is_being_rescued = false;
        if (is_latest && item->is_read)
            install(copy, item->host_fd);
        else
            offload_close(admission->offload, item->host_fd);
        offload_close(admission->offload, item->chunk_fd);
        saved += item->is_read;
    }
    g_message("read %u of %u residents off %s, which is set aside", saved, rescue->count,
              rescue->device->uuid);
    admission->rescue = NULL;
    admission_note_change(admission);
}

static void *read_all(void *data)
{
    Rescue *rescue = data;
    Copier copier;

    copier_start(&copier, rescue->library, rescue->device);
    for (Item *item = rescue->items; item < rescue->items + rescue->count; item++) {
        if (!item->is_read && item->chunk_fd >= 0 && item->host_fd >= 0 && !rescue->is_stopped)
            item->is_read = copier_read(&copier, &item->read, item->chunk_fd, item->host_fd);
    }
    copier_stop(&copier);
    offload_post(rescue->admission->offload, on_read, rescue);
    return NULL;
}

void rescue_start(Admission *admission)
{
    if (admission->rescue && !admission->rescue->thread)
        admission->rescue->thread = g_thread_new("gpuqd-rescue", read_all, admission->rescue);
}

void rescue_stop(Admission *admission)
{
    if (!admission->rescue)
        return;
    admission->rescue->is_stopped = true;
    g_clear_pointer(&admission->rescue->thread, g_thread_join);
    offload_finish(admission->offload);
}
