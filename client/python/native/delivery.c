/* What becomes of tasks that have ended. One that is watched goes to the courier, a Python thread,
 * at once. The others only have references to drop, which is left to the next submission if one
 * comes soon, so that a stream of jobs wakes no thread and the GIL stays where it is. */
#include "client/python/native/native.h"

#include <time.h>

/* How long the courier leaves the unwatched tasks to others. */
#define TIDY_DELAY_MS 10

static void list_append(TaskList *list, Task *task)
{
    *(list->first ? &list->last->next : &list->first) = task;
    list->last = task;
}

static Task *list_take(Connection *connection, TaskList *list)
{
    pthread_mutex_lock(&connection->lock);
    Task *first = list->first;
    list->first = NULL;
    pthread_mutex_unlock(&connection->lock);
    return first;
}

static void wait_at_most(Connection *connection, pthread_cond_t *condition, long timeout_ms)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += timeout_ms * 1000000;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    pthread_cond_clockwait(condition, &connection->lock, CLOCK_MONOTONIC, &deadline);
}

void task_note_end(Task *task)
{
    Connection *connection = task->connection;

    pthread_mutex_lock(&connection->lock);
    connection->tally.outstanding--;
    connection->tally.changes++;
    if (task->owner) {
        list_append(task->watched ? &connection->watched : &connection->unwatched, task);
        if (task->watched || connection->courier_is_idle)
            pthread_cond_signal(&connection->courier_wanted);
        connection->courier_is_idle = false;
    }
    atomic_store(&task->ended, true);
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
}

Tally connection_count(Connection *connection, int change)
{
    pthread_mutex_lock(&connection->lock);
    connection->tally.outstanding += change;
    Tally tally = connection->tally;
    pthread_mutex_unlock(&connection->lock);
    return tally;
}

bool connection_await_change(Connection *connection, Tally seen)
{
    PyThreadState *thread = PyEval_SaveThread();

    pthread_mutex_lock(&connection->lock);
    if (connection->tally.changes == seen.changes)
        wait_at_most(connection, &connection->changed, WAIT_SLICE_MS);
    pthread_mutex_unlock(&connection->lock);
    PyEval_RestoreThread(thread);
    return PyErr_CheckSignals() == 0;
}

/* Drops what the submission held, and returns the next task of the list. */
static Task *release(Task *task)
{
    Task *next = task->next;

    /* For want of memory. Whoever asks for the record next gets the error, or the record. */
    if (!task_record(task))
        PyErr_Clear();
    Py_CLEAR(task->watcher);
    Py_CLEAR(task->owner);
    Py_DECREF(task);
    return next;
}

void connection_tidy(Connection *connection)
{
    for (Task *task = list_take(connection, &connection->unwatched); task;)
        task = release(task);
}

/* watch(watcher): has take_watchers() return it when the task has ended. False if the task ended
 * before anything watched it. */
PyObject *task_watch(PyObject *object, PyObject *watcher)
{
    Task *self = (Task *)object;
    Connection *connection = self->connection;

    if (!self->watched && !atomic_load(&self->ended)) {
        pthread_mutex_lock(&connection->lock);
        if (!atomic_load(&self->ended)) {
            self->watched = true;
            self->watcher = Py_NewRef(watcher);
            connection->tally.undelivered++;
        }
        pthread_mutex_unlock(&connection->lock);
    }
    return PyBool_FromLong(self->watched);
}

/* Waits until every task has ended and the courier has dealt with every watcher. */
PyObject *connection_flush(PyObject *object, PyObject *unused)
{
    Connection *self = (Connection *)object;

    (void)unused;
    for (Tally tally; tally = connection_count(self, 0), tally.outstanding || tally.undelivered;) {
        if (!connection_await_runs(self) || !connection_await_change(self, tally))
            return NULL;
    }
    connection_tidy(self);
    Py_RETURN_NONE;
}

/* Without the GIL. Returns false when the connection is closed and no task is left. */
static bool await_work(Connection *connection)
{
    pthread_mutex_lock(&connection->lock);
    connection->tally.undelivered -= connection->delivering;
    connection->tally.changes++;
    pthread_cond_broadcast(&connection->changed);
    while (!connection->watched.first && !connection->closed) {
        connection->courier_is_idle = !connection->unwatched.first;
        if (connection->courier_is_idle)
            pthread_cond_wait(&connection->courier_wanted, &connection->lock);
        if (!connection->watched.first && !connection->closed)
            wait_at_most(connection, &connection->courier_wanted, TIDY_DELAY_MS);
        if (connection->unwatched.first)
            break;
    }

    bool any = connection->watched.first || connection->unwatched.first;
    pthread_mutex_unlock(&connection->lock);
    return any;
}

/* The courier's wait. It returns the watchers of the tasks that have ended, which count as
 * delivered once it is called again, or None when there will be no more. */
PyObject *connection_take_watchers(PyObject *object, PyObject *unused)
{
    Connection *self = (Connection *)object;
    PyThreadState *thread = PyEval_SaveThread();
    bool any = await_work(self);

    (void)unused;
    PyEval_RestoreThread(thread);
    self->delivering = 0;
    if (!any)
        Py_RETURN_NONE;
    connection_tidy(self);

    PyObject *watchers = PyList_New(0);
    for (Task *task = list_take(self, &self->watched); task; task = release(task)) {
        if (watchers && PyList_Append(watchers, task->watcher) < 0)
            Py_CLEAR(watchers);
        self->delivering++;
    }
    return watchers ?: PyErr_NoMemory();
}
