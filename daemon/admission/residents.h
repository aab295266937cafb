/* A resident, and the copies that hold its bytes. For the loop thread.
 *
 * Which copies are current is decided as jobs are submitted, and so speaks of the time when all the
 * jobs so far will have ended. The order of the uses of each copy then makes that come true. */
#pragma once

#include "daemon/admission/chunks.h"
#include "daemon/admission/request.h"

/* In place of a GPU's index. */
#define IN_HOST PROTOCOL_MAX_DEVICES

#define STRAY_WRITE_DAMAGE \
    "a resident was damaged by a kernel's stray write; upload all of it to mend it"

typedef struct HeldResident HeldResident;

/* On one GPU, or in host memory. A job that uses it holds a reference to it and to its resident. */
typedef struct {
    Resident resident;
    HeldResident *held;
    unsigned gpu;
    GList link;    /* in its chunk */
    Asset *region; /* in place of a chunk, for the copy in host memory */
    unsigned refs;
    unsigned jobs; /* that use it, have not ended, and are not moves */
    unsigned pins; /* those of them that wait for memory which no eviction can give */
    bool is_current;
    bool is_unmade;     /* a move is making its memory, and no other job may have it yet */
    char *failure;      /* why that could not be done, or NULL */
    uint64_t filled_by; /* the move that is to make it current, or 0 */
    uint64_t torn_by;   /* the latest job that may have left it half written, or 0 */
    uint64_t used_by;   /* the latest job to be given it */
    uint64_t used_until_ns, written_until_ns; /* see load.h */
    unsigned idle_ticks;
    unsigned downloads;    /* that its eviction has tried */
    bool is_being_rescued; /* and no job has been given it since that began */
    bool has_stray_write;  /* a job has found its guards broken, and none has written it since */
} ResidentCopy;

struct HeldResident {
    GList link;           /* among admission's residents */
    GList scattered_link; /* among those with several copies, if its `data` is set */
    Client *client;       /* whose chunks it is in, and whose jobs move it */
    uint64_t size_bytes;
    unsigned refs;
    Charge charge;
    Charge spilled; /* empty while a GPU has a current copy that is not being evicted */
    bool is_made;
    char *name, *note; /* NULL unless it is named */
    bool is_draft;     /* it is yet to be given that name */

    unsigned origin; /* the GPU that it was made on, or for */
    bool has_home;   /* it belongs there */
    bool is_fixed;   /* its jobs run nowhere else, since it is exported or about to be */
    bool is_exported;
    bool is_displaced; /* it is in host memory only because its GPU was set aside */
    /* A GPU, or IN_HOST. */
    unsigned gpu;     /* where it is last written. That copy is always current */
    unsigned good;    /* where it was last written by a job that has ended `ok` */
    uint64_t good_by; /* that job */
    unsigned failed_moves;

    unsigned jobs;        /* accepted and not ended */
    GQueue turns;         /* of those in the backlog; see turns.h */
    unsigned in_window;   /* how many of those are in its window */
    GQueue waiting;       /* requests to recover it, until there are no jobs */
    ResidentCopy unbound; /* has no bytes, and is what a job uses until it has a GPU */
    ResidentCopy *host;
    ResidentCopy *copies[]; /* for each GPU, or NULL */
};

static inline ResidentCopy *copy_of(const Use *use)
{
    return (ResidentCopy *)use->resident;
}

static inline bool copy_is_leaving(const ResidentCopy *copy)
{
    return copy->resident.chunk && chunk_of(&copy->resident)->is_leaving;
}

/* With no job on it, a copy is not the scheduler's, and its damage can be read. */
static inline bool copy_is_at_rest(const ResidentCopy *copy)
{
    return copy->refs == 1;
}

static inline ResidentCopy *resident_copy(const HeldResident *held, unsigned gpu)
{
    return gpu == IN_HOST ? held->host : held->copies[gpu];
}

static inline ResidentCopy *resident_latest(const HeldResident *held)
{
    return resident_copy(held, held->gpu);
}

/* Whether a job on that GPU would need no move. */
static inline bool resident_is_on(const HeldResident *held, unsigned gpu)
{
    return held->copies[gpu] && held->copies[gpu]->is_current;
}

/* The same for all the handles of a named resident, and different from any handle. */
static inline uint64_t resident_identity(const HeldResident *held)
{
    return held->unbound.resident.id;
}

/* Whether it shares no chunk. */
static inline bool resident_is_alone(const HeldResident *held)
{
    return held->name || held->is_fixed;
}

/* Whether a copy on that GPU would need no new chunk. */
static inline bool resident_has_gap(const HeldResident *held, unsigned gpu)
{
    return !resident_is_alone(held) && chunks_have_gap(held->client, gpu, held->size_bytes);
}

/* Whether a new chunk for it would be opened to others. */
bool resident_would_share(const HeldResident *held);

/* The GPU to name when asked where it is. */
static inline unsigned resident_gpu(const HeldResident *held)
{
    return held->gpu == IN_HOST ? held->origin : held->gpu;
}

/* Finds room for a resident, with `alone` in a chunk of its own. The caller holds the one
 * reference. Its memory is made and zeroed by a job, unless there is no room and it starts spilled.
 */
HeldResident *resident_new(Client *client, unsigned gpu, uint64_t size_bytes, bool alone,
                           GError **error);
/* For a new resident that has no bytes yet: puts it in host memory, as zeros. */
bool resident_start_spilled(HeldResident *held, GError **error);
/* Adds to a refusal for want of device memory why spilling did not help, if there is a `reason`. */
void residents_blame_spilling(GError **error, const GError *reason);
void resident_ref(HeldResident *held);
void resident_unref(HeldResident *held);

/* These add a copy that is not current, where there is none. For `shared_bytes`, see
 * chunks_place(). */
ResidentCopy *resident_add_copy(HeldResident *held, unsigned gpu, uint64_t shared_bytes,
                                GError **error);
bool resident_add_copy_in(HeldResident *held, Chunk *emptied);
/* Takes `fd`, which has the bytes; with -1, they are zeros. */
bool resident_add_host_copy(HeldResident *held, int fd, GError **error);
void copy_unref(ResidentCopy *copy);
/* It goes once no job uses it. */
void resident_drop_copy(HeldResident *held, unsigned gpu);
/* From now on only the copy in that place is current. */
void resident_note_write(HeldResident *held, unsigned gpu);
/* Call it when a copy has become current or ceased to be, or its chunk has begun or ceased to
 * leave.
 */
void resident_settle_charge(HeldResident *held);

/* Whether a new copy of that size would take nothing that has been promised. */
bool residents_have_room(const Client *client, unsigned gpu, uint64_t size_bytes, bool alone);
/* Whether the resident can do without its copy in that place, once no job uses it. */
bool copy_is_spare(const HeldResident *held, unsigned gpu);
/* Drops the spare copies in host memory that no job uses, of one user or, if that is not enough for
 * the limit, of all. Returns whether there are more that are in use, or soon will be spare. */
bool residents_drop_host_copies(Admission *admission, const Account *account);
