/* gpuq._native: the calls of gpuq.h, for the package's own use. It holds memory for as long as the
 * library needs it and lets go of the GIL while it waits. No Python code runs on the library's
 * thread: jobs that have ended are put on lists, which Python's threads empty in batches. */
#pragma once

/* What is built with a later Python's headers must still run on 3.11. So no format uses '#', which
 * since 3.13 calls functions that refuse it before then; without PY_SSIZE_T_CLEAN, any use fails
 * the tests. And None is counted, which the headers have not done since 3.12. */
#include <Python.h>
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

#include "gpuq.h"

#include <pthread.h>
#include <stdatomic.h>

#define MOST_SPARE_JOBS 128

typedef struct Task Task;

typedef struct {
    Task *first, *last;
} TaskList;

typedef struct {
    size_t outstanding; /* tasks that the library has */
    size_t undelivered; /* watched tasks that the courier has not finished with */
    uint64_t changes;   /* grows whenever a task ends or is delivered */
} Tally;

typedef struct {
    PyObject ob_base;
    gpuq_client *client; /* NULL once it is closing; guarded by the GIL */
    size_t max_in_flight;
    size_t delivering; /* the courier's latest batch */
    /* Jobs that have been reset, and keep their memory for the next tasks. Guarded by the GIL. */
    gpuq_job *spare_jobs[MOST_SPARE_JOBS];
    size_t spare_job_count;
    Task *awaited; /* by run(); guarded by the GIL */

    pthread_mutex_t lock; /* for the rest; nobody waits for the GIL while holding it */
    pthread_cond_t changed, courier_wanted;
    Tally tally;
    TaskList watched, unwatched; /* submitted tasks that have ended */
    bool courier_is_idle, closed;
} Connection;

typedef struct {
    Py_buffer view;
    int device;          /* a CUDA ordinal, or GPUQ_ON_HOST */
    bool is_destination; /* of a marker */
} Held;

/* One run of a job or a group, and the memory that it uses. */
struct Task {
    PyObject ob_base;
    Connection *connection;
    gpuq_job *job;
    gpuq_group *group;   /* or this */
    gpuq_launch *launch; /* the latest */
    PyObject *buffers;   /* each marker's gpuq_buffer, as an integer */
    PyObject *outputs;   /* a list of the markers' destinations */
    PyObject *verifiers; /* a list of functions that may change its record; or NULL */
    bool expects;        /* some buffer has expected values */
    Held *held;
    size_t held_count, held_capacity, held_bytes;
    bool may_wait_for_cuda; /* submitting it can wait for this process's own kernels */

    PyObject *owner;     /* from submit() until it leaves its list; NULL if it is run() instead */
    PyObject *watcher;   /* likewise, from watch() */
    PyObject *record;    /* once that exists, the job or group is freed */
    gpuq_event *failure; /* with it, unless the task ended ok */
    unsigned users;      /* calls that need them still, and may be without the GIL */
    bool watched;        /* written with both the GIL and the connection's lock */
    bool is_awaited;     /* it has no callback, and whoever waits for it notes its end */
    atomic_bool ended;
    Task *next;
};

/* Set once, when the module is imported. */
typedef struct {
    PyTypeObject *connection_type, *memory_type, *task_type;
    PyObject *source, *destination, *special, *dtype, *type; /* names of attributes */
    PyObject *type_codes; /* from a class of scalar to its gpuq_type; given by the package */
} Native;

extern Native native;
extern PyType_Spec connection_spec, memory_spec, task_spec;

#define MODULE_CAPSULE "gpuq_module"
#define RESIDENT_CAPSULE "gpuq_resident"

/* Python handles signals only between calls, so a wait is made of slices this long. */
#define WAIT_SLICE_MS 50

/* ---- module.c ------------------------------------------------------------------------------- */

/* These raise the exception that belongs to `status`, and return NULL. */
PyObject *raise_status(gpuq_status status, const char *message);
PyObject *raise_last(gpuq_status status);
/* Takes the reference to `text`, which is NULL if making it has raised. */
PyObject *raise_invalid(PyObject *text);
/* None, or the exception. */
PyObject *none_unless(gpuq_status status);
/* Never fails on bytes that are not UTF-8, which a kernel can print. */
PyObject *text_from(const char *text);
/* Frees an instance of a heap type. */
void object_free(PyObject *object);
/* Converters for "O&", which refuse what does not fit. */
int to_u32(PyObject *number, void *value);
int to_size(PyObject *number, void *value);
int to_address(PyObject *number, void *value);

/* Borrowed from a bytes object. */
typedef struct {
    char *data;
    Py_ssize_t size_bytes;
} Bytes;

int to_bytes(PyObject *object, void *value);

/* ---- connection.c --------------------------------------------------------------------------- */

/* NULL, with an exception, if it is closed. */
gpuq_client *connection_client(Connection *connection);
/* As gpuq_job_new() and gpuq_job_free(), for a connection that is open and for any. */
gpuq_job *connection_take_job(Connection *connection);
void connection_give_job(Connection *connection, gpuq_job *job);

/* A call made without the GIL, during which another thread may close the connection. */
typedef struct {
    gpuq_client *client;
    gpuq_job *anchor; /* like any handle, it keeps the client alive */
    PyThreadState *thread;
} Excursion;

bool excursion_begin(Excursion *excursion, Connection *connection);
/* Returns false, with an exception, unless `status` is GPUQ_OK. */
bool excursion_end(Excursion *excursion, gpuq_status status);

/* ---- handles.c: methods of a connection, and functions of capsules -------------------------- */

PyObject *connection_alloc(PyObject *object, PyObject *args);
/* Takes the module, and returns its capsule. */
PyObject *module_wrap(gpuq_module *module);
PyObject *connection_load(PyObject *object, PyObject *args);
PyObject *connection_open_resident(PyObject *object, PyObject *args);
PyObject *connection_resident(PyObject *object, PyObject *args);
PyObject *module_inspect(PyObject *object, PyObject *capsule);
PyObject *resident_recover(PyObject *object, PyObject *capsule);
PyObject *resident_publish(PyObject *object, PyObject *capsule);
PyObject *resident_upload(PyObject *object, PyObject *args);

/* ---- dlpack.c: functions of the module ------------------------------------------------------ */

PyObject *dlpack_read(PyObject *object, PyObject *capsule);
PyObject *dlpack_make(PyObject *object, PyObject *args);
PyObject *resident_map(PyObject *object, PyObject *capsule);
PyObject *cuda_device(PyObject *object, PyObject *args);
PyObject *cuda_read(PyObject *object, PyObject *args);

/* ---- source.c ------------------------------------------------------------------------------- */

PyObject *connection_compile(PyObject *object, PyObject *args);
PyObject *source_headers(PyObject *object, PyObject *description);

/* ---- task.c --------------------------------------------------------------------------------- */

/* The memory of `object`, which the task holds from now on. */
const Py_buffer *task_hold(Task *task, PyObject *object, int flags);
/* Lets go of that memory and of the job or group, once the task has ended. */
void task_let_go(Task *task);
/* The buffer for a marker, which is added to the job when it is first seen. It is NULL if the
 * library refused it; false means an exception. */
bool task_buffer(Task *task, PyObject *marker, gpuq_buffer **buffer);

/* ---- run.c and delivery.c ------------------------------------------------------------------- */

/* What a Result is made from, for a task that has ended. It is a borrowed reference. */
PyObject *task_record(Task *task);
/* On the library's thread, without the GIL, unless the task `is_awaited`. */
void task_note_end(Task *task);
/* Adds `change` to the outstanding tasks. */
Tally connection_count(Connection *connection, int change);
/* Waits one slice, or until the tally has changed. Returns false if a signal's handler raised. */
bool connection_await_change(Connection *connection, Tally seen);
/* Waits for the jobs of run(). Returns false if a signal's handler raised. */
bool connection_await_runs(Connection *connection);
/* Releases the unwatched tasks that have ended. */
void connection_tidy(Connection *connection);

/* ---- Methods of a task: steps.c, run.c, delivery.c, builtins.c and tuning.c ----------------- */

PyObject *task_launch(PyObject *object, PyObject *args);
PyObject *task_address(PyObject *object, PyObject *args);
PyObject *task_structure(PyObject *object, PyObject *args);
PyObject *task_tensor_map(PyObject *object, PyObject *args);
PyObject *task_copy(PyObject *object, PyObject *args);
PyObject *task_symbol(PyObject *object, PyObject *args);

PyObject *task_after(PyObject *object, PyObject *args);
PyObject *task_run(PyObject *object, PyObject *unused);
PyObject *task_submit(PyObject *object, PyObject *owner);
PyObject *task_poll(PyObject *object, PyObject *unused);
PyObject *task_wait(PyObject *object, PyObject *timeout);
PyObject *task_cancel(PyObject *object, PyObject *unused);
PyObject *task_watch(PyObject *object, PyObject *watcher);
PyObject *connection_take_watchers(PyObject *object, PyObject *unused);
PyObject *connection_flush(PyObject *object, PyObject *unused);

PyObject *task_reduce(PyObject *object, PyObject *args);
PyObject *task_matmul(PyObject *object, PyObject *args);
PyObject *task_eigh(PyObject *object, PyObject *args);
PyObject *task_compare(PyObject *object, PyObject *args);

PyObject *task_tune(PyObject *object, PyObject *args);
PyObject *task_expect(PyObject *object, PyObject *args);
PyObject *task_verify(PyObject *object, PyObject *function);
PyObject *task_mirror(PyObject *object, PyObject *args);
/* What checking and timing found: None, or (warnings, samples_ns, median_ns, spread_ns, errors,
 * profile). */
PyObject *task_findings(const Task *task, const gpuq_job *job);
/* Passes a record, whose reference it takes, through the task's verifiers. */
PyObject *task_verified(const Task *task, PyObject *record);

/* ---- types.c -------------------------------------------------------------------------------- */

PyObject *use_type_codes(PyObject *object, PyObject *codes);
PyObject *task_type(PyObject *object, PyObject *args);
PyObject *task_pointee(PyObject *object, PyObject *args);
PyObject *task_scalar(PyObject *object, PyObject *args);
/* These return false with an exception. The first gives a buffer the type of an array, and the
 * second sets an argument of the latest launch from a NumPy scalar or from bytes. */
bool buffer_take_type(gpuq_buffer *buffer, PyObject *array);
bool task_set_scalar(Task *task, unsigned index, PyObject *value);

/* ---- detached.c ----------------------------------------------------------------------------- */

PyObject *task_output_index(PyObject *object, PyObject *array);
PyObject *task_outputs(PyObject *object, PyObject *unused);
PyObject *task_after_detached(PyObject *object, PyObject *number);
PyObject *task_detach(PyObject *object, PyObject *args);
PyObject *connection_fetch(PyObject *object, PyObject *args);
