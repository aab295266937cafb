/* A task's life, its buffers and its options. The library remembers a mistake in building a job and
 * reports it when the job is submitted, so only Python's own errors are raised here. */
#include "client/python/native/native.h"

#include <structmember.h>

/* Task(connection, is_group, device) */
static PyObject *task_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    Connection *connection;
    const char *device;
    int is_group;

    (void)keywords;
    if (!PyArg_ParseTuple(args, "O!pz", native.connection_type, &connection, &is_group, &device))
        return NULL;

    Task *self = (Task *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->connection = (Connection *)Py_NewRef((PyObject *)connection);
    if ((self->buffers = PyDict_New()) && (self->outputs = PyList_New(0)) &&
        connection_client(connection)) {
        if (is_group && (self->group = gpuq_group_new(connection->client)))
            gpuq_group_pin(self->group, device);
        else if (!is_group && (self->job = connection_take_job(connection)))
            gpuq_job_pin(self->job, device);
        else
            raise_last(gpuq_last_status());
    }
    if (!self->job && !self->group)
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Whoever submits a task holds a reference to it until it has ended. */
static void task_dealloc(PyObject *object)
{
    Task *self = (Task *)object;

    task_let_go(self);
    gpuq_event_free(self->failure);
    PyMem_Free(self->held);
    Py_XDECREF(self->buffers);
    Py_XDECREF(self->outputs);
    Py_XDECREF(self->verifiers);
    Py_XDECREF(self->record);
    Py_DECREF(self->connection);
    object_free(object);
}

void task_let_go(Task *task)
{
    connection_give_job(task->connection, task->job);
    gpuq_group_free(task->group);
    task->job = NULL;
    task->group = NULL;
    while (task->held_count > 0)
        PyBuffer_Release(&task->held[--task->held_count].view);
    if (task->buffers)
        PyDict_Clear(task->buffers);
}

/* A view of a CudaArray has its device address, and holds what keeps that valid. */
static bool borrow_cuda(Task *task, PyObject *array, Held *held)
{
    PyObject *loan = PyObject_CallMethod(array, "lend", NULL), *owner;
    Py_ssize_t size_bytes;
    void *address;
    bool ok =
        loan &&
        PyArg_ParseTuple(loan, "OO&ni", &owner, to_address, &address, &size_bytes, &held->device) &&
        PyBuffer_FillInfo(&held->view, owner, address, size_bytes, false, PyBUF_SIMPLE) == 0;

    Py_XDECREF(loan);
    task->may_wait_for_cuda = true;
    return ok;
}

/* The result is valid until the next call. */
static Held *hold(Task *task, PyObject *object, int flags, bool may_be_cuda)
{
    if (task->held_count == task->held_capacity) {
        size_t capacity = 2 * task->held_capacity + 4;
        Held *held = PyMem_Realloc(task->held, capacity * sizeof *held);

        if (!held) {
            PyErr_NoMemory();
            return NULL;
        }
        task->held = held;
        task->held_capacity = capacity;
    }

    Held *held = &task->held[task->held_count];
    *held = (Held){.device = GPUQ_ON_HOST};
    if (may_be_cuda && !PyObject_CheckBuffer(object)
            ? !borrow_cuda(task, object, held)
            : PyObject_GetBuffer(object, &held->view, flags) < 0)
        return NULL;
    task->held_count++;
    task->held_bytes += held->view.len;
    return held;
}

const Py_buffer *task_hold(Task *task, PyObject *object, int flags)
{
    const Held *held = hold(task, object, flags, false);

    return held ? &held->view : NULL;
}

/* ---- Buffers -------------------------------------------------------------------------------- */

static bool remember(Task *task, PyObject *marker, gpuq_buffer *buffer)
{
    PyObject *address = PyLong_FromVoidPtr(buffer);
    bool ok = address && PyDict_SetItem(task->buffers, marker, address) == 0;

    Py_XDECREF(address);
    return ok;
}

static bool overlap(const Py_buffer *a, const Py_buffer *b)
{
    uintptr_t a_start = (uintptr_t)a->buf, b_start = (uintptr_t)b->buf;

    return a->len > 0 && b->len > 0 && a_start < b_start + b->len && b_start < a_start + a->len;
}

/* If two buffers went to the same memory, one would be lost. */
static const Held *hold_destination(Task *task, PyObject *array)
{
    Held *held = hold(task, array, PyBUF_WRITABLE, true);
    if (!held)
        return NULL;

    for (const Held *other = task->held; other < held; other++) {
        if (other->is_destination && other->device == held->device &&
            overlap(&other->view, &held->view)) {
            raise_status(GPUQ_INVALID,
                         "two outputs share memory, so one would overwrite the other; "
                         "give both arguments the same marker, as in y = gpuq.Out(a)");
            return NULL;
        }
    }
    held->is_destination = true;

    PyObject *output =
        held->device == GPUQ_ON_HOST ? Py_NewRef(array) : PyObject_GetAttrString(array, "tensor");
    bool listed = output && PyList_Append(task->outputs, output) == 0;
    Py_XDECREF(output);
    return listed ? held : NULL;
}

static bool add_arrays(Task *task, PyObject *marker, PyObject *source, PyObject *destination)
{
    Held from = {.device = GPUQ_ON_HOST}, to = from;
    const Held *held;
    gpuq_buffer *buffer;

    if (source != Py_None && source != destination) {
        if (!(held = hold(task, source, PyBUF_SIMPLE, true)))
            return false;
        from = *held;
    }
    if (destination != Py_None) {
        if (!(held = hold_destination(task, destination)))
            return false;
        to = *held;
        from = source == destination ? to : from;
    }

    if (destination == Py_None) {
        buffer = gpuq_buffer_in(task->job, from.view.buf, from.view.len);
    } else if (source == Py_None) {
        buffer = gpuq_buffer_out(task->job, to.view.buf, to.view.len);
    } else if (from.view.len == to.view.len) {
        buffer = gpuq_buffer_inout(task->job, from.view.buf, to.view.buf, to.view.len);
    } else {
        raise_status(GPUQ_INVALID, "InOut's two arrays are no longer of one size");
        return false;
    }
    if (from.device != GPUQ_ON_HOST || to.device != GPUQ_ON_HOST)
        gpuq_buffer_cuda(buffer, from.device, to.device);
    return buffer_take_type(buffer, source != Py_None ? source : destination) &&
           remember(task, marker, buffer);
}

/* Plain arrays are added here. A marker that is more than that says so, and has its say. */
static bool add_marker(Task *task, PyObject *marker)
{
    PyObject *source = PyObject_GetAttr(marker, native.source);
    PyObject *destination = source ? PyObject_GetAttr(marker, native.destination) : NULL;
    PyObject *special = destination ? PyObject_GetAttr(marker, native.special) : NULL;
    bool ok = special && ((source == Py_None && destination == Py_None) ||
                          add_arrays(task, marker, source, destination));

    if (ok && special == Py_True) {
        PyObject *done = PyObject_CallMethod(marker, "_attach", "O", task);

        ok = done != NULL;
        Py_XDECREF(done);
    }
    Py_XDECREF(special);
    Py_XDECREF(destination);
    Py_XDECREF(source);
    return ok;
}

bool task_buffer(Task *task, PyObject *marker, gpuq_buffer **buffer)
{
    PyObject *address = PyDict_GetItemWithError(task->buffers, marker);

    if (!address && !PyErr_Occurred() && add_marker(task, marker) &&
        !(address = PyDict_GetItem(task->buffers, marker)))
        PyErr_Format(PyExc_TypeError, "%R stands for no buffer", marker);
    *buffer = address ? PyLong_AsVoidPtr(address) : NULL;
    return address != NULL;
}

/* scratch(marker, size_bytes) */
static PyObject *task_scratch(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    PyObject *marker;
    size_t size_bytes;

    if (!PyArg_ParseTuple(args, "OO&", &marker, to_size, &size_bytes) ||
        !remember(self, marker, gpuq_buffer_scratch(self->job, size_bytes)))
        return NULL;
    Py_RETURN_NONE;
}

/* resident(marker, resident, writes) */
static PyObject *task_resident(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    PyObject *marker, *capsule;
    gpuq_resident *resident;
    int writes;

    if (!PyArg_ParseTuple(args, "OOp", &marker, &capsule, &writes) ||
        !(resident = PyCapsule_GetPointer(capsule, RESIDENT_CAPSULE)) ||
        !remember(self, marker,
                  gpuq_buffer_resident(self->job, resident, writes ? GPUQ_WRITE : GPUQ_READ)))
        return NULL;
    Py_RETURN_NONE;
}

/* download(marker, offset_bytes, destination) */
static PyObject *task_download(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    PyObject *marker, *destination;
    const Py_buffer *view;
    gpuq_buffer *buffer;
    size_t offset;

    if (!PyArg_ParseTuple(args, "OO&O", &marker, to_size, &offset, &destination) ||
        !task_buffer(self, marker, &buffer) ||
        !(view = task_hold(self, destination, PyBUF_WRITABLE)))
        return NULL;
    gpuq_buffer_download(buffer, offset, view->buf, view->len);
    Py_RETURN_NONE;
}

/* ---- Options -------------------------------------------------------------------------------- */

/* options(timeout_ms, queue_limit_ms, priority, stack_bytes, heap_bytes), where 0 is the default.
 * A group's jobs must have been added. */
static PyObject *task_options(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    size_t timeout_ms, queue_limit_ms, stack_bytes, heap_bytes;
    int priority;

    if (!PyArg_ParseTuple(args, "O&O&iO&O&", to_size, &timeout_ms, to_size, &queue_limit_ms,
                          &priority, to_size, &stack_bytes, to_size, &heap_bytes))
        return NULL;
    for (size_t i = 0; i < (self->job ? 1 : gpuq_group_size(self->group)); i++) {
        gpuq_job *job = self->job ?: gpuq_group_job(self->group, i);

        if (timeout_ms > 0)
            gpuq_job_timeout(job, timeout_ms);
        gpuq_job_queue_limit(job, queue_limit_ms);
        gpuq_job_priority(job, priority);
        gpuq_job_stack(job, stack_bytes);
        gpuq_job_heap(job, heap_bytes);
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"address", task_address, METH_VARARGS, NULL},
    {"after", task_after, METH_VARARGS, NULL},
    {"after_detached", task_after_detached, METH_O, NULL},
    {"cancel", task_cancel, METH_NOARGS, NULL},
    {"compare", task_compare, METH_VARARGS, NULL},
    {"copy", task_copy, METH_VARARGS, NULL},
    {"detach", task_detach, METH_VARARGS, NULL},
    {"download", task_download, METH_VARARGS, NULL},
    {"eigh", task_eigh, METH_VARARGS, NULL},
    {"expect", task_expect, METH_VARARGS, NULL},
    {"launch", task_launch, METH_VARARGS, NULL},
    {"matmul", task_matmul, METH_VARARGS, NULL},
    {"mirror", task_mirror, METH_VARARGS, NULL},
    {"options", task_options, METH_VARARGS, NULL},
    {"output_index", task_output_index, METH_O, NULL},
    {"outputs", task_outputs, METH_NOARGS, NULL},
    {"pointee", task_pointee, METH_VARARGS, NULL},
    {"poll", task_poll, METH_NOARGS, NULL},
    {"reduce", task_reduce, METH_VARARGS, NULL},
    {"resident", task_resident, METH_VARARGS, NULL},
    {"run", task_run, METH_NOARGS, NULL},
    {"scalar", task_scalar, METH_VARARGS, NULL},
    {"scratch", task_scratch, METH_VARARGS, NULL},
    {"structure", task_structure, METH_VARARGS, NULL},
    {"submit", task_submit, METH_O, NULL},
    {"symbol", task_symbol, METH_VARARGS, NULL},
    {"tensor_map", task_tensor_map, METH_VARARGS, NULL},
    {"tune", task_tune, METH_VARARGS, NULL},
    {"type", task_type, METH_VARARGS, NULL},
    {"verify", task_verify, METH_O, NULL},
    {"wait", task_wait, METH_O, NULL},
    {"watch", task_watch, METH_O, NULL},
    {0},
};

static PyMemberDef members[] = {{"watched", T_BOOL, offsetof(Task, watched), READONLY, NULL}, {0}};

PyType_Spec task_spec = {
    .name = "gpuq._native.Task",
    .basicsize = sizeof(Task),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, task_new},
                             {Py_tp_dealloc, task_dealloc},
                             {Py_tp_methods, methods},
                             {Py_tp_members, members},
                             {0}},
};
