/* What every entry point of the simulated driver goes through: injected faults, the checks that the
 * real driver makes first, and the one lock that guards all objects. Any thread calls it. */
#pragma once

#include "simulator/machine/grid.h"

#include <cudaTypedefs.h>
#include <pthread.h>

/* cuda.h declares only the latest version of each function. These are earlier ones. */
#undef cuEventElapsedTime
/* NOLINTBEGIN(readability-redundant-declaration): older headers do declare them. */
__typeof__(*(PFN_cuCtxCreate_v3020)NULL) cuCtxCreate_v2;
__typeof__(*(PFN_cuEventElapsedTime_v2000)NULL) cuEventElapsedTime;
/* NOLINTEND(readability-redundant-declaration) */

enum {
    PAGE_BYTES = 2 << 20, /* The unit in which device memory is mapped. */
    MAX_SHARED_BYTES = 232448,
};

typedef enum {
    KIND_CONTEXT,
    KIND_STREAM,
    KIND_EVENT,
    KIND_GRAPH_EXEC,
    KIND_GRAPH,
    KIND_MODULE,
    KIND_LINK,
    KIND_MEMORY,
    KIND_POOL,
    KIND_HOST_MEMORY,
    KIND_REGISTRATION,
    KIND_MAPPING,
    KIND_RESERVATION,
    KIND_PHYSICAL_MEMORY,
    KIND_NODE,     /* Freed with its graph. */
    KIND_FUNCTION, /* Freed with its module. */
    KIND_COUNT,
} Kind;

typedef struct Context Context;
typedef struct Stream Stream;

/* The head of everything that has a handle. A handle is an address where the API uses one, and
 * otherwise a serial number, so that a stale one is always recognised. */
typedef struct {
    Kind kind;
    void *handle;
    Context *context; /* Current when it was made. Destroying it frees the object. */
    void (*clear)(void *object);
} Object;

struct Context {
    Object object;
    int device; /* An index into GPUQ_SIM_DEVICES. */
    bool is_primary;
    Heap *heap;
    _Atomic uint32_t stack_bytes; /* For each thread. */
    GList *streams;
    Stream *default_stream;
    GString *output; /* Of printf, until the next synchronising call. */
};

typedef enum {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_HEALTH,       /* A process that is not poisoned. */
    NEEDS_CONTEXT,      /* That, and a current context. */
    NEEDS_CONTEXT_ONLY, /* The call reports the poison itself, after printing kernels' output. */
} Needs;

/* Holds the lock until it goes out of scope. */
typedef struct {
    CUresult error;
    Context *context;
} Call;

extern pthread_mutex_t driver_lock;
/* The error that has spoiled the process, for good. */
extern _Atomic CUresult driver_poison;

Call call_begin(const char *name, Needs needs);
/* A poll counts as a call only if it finds the work done, which it reports with call_end_poll(). */
Call call_begin_poll(void);
CUresult call_end_poll(const char *name, CUresult result);
/* Gives injected faults a look at the module that the call was handed. Drops the lock. */
CUresult call_inspect(const char *name, const char *ptx);
void call_end(Call *call);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Call, call_end)

void call_set_initialized(void);
void call_set_context(const Context *context);
void poison_with(CUresult error);

/* `size` zeroed bytes that start with an Object. A NULL handle asks for a serial number. */
void *object_new(const Call *call, Kind kind, void *handle, size_t size, void (*clear)(void *));
void *object_find(Kind kind, const void *handle);
/* Fails the call, and returns NULL, unless the object belongs to the current context. */
void *object_find_here(Call *call, Kind kind, const void *handle);
/* The caller frees the list. */
GList *object_list(Kind kind);
void object_free(void *data);
/* Frees the object if there is one, and otherwise returns `missing`. */
CUresult object_destroy(Kind kind, const void *handle, CUresult missing);

/* device.c: the index into GPUQ_SIM_DEVICES of a visible device, or -1. */
int device_index(CUdevice ordinal);
bool devices_are_peers(void);
int device_at(const CUmemLocation *location);
uint64_t device_capacity(int device);
/* From GPUQ_SIM_DEVICES. Says on stderr what is wrong with it. */
bool devices_read(void);
/* By an index, or as much of a UUID as makes it unique, whether or not it is visible; or -1. */
int device_named(const char *name);
/* As 90 for sm_90. */
int device_attribute(CUdevice_attribute attribute);
unsigned device_architecture(int device);

/* errors.c */
bool error_is_sticky(CUresult error);

/* pool.c: gives back what pools hold above their thresholds. */
void pools_release_surplus(void);
