/* Submitting tasks, waiting for them, and handing back those that have ended. */
#include "client/python/native/native.h"

#include <time.h>

/* Copying this much takes less time than passing the GIL to another thread and back. */
#define SMALL_TASK_BYTES (128 << 10)

/* On the library's thread, without the GIL. */
static void note_end(Task *task)
{
    Connection *connection = task->connection;

    pthread_mutex_lock(&connection->lock);
    connection->outstanding--;
    connection->ended_count++;
    if (task->tag) {
        *connection->finished_end = task;
        connection->finished_end = &task->next_finished;
        pthread_cond_signal(&connection->any_finished);
    }
    pthread_cond_broadcast(&connection->any_ended);
    pthread_mutex_unlock(&connection->lock);
}

static void on_job_end(gpuq_job *job, void *task)
{
    (void)job;
    note_end(task);
}

static void on_group_end(gpuq_group *group, void *task)
{
    (void)group;
    note_end(task);
}

/* Returns how many tasks have ended so far. */
static uint64_t count_outstanding(Connection *connection, int change, size_t *outstanding)
{
    pthread_mutex_lock(&connection->lock);
    uint64_t ended_count = connection->ended_count;
    *outstanding = connection->outstanding += change;
    pthread_mutex_unlock(&connection->lock);
    return ended_count;
}

/* Waits one slice, or until another task has ended. Returns false if a signal's handler raised. */
static bool await_any_end(Connection *connection, uint64_t ended_count)
{
    PyThreadState *thread = PyEval_SaveThread();
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += WAIT_SLICE_MS * 1000000L;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    pthread_mutex_lock(&connection->lock);
    if (connection->ended_count == ended_count)
        pthread_cond_clockwait(&connection->any_ended, &connection->lock, CLOCK_MONOTONIC,
                               &deadline);
    pthread_mutex_unlock(&connection->lock);
    PyEval_RestoreThread(thread);
    return PyErr_CheckSignals() == 0;
}

/* A group cannot be asked not to block, so it is held back while the tasks fill the bound. */
static gpuq_status offer(Task *task, size_t outstanding)
{
    if (task->job && task->held_bytes <= SMALL_TASK_BYTES)
        return gpuq_try_submit(task->job, on_job_end, task);
    if (task->group && outstanding > task->connection->max_in_flight)
        return GPUQ_WOULD_BLOCK;

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status = task->job ? gpuq_try_submit(task->job, on_job_end, task)
                                   : gpuq_group_submit(task->group, on_group_end, task);
    PyEval_RestoreThread(thread);
    return status;
}

/* Returns whether the task was accepted, and raises if not. */
static bool start(Task *task)
{
    Connection *connection = task->connection;
    size_t outstanding;

    while (connection_client(connection)) {
        uint64_t ended_count = count_outstanding(connection, +1, &outstanding);
        gpuq_status status = offer(task, outstanding);

        if (status == GPUQ_OK)
            return true;
        count_outstanding(connection, -1, &outstanding);
        if (status != GPUQ_WOULD_BLOCK)
            return raise_last(status);
        if (!await_any_end(connection, ended_count))
            break;
    }
    return false;
}

static gpuq_status wait_for(Task *task, int64_t timeout_ms)
{
    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status =
        task->job ? gpuq_wait(task->job, timeout_ms) : gpuq_group_wait(task->group, timeout_ms);

    PyEval_RestoreThread(thread);
    return status;
}

/* A group is described by its first job that ended as the group did. */
static const gpuq_job *spokesman(const Task *task, gpuq_status status)
{
    for (size_t i = 0; i < gpuq_group_size(task->group); i++)
        if (gpuq_job_status(gpuq_group_job(task->group, i)) == status)
            return gpuq_group_job(task->group, i);
    return task->job ?: gpuq_group_job(task->group, 0);
}

/* The record from which a Result is made, for a task that has ended. */
static PyObject *conclude(Task *task)
{
    gpuq_status status = task->job ? gpuq_job_status(task->job) : gpuq_group_status(task->group);
    const char *message = task->job ? gpuq_job_message(task->job) : gpuq_group_message(task->group);
    const gpuq_job *job = spokesman(task, status);
    uint64_t times_ns[GPUQ_STAGE_FINISH + 1];

    for (gpuq_stage stage = 0; stage <= GPUQ_STAGE_FINISH; stage++)
        times_ns[stage] = gpuq_job_time_ns(job, stage);
    task_let_go(task);
    return Py_BuildValue("iNNsKy#NN", (int)status, text_from(message), text_from(gpuq_job_log(job)),
                         gpuq_job_device(job), (unsigned long long)gpuq_job_id(job),
                         (const char *)times_ns, (Py_ssize_t)sizeof times_ns,
                         PyList_AsTuple(task->outputs), job_findings(job));
}

PyObject *task_cancel(PyObject *object, PyObject *unused)
{
    Task *self = (Task *)object;

    (void)unused;
    return none_unless(self->job ? gpuq_cancel(self->job) : gpuq_group_cancel(self->group));
}

/* Returns the status. It is for a task that has been cancelled, so the wait is short. */
PyObject *task_wait(PyObject *object, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(wait_for((Task *)object, -1));
}

/* If a signal's handler raises, the task is cancelled, and has ended before the exception leaves.
 */
PyObject *task_run(PyObject *object, PyObject *unused)
{
    Task *self = (Task *)object;

    (void)unused;
    if (!start(self))
        return NULL;
    while (wait_for(self, WAIT_SLICE_MS) == GPUQ_PENDING) {
        if (PyErr_CheckSignals() == 0)
            continue;
        if (self->job)
            gpuq_cancel(self->job);
        else
            gpuq_group_cancel(self->group);
        wait_for(self, -1);
        return NULL;
    }
    /* A slice can run out between the end of a group and the return of its callback. */
    if (self->group)
        wait_for(self, -1);
    return conclude(self);
}

/* take_finished() gets these two references. */
PyObject *task_submit(PyObject *object, PyObject *tag)
{
    Task *self = (Task *)Py_NewRef(object);

    self->tag = Py_NewRef(tag);
    if (start(self))
        Py_RETURN_NONE;
    Py_CLEAR(self->tag);
    Py_DECREF(object);
    return NULL;
}

/* Waits until the library has no task of this connection's. Returns whether it had any. */
PyObject *connection_flush(PyObject *object, PyObject *unused)
{
    Connection *self = (Connection *)object;
    size_t outstanding;

    (void)unused;
    for (bool waited = false;; waited = true) {
        uint64_t ended_count = count_outstanding(self, 0, &outstanding);

        if (outstanding == 0)
            return PyBool_FromLong(waited);
        if (!await_any_end(self, ended_count))
            return NULL;
    }
}

/* Waits for submitted tasks to end, and returns (tag, record) for each. The list is empty only when
 * the connection is closed and there will be no more. */
PyObject *connection_take_finished(PyObject *object, PyObject *unused)
{
    Connection *self = (Connection *)object;
    PyThreadState *thread = PyEval_SaveThread();

    (void)unused;
    pthread_mutex_lock(&self->lock);
    while (!self->finished && !self->closed)
        pthread_cond_wait(&self->any_finished, &self->lock);
    pthread_mutex_unlock(&self->lock);
    PyEval_RestoreThread(thread);

    /* More have ended during the wait for the GIL. */
    pthread_mutex_lock(&self->lock);
    Task *next = self->finished;
    self->finished = NULL;
    self->finished_end = &self->finished;
    pthread_mutex_unlock(&self->lock);

    PyObject *ended = PyList_New(0);
    for (Task *task; (task = next);) {
        PyObject *pair = ended ? Py_BuildValue("ON", task->tag, conclude(task)) : NULL;

        if (!pair || PyList_Append(ended, pair) < 0)
            Py_CLEAR(ended);
        Py_XDECREF(pair);
        next = task->next_finished;
        Py_CLEAR(task->tag);
        Py_DECREF(task);
    }
    return ended;
}
