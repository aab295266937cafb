/* Storing a task as a detached job, and reading its result. */
#include "client/python/native/native.h"

/* output_index(array): the number of the buffer that goes to it, or None if it is empty. */
PyObject *task_output_index(PyObject *object, PyObject *array)
{
    Task *self = (Task *)object;
    const Py_buffer *view = task_hold(self, array, PyBUF_STRIDES);

    if (!view)
        return NULL;

    const gpuq_buffer *buffer = view->len ? gpuq_job_find_output(self->job, view->buf) : NULL;
    return buffer ? PyLong_FromUnsignedLong(gpuq_buffer_index(buffer)) : Py_NewRef(Py_None);
}

PyObject *task_outputs(PyObject *object, PyObject *unused)
{
    (void)unused;
    return PyList_AsTuple(((Task *)object)->outputs);
}

/* after_detached(id) */
PyObject *task_after_detached(PyObject *object, PyObject *number)
{
    size_t id;

    return to_size(number, &id) ? none_unless(gpuq_job_after_detached(((Task *)object)->job, id))
                                : NULL;
}

/* detach(key, note): returns the id. */
PyObject *task_detach(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    const char *key, *note;
    Excursion away;
    uint64_t id;

    if (self->verifiers) {
        raise_status(GPUQ_INVALID, "a detached job cannot be compared with expected values");
        return NULL;
    }
    if (!PyArg_ParseTuple(args, "zs", &key, &note) || !excursion_begin(&away, self->connection) ||
        !excursion_end(&away, gpuq_detach(self->job, key, note, &id)))
        return NULL;
    return PyLong_FromUnsignedLongLong(id);
}

static gpuq_status fetch(gpuq_client *client, uint64_t id, unsigned index, const Py_buffer *view)
{
    gpuq_result *result;
    gpuq_status status = gpuq_detached_wait(client, id, 0, &result)
                             ?: gpuq_result_read(result, index, view->buf, view->len);

    gpuq_result_free(result);
    return status;
}

/* fetch(id, buffer_index, destination), for a job that has ended ok. */
PyObject *connection_fetch(PyObject *object, PyObject *args)
{
    Excursion away;
    Py_buffer view;
    uint32_t index;
    size_t id;

    if (!PyArg_ParseTuple(args, "O&O&w*", to_size, &id, to_u32, &index, &view))
        return NULL;

    bool ok = excursion_begin(&away, (Connection *)object) &&
              excursion_end(&away, fetch(away.client, id, index, &view));
    PyBuffer_Release(&view);
    return ok ? Py_NewRef(Py_None) : NULL;
}
