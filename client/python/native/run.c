/* Submitting a task, waiting for it, and the record of how it ended. */
#include "client/python/native/native.h"

#include <math.h>
#include <time.h>

/* Copying this much takes less time than passing the GIL to another thread and back. */
#define SMALL_TASK_BYTES (128 << 10)

static void on_job_end(gpuq_job *job, void *task)
{
    (void)job;
    task_note_end(task);
}

static void on_group_end(gpuq_group *group, void *task)
{
    (void)group;
    task_note_end(task);
}

/* A group cannot be asked not to block, so it is held back while the tasks fill the bound. */
static gpuq_status offer(Task *task, size_t outstanding)
{
    gpuq_callback on_end = task->is_awaited ? NULL : on_job_end;

    if (task->job && task->held_bytes <= SMALL_TASK_BYTES && !task->may_wait_for_cuda)
        return gpuq_try_submit(task->job, on_end, task);
    if (task->group && outstanding > task->connection->max_in_flight)
        return GPUQ_WOULD_BLOCK;

    task->users++;
    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status = task->job ? gpuq_try_submit(task->job, on_end, task)
                                   : gpuq_group_submit(task->group, on_group_end, task);
    PyEval_RestoreThread(thread);
    task->users--;
    return status;
}

/* Returns whether the task was accepted, and raises if not. */
static bool start(Task *task)
{
    Connection *connection = task->connection;

    while (connection_client(connection)) {
        Tally tally = connection_count(connection, +1);
        gpuq_status status = offer(task, tally.outstanding);

        if (status == GPUQ_OK)
            return true;
        connection_count(connection, -1);
        if (status != GPUQ_WOULD_BLOCK)
            return raise_last(status);
        if (!connection_await_change(connection, tally))
            break;
    }
    return false;
}

/* ---- The record ----------------------------------------------------------------------------- */

/* A group is described by its first job that ended as the group did. */
static const gpuq_job *spokesman(const Task *task, gpuq_status status)
{
    for (size_t i = 0; i < gpuq_group_size(task->group); i++)
        if (gpuq_job_status(gpuq_group_job(task->group, i)) == status)
            return gpuq_group_job(task->group, i);
    return task->job ?: gpuq_group_job(task->group, 0);
}

/* None, or the members of a gpuq_location, in order. */
static PyObject *location_of(const gpuq_job *job)
{
    const gpuq_location *at = gpuq_job_location(job);

    if (!at)
        Py_RETURN_NONE;
    return Py_BuildValue("NNIi(III)(III)K", text_from(at->kernel), text_from(at->file), at->line,
                         (int)at->has_thread, at->block[0], at->block[1], at->block[2],
                         at->thread[0], at->thread[1], at->thread[2],
                         (unsigned long long)at->offset);
}

static PyObject *record_new(const Task *task)
{
    gpuq_status status = task->job ? gpuq_job_status(task->job) : gpuq_group_status(task->group);
    const char *message = task->job ? gpuq_job_message(task->job) : gpuq_group_message(task->group);
    const gpuq_job *job = spokesman(task, status);
    uint64_t times_ns[GPUQ_STAGE_FINISH + 1];

    for (gpuq_stage stage = 0; stage <= GPUQ_STAGE_FINISH; stage++)
        times_ns[stage] = gpuq_job_time_ns(job, stage);
    return Py_BuildValue("iNNsKNNNN", (int)status, text_from(message), text_from(gpuq_job_log(job)),
                         gpuq_job_device(job), (unsigned long long)gpuq_job_id(job),
                         PyBytes_FromStringAndSize((const char *)times_ns, sizeof times_ns),
                         PyList_AsTuple(task->outputs), task_findings(task, job), location_of(job));
}

static gpuq_event *event_of(const Task *task)
{
    return task->job ? gpuq_job_event(task->job) : gpuq_group_event(task->group);
}

static bool has_succeeded(const Task *task)
{
    return task->record && PyLong_AsLong(PyTuple_GetItem(task->record, 0)) == GPUQ_OK;
}

PyObject *task_record(Task *task)
{
    if (!task->record) {
        /* A collection, and so another thread, can run in there. */
        task->users++;
        PyObject *record = task_verified(task, record_new(task));
        task->users--;

        if (task->record)
            Py_XDECREF(record);
        else if (!(task->record = record))
            return NULL;
        else if (!has_succeeded(task))
            task->failure = event_of(task);
    }
    if (task->users == 0)
        task_let_go(task);
    return task->record;
}

/* poll(): the record, or None if the task has not ended. */
PyObject *task_poll(PyObject *object, PyObject *unused)
{
    Task *self = (Task *)object;

    (void)unused;
    return Py_XNewRef(atomic_load(&self->ended) ? task_record(self) : Py_None);
}

/* ---- Waiting -------------------------------------------------------------------------------- */

static double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void note_awaited_end(Task *task)
{
    Task **link = &task->connection->awaited;

    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    task->is_awaited = false;
    task_note_end(task);
}

/* Returns whether the task has ended. */
static bool await_end(Task *task, int64_t timeout_ms)
{
    if (atomic_load(&task->ended))
        return true;
    task->users++;

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status =
        task->job ? gpuq_wait(task->job, timeout_ms) : gpuq_group_wait(task->group, timeout_ms);
    PyEval_RestoreThread(thread);
    task->users--;
    if (task->is_awaited && status != GPUQ_PENDING)
        note_awaited_end(task);
    return atomic_load(&task->ended);
}

/* Returns false if a signal's handler raised. */
static bool await_interruptibly(Task *task, double timeout_ms)
{
    double deadline_ms = now_ms() + timeout_ms;

    while (timeout_ms > 0 &&
           !await_end(task, timeout_ms < WAIT_SLICE_MS ? (int)timeout_ms + 1 : WAIT_SLICE_MS)) {
        if (PyErr_CheckSignals() < 0)
            return false;
        timeout_ms = deadline_ms - now_ms();
    }
    return true;
}

/* The thread in run() may be in a signal's handler, and so unable to note its task's end. */
bool connection_await_runs(Connection *connection)
{
    bool ok = true;

    while (ok && connection->awaited) {
        PyObject *task = Py_NewRef((PyObject *)connection->awaited);

        ok = await_interruptibly((Task *)task, INFINITY);
        Py_DECREF(task);
    }
    return ok;
}

/* wait(seconds or None): as poll(). */
PyObject *task_wait(PyObject *object, PyObject *timeout)
{
    double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);

    if (PyErr_Occurred() || !await_interruptibly((Task *)object, seconds * 1e3))
        return NULL;
    return task_poll(object, NULL);
}

static gpuq_status cancel(Task *task)
{
    if (atomic_load(&task->ended))
        return GPUQ_OK;
    return task->job ? gpuq_cancel(task->job) : gpuq_group_cancel(task->group);
}

PyObject *task_cancel(PyObject *object, PyObject *unused)
{
    (void)unused;
    return none_unless(cancel((Task *)object));
}

/* ---- Running -------------------------------------------------------------------------------- */

/* after(task): holds this one until that has ended ok. */
PyObject *task_after(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object, *other;

    if (!PyArg_ParseTuple(args, "O!", native.task_type, &other))
        return NULL;
    if (has_succeeded(other))
        Py_RETURN_NONE;
    /* The library does not hear what such a function decides. */
    if (other->verifiers)
        return raise_status(GPUQ_INVALID, "a job can run after one with a compare function only "
                                          "once that one has ended ok; wait for its result");

    gpuq_event *event = other->record ? other->failure : event_of(other);
    gpuq_status status =
        self->job ? gpuq_job_after(self->job, event) : gpuq_group_after(self->group, event);
    if (event != other->failure)
        gpuq_event_free(event);
    return none_unless(status);
}

/* Returns the record. If a signal's handler raises, the task is cancelled, and has ended before the
 * exception leaves. */
PyObject *task_run(PyObject *object, PyObject *unused)
{
    Task *self = (Task *)object;

    (void)unused;
    self->is_awaited = self->job != NULL;
    if (!start(self))
        return NULL;
    if (self->is_awaited) {
        self->next = self->connection->awaited;
        self->connection->awaited = self;
    }
    if (await_interruptibly(self, INFINITY))
        return task_poll(object, NULL);
    cancel(self);
    while (!await_end(self, WAIT_SLICE_MS))
        continue;
    return NULL;
}

/* submit(owner): the task and its owner are kept alive until it has ended. */
PyObject *task_submit(PyObject *object, PyObject *owner)
{
    Task *self = (Task *)Py_NewRef(object);

    self->owner = Py_NewRef(owner);
    if (start(self)) {
        connection_tidy(self->connection);
        Py_RETURN_NONE;
    }
    Py_CLEAR(self->owner);
    Py_DECREF(object);
    return NULL;
}
