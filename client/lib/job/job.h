/* A job as the application builds it: its options, its first error and its result. One application
 * thread at a time calls it. While the job is outstanding, only the library touches it. */
#pragma once

#include "client/lib/cuda/driver.h"
#include "client/lib/job/expectation.h"
#include "client/lib/job/growable.h"
#include "client/lib/job/module.h"
#include "client/lib/job/resident.h"
#include "client/lib/transport/client.h"

/* Moves bytes that lie scattered in host memory to and from a job's staging block. */
typedef struct Packer Packer;
struct Packer {
    void (*pack)(const Packer *packer, void *staged);
    void (*unpack)(const Packer *packer, const void *staged);
};

/* Host memory that is copied to or from a buffer. */
typedef struct {
    char *host;
    const Packer *packer; /* NULL if the bytes lie together */
    size_t buffer_offset, size_bytes;
    /* While it is outstanding: the gpuq_alloc() memory that it is in, or else its place in the
     * job's staging block. */
    Block *block;
    size_t staging_offset;
} HostRange;

typedef struct Referee Referee;

/* The ends of a buffer that are in this process's CUDA memory. */
typedef struct {
    const CudaDevice *device;
    uint64_t source, destination; /* 0 for an end that is missing, or on the host */
    /* While the job is outstanding, the bytes pass through one of these. */
    Relay *relay;
    char *host; /* from gpuq_alloc() */
} CudaEnds;

struct gpuq_buffer {
    gpuq_job *job;
    uint32_t index;
    BufferKind kind;
    size_t size_bytes;
    HostRange source, destination;
    bool has_source, has_destination;
    CudaEnds cuda;
    gpuq_resident *resident;
    Access access;
    bool replaces; /* the job's first use of the resident overwrites it */
    gpuq_status verdict;
    char *label;
    gpuq_type type; /* of its elements; 0 if that is not known */
    Expectation expectation;
    gpuq_resident *source_mirror, *expected_mirror;
};

#define ARGUMENT_INLINE_BYTES 16
/* A job's tag, modulo this, is its slot. */
#define JOB_SLOT_LIMIT (UINT64_C(1) << 24)

typedef struct {
    uint32_t size_bytes; /* 0 until it is set */
    uint32_t offset;     /* among its launch's argument bytes, once measured */
    gpuq_type type;      /* of a scalar; 0 for anything else */
    gpuq_type pointee;   /* that the parameter points to, if the application has said */
    union {
        char bytes[ARGUMENT_INLINE_BYTES];
        char *heap;
    };
} Argument;

typedef struct {
    uint32_t argument;
    Relocation relocation; /* `at` counts from the start of that argument */
} Patch;

/* Any step, though only a launch's handle is given out. */
struct gpuq_launch {
    gpuq_job *job;
    RecordStep head;
    ARRAY_OF(char) name;
    ARRAY_OF(Argument) arguments;
    ARRAY_OF(Patch) patches;
};

typedef ARRAY_OF(gpuq_event *) Events;

/* A detached job that this one, once it is detached too, runs after. */
typedef struct {
    uint64_t id;
    const gpuq_buffer *buffer; /* that starts as its `output`; or NULL */
    unsigned output;
} StoredDependency;

struct gpuq_job {
    gpuq_client *client;

    /* A reset keeps the buffers and steps, past `count`, to be used again. */
    Record head;
    ARRAY_OF(gpuq_module *) modules;
    ARRAY_OF(gpuq_buffer *) buffers;
    ARRAY_OF(gpuq_launch *) steps;
    bool uses_cuda; /* some buffer may have CUDA ends, or a mapped resident */
    bool expects;   /* some buffer may have an expectation */
    bool judged;
    Referee *referee;
    Events after; /* what its next run waits for */
    ARRAY_OF(StoredDependency) after_stored;
    gpuq_job *successor; /* in its group, which submits that once this has ended GPUQ_OK */
    bool is_successor;
    gpuq_status error;
    char *error_message;

    /* From here on it is written by the thread that submits it and the one that finishes it. */
    atomic_uint refs;
    atomic_bool outstanding;
    atomic_uint callbacks; /* due, or in progress */
    atomic_uint watchers;  /* threads in gpuq_wait() */

    /* Under the client's lock. */
    bool accepted, sent, arrived, cancelled;
    bool settled;  /* it holds nothing any more, though it may be outstanding until its callback */
    bool blocking; /* the thread that submitted it will finish it */
    gpuq_callback callback;
    void *user_data;
    /* How the layer above sends it again, if it has arrived and should be. With the lock. */
    bool (*send_again)(gpuq_job *job);
    Block *staging;
    size_t staged_bytes;
    gpuq_job *next_arrived;
    Hold *hold;        /* until it is sent, if it has to wait in this process */
    gpuq_event *event; /* the end of this run, if that has been asked for */

    Result result; /* its status is GPUQ_PENDING if there has been none */
    char *message, *log;
    gpuq_location *location;
    char *warnings; /* one after another, each with its NUL */
    size_t warning_bytes, warning_count, sample_count;
    uint64_t *samples_ns; /* as they came, and then again in ascending order */
    Profile *profile;
};

/* These two fetch what another core may have written last, before the lock is taken to change it.
 */
static inline void job_prefetch_state(const gpuq_job *job)
{
    prefetch(&job->refs, sizeof *job - offsetof(gpuq_job, refs));
}

static inline void job_prefetch_buffers(const gpuq_job *job)
{
    for (uint32_t i = 0; i < job->buffers.count; i++)
        prefetch(&job->buffers.items[i]->source, 2 * sizeof(HostRange));
}

/* Refuses NULL, a job that is outstanding, and one that has come through fork(). */
gpuq_status job_check_idle(const gpuq_job *job);
/* Has the job remember gpuq_last_error(), unless `status` is GPUQ_OK. */
gpuq_status job_remember(gpuq_job *job, gpuq_status status);
/* Refuses NULL, and a buffer of another job. */
gpuq_status job_check_buffer(gpuq_job *job, const gpuq_buffer *buffer);
void job_clear_result(gpuq_job *job);
/* Like error_set(), and the job remembers its first such error until it is reset. */
gpuq_status job_refuse(gpuq_job *job, gpuq_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* That error, or the reason that the job cannot be changed now; also in gpuq_last_error(). */
gpuq_status job_error(const gpuq_job *job);
gpuq_client *job_client(const gpuq_job *job);
