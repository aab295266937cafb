/* gpuq._native: the calls of gpuq.h, for the package's own use. It holds memory for as long as the
 * library needs it and lets go of the GIL while it waits. No Python code runs on the library's
 * thread: jobs that have ended are put on a list, which a Python thread empties in batches. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "gpuq.h"

#include <pthread.h>

typedef struct Task Task;

typedef struct {
    PyObject ob_base;
    gpuq_client *client; /* NULL once it is closing; guarded by the GIL */
    size_t max_in_flight;

    pthread_mutex_t lock; /* for the rest; nobody waits for the GIL while holding it */
    pthread_cond_t any_ended, any_finished;
    size_t outstanding;
    uint64_t ended_count;
    Task *finished, **finished_end;
    bool closed;
} Connection;

/* One run of a job or a group, and the memory that it uses. */
struct Task {
    PyObject ob_base;
    Connection *connection;
    gpuq_job *job;
    gpuq_group *group;   /* or this */
    gpuq_launch *launch; /* the latest */
    PyObject *buffers;   /* each marker's gpuq_buffer, as an integer */
    PyObject *outputs;   /* a list of the markers' destinations */
    PyObject *tag;       /* for take_finished(); NULL if a thread waits for the task instead */
    Py_buffer *views;
    size_t view_count, view_capacity, held_bytes;
    Task *next_finished;
};

/* Set once, when the module is imported. */
typedef struct {
    PyTypeObject *connection_type, *memory_type, *task_type;
    PyObject *source, *destination, *special; /* names of attributes */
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
/* None, or the exception. */
PyObject *none_unless(gpuq_status status);
/* Never fails on bytes that are not UTF-8, which a kernel can print. */
PyObject *text_from(const char *text);
/* Frees an instance of a heap type. */
void object_free(PyObject *object);
/* Converters for "O&", which refuse what does not fit. */
int to_u32(PyObject *number, void *value);
int to_size(PyObject *number, void *value);

/* ---- connection.c --------------------------------------------------------------------------- */

/* NULL, with an exception, if it is closed. */
gpuq_client *connection_client(Connection *connection);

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
PyObject *connection_load(PyObject *object, PyObject *args);
PyObject *connection_compile(PyObject *object, PyObject *args);
PyObject *connection_resident(PyObject *object, PyObject *args);
PyObject *module_inspect(PyObject *object, PyObject *capsule);
PyObject *resident_upload(PyObject *object, PyObject *args);

/* ---- task.c --------------------------------------------------------------------------------- */

/* The memory of `object`, which the task holds from now on. */
const Py_buffer *task_hold(Task *task, PyObject *object, int flags);
/* Lets go of all that memory, once the task has ended. */
void task_let_go(Task *task);
/* The buffer for a marker, which is added to the job when it is first seen. It is NULL if the
 * library refused it; false means an exception. */
bool task_buffer(Task *task, PyObject *marker, gpuq_buffer **buffer);

/* ---- Methods of a task: steps.c, run.c, builtins.c and tuning.c ----------------------------- */

PyObject *task_launch(PyObject *object, PyObject *args);
PyObject *task_address(PyObject *object, PyObject *args);
PyObject *task_structure(PyObject *object, PyObject *args);
PyObject *task_tensor_map(PyObject *object, PyObject *args);
PyObject *task_copy(PyObject *object, PyObject *args);
PyObject *task_symbol(PyObject *object, PyObject *args);

PyObject *task_run(PyObject *object, PyObject *unused);
PyObject *task_submit(PyObject *object, PyObject *tag);
PyObject *task_wait(PyObject *object, PyObject *unused);
PyObject *task_cancel(PyObject *object, PyObject *unused);
PyObject *connection_take_finished(PyObject *object, PyObject *unused);
PyObject *connection_flush(PyObject *object, PyObject *unused);

PyObject *task_reduce(PyObject *object, PyObject *args);
PyObject *task_matmul(PyObject *object, PyObject *args);
PyObject *task_eigh(PyObject *object, PyObject *args);
PyObject *task_compare(PyObject *object, PyObject *args);

PyObject *task_tune(PyObject *object, PyObject *args);
PyObject *task_expect(PyObject *object, PyObject *args);
/* What checking and timing found: None, or (warnings, samples_ns, median_ns, spread_ns). */
PyObject *job_findings(const gpuq_job *job);
