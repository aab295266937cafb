/* A connection's life. */
#include "client/python/native/native.h"

gpuq_client *connection_client(Connection *connection)
{
    if (!connection->client)
        raise_status(GPUQ_DISCONNECTED, "the client is closed");
    return connection->client;
}

gpuq_job *connection_take_job(Connection *connection)
{
    if (connection->spare_job_count > 0)
        return connection->spare_jobs[--connection->spare_job_count];
    return gpuq_job_new(connection->client);
}

void connection_give_job(Connection *connection, gpuq_job *job)
{
    if (job && connection->client && connection->spare_job_count < MOST_SPARE_JOBS &&
        gpuq_job_reset(job) == GPUQ_OK)
        connection->spare_jobs[connection->spare_job_count++] = job;
    else
        gpuq_job_free(job);
}

static void free_spare_jobs(Connection *connection)
{
    while (connection->spare_job_count > 0)
        gpuq_job_free(connection->spare_jobs[--connection->spare_job_count]);
}

bool excursion_begin(Excursion *excursion, Connection *connection)
{
    if (!(excursion->client = connection_client(connection)))
        return false;
    if (!(excursion->anchor = gpuq_job_new(excursion->client))) {
        raise_last(gpuq_last_status());
        return false;
    }
    excursion->thread = PyEval_SaveThread();
    return true;
}

bool excursion_end(Excursion *excursion, gpuq_status status)
{
    PyEval_RestoreThread(excursion->thread);
    if (status != GPUQ_OK)
        raise_last(status);
    gpuq_job_free(excursion->anchor);
    return status == GPUQ_OK;
}

/* Connection(socket, gpuqd, private, max_in_flight, devices) */
static PyObject *connection_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    const char *socket_path, *gpuqd_path, *devices;
    size_t max_in_flight;
    int is_private;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "yypO&z", &socket_path, &gpuqd_path, &is_private, to_size,
                          &max_in_flight, &devices))
        return NULL;

    Connection *self = (Connection *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    pthread_cond_init(&self->courier_wanted, NULL);
    self->max_in_flight = max_in_flight;

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_options *options = gpuq_options_new();
    gpuq_status status = gpuq_options_socket(options, socket_path[0] ? socket_path : NULL);
    status = status ?: gpuq_options_autostart(options, gpuqd_path[0] ? gpuqd_path : NULL);
    status = status ?: gpuq_options_devices(options, devices);
    status = status ?: gpuq_options_private(options, is_private);
    status = status ?: gpuq_options_max_in_flight(options, max_in_flight);
    status = status ?: gpuq_connect_with(options, &self->client);
    gpuq_options_free(options);
    PyEval_RestoreThread(thread);

    if (status == GPUQ_OK)
        return (PyObject *)self;
    raise_last(status);
    Py_DECREF(self);
    return NULL;
}

/* A task holds its connection, so none is outstanding. */
static void connection_dealloc(PyObject *object)
{
    free_spare_jobs((Connection *)object);
    gpuq_close(((Connection *)object)->client);
    object_free(object);
}

/* Cancels what is outstanding. take_watchers() goes on until it has delivered every task. */
static PyObject *connection_abort(PyObject *object, PyObject *unused)
{
    Connection *self = (Connection *)object;
    gpuq_client *client = self->client;

    (void)unused;
    if (!client)
        Py_RETURN_NONE;
    self->client = NULL;
    free_spare_jobs(self);

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_abort(client);
    pthread_mutex_lock(&self->lock);
    self->closed = true;
    pthread_cond_signal(&self->courier_wanted);
    pthread_mutex_unlock(&self->lock);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* ([(uuid, sm), ...], simulated) */
static PyObject *connection_describe(PyObject *object, PyObject *unused)
{
    gpuq_client *client = connection_client((Connection *)object);
    PyObject *devices = client ? PyList_New((Py_ssize_t)gpuq_device_count(client)) : NULL;

    (void)unused;
    for (size_t i = 0; devices && i < gpuq_device_count(client); i++) {
        PyObject *device =
            Py_BuildValue("sIN", gpuq_device_uuid(client, i), gpuq_device_sm(client, i),
                          PyBool_FromLong(gpuq_device_is_allowed(client, i)));

        if (!device || PyList_SetItem(devices, (Py_ssize_t)i, device) < 0)
            Py_CLEAR(devices);
    }
    return devices ? Py_BuildValue("NN", devices, PyBool_FromLong(gpuq_is_simulated(client)))
                   : NULL;
}

/* Whether the daemon has gone from a connection that was not closed here. */
static PyObject *connection_is_lost(PyObject *object, PyObject *unused)
{
    const gpuq_client *client = ((Connection *)object)->client;

    (void)unused;
    return PyBool_FromLong(client && !gpuq_is_connected(client));
}

static PyObject *connection_warning(PyObject *object, PyObject *unused)
{
    (void)unused;
    return Py_BuildValue("z", gpuq_client_warning(((Connection *)object)->client));
}

static PyObject *connection_request(PyObject *object, PyObject *args)
{
    const char *message;
    char *reply = NULL;
    Excursion away;

    if (!PyArg_ParseTuple(args, "s", &message) || !excursion_begin(&away, (Connection *)object) ||
        !excursion_end(&away, gpuq_request(away.client, message, &reply)))
        return NULL;

    PyObject *text = text_from(reply);
    gpuq_string_free(reply);
    return text;
}

static PyMethodDef methods[] = {
    {"abort", connection_abort, METH_NOARGS, NULL},
    {"alloc", connection_alloc, METH_VARARGS, NULL},
    {"compile", connection_compile, METH_VARARGS, NULL},
    {"describe", connection_describe, METH_NOARGS, NULL},
    {"fetch", connection_fetch, METH_VARARGS, NULL},
    {"flush", connection_flush, METH_NOARGS, NULL},
    {"is_lost", connection_is_lost, METH_NOARGS, NULL},
    {"warning", connection_warning, METH_NOARGS, NULL},
    {"load", connection_load, METH_VARARGS, NULL},
    {"request", connection_request, METH_VARARGS, NULL},
    {"open_resident", connection_open_resident, METH_VARARGS, NULL},
    {"resident", connection_resident, METH_VARARGS, NULL},
    {"take_watchers", connection_take_watchers, METH_NOARGS, NULL},
    {0},
};

PyType_Spec connection_spec = {
    .name = "gpuq._native.Connection",
    .basicsize = sizeof(Connection),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, connection_new},
                             {Py_tp_dealloc, connection_dealloc},
                             {Py_tp_methods, methods},
                             {0}},
};
