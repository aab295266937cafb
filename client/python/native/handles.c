/* Zero-copy memory, modules and residents. The last two are capsules, freed when they are dropped.
 */
#include "client/python/native/native.h"

/* ---- Memory --------------------------------------------------------------------------------- */

typedef struct {
    PyObject ob_base;
    void *data;
    size_t size_bytes;
} Memory;

static int memory_get_buffer(PyObject *object, Py_buffer *view, int flags)
{
    Memory *self = (Memory *)object;

    return PyBuffer_FillInfo(view, object, self->data, (Py_ssize_t)self->size_bytes, false, flags);
}

static void memory_dealloc(PyObject *object)
{
    gpuq_free(((Memory *)object)->data);
    object_free(object);
}

PyType_Spec memory_spec = {
    .name = "gpuq._native.Memory",
    .basicsize = sizeof(Memory),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){{Py_bf_getbuffer, memory_get_buffer}, {Py_tp_dealloc, memory_dealloc}, {0}},
};

/* alloc(size_bytes) */
PyObject *connection_alloc(PyObject *object, PyObject *args)
{
    size_t size_bytes;
    Excursion away;

    if (!PyArg_ParseTuple(args, "O&", to_size, &size_bytes) ||
        !excursion_begin(&away, (Connection *)object))
        return NULL;

    void *data = gpuq_alloc(away.client, size_bytes ?: 1);
    if (!excursion_end(&away, data ? GPUQ_OK : gpuq_last_status()))
        return NULL;

    Memory *memory = (Memory *)PyType_GenericAlloc(native.memory_type, 0);
    if (!memory) {
        gpuq_free(data);
        return NULL;
    }
    memory->data = data;
    memory->size_bytes = size_bytes;
    return (PyObject *)memory;
}

/* ---- Modules -------------------------------------------------------------------------------- */

static void module_drop(PyObject *capsule)
{
    gpuq_module_free(PyCapsule_GetPointer(capsule, MODULE_CAPSULE));
}

PyObject *module_wrap(gpuq_module *module)
{
    PyObject *capsule = PyCapsule_New(module, MODULE_CAPSULE, module_drop);

    if (!capsule)
        gpuq_module_free(module);
    return capsule;
}

/* load(image) */
PyObject *connection_load(PyObject *object, PyObject *args)
{
    gpuq_module *module = NULL;
    Bytes image;
    Excursion away;

    if (!PyArg_ParseTuple(args, "O&", to_bytes, &image) ||
        !excursion_begin(&away, (Connection *)object) ||
        !excursion_end(&away, gpuq_module_load(away.client, image.data, image.size_bytes, &module)))
        return NULL;
    return module_wrap(module);
}

PyObject *module_inspect(PyObject *object, PyObject *capsule)
{
    gpuq_module *module = PyCapsule_GetPointer(capsule, MODULE_CAPSULE);
    char *json = NULL;

    (void)object;
    if (!module)
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status = gpuq_module_inspect(module, &json);
    PyEval_RestoreThread(thread);

    PyObject *text = status == GPUQ_OK ? text_from(json) : raise_last(status);
    gpuq_string_free(json);
    return text;
}

/* ---- Residents ------------------------------------------------------------------------------ */

static void resident_drop(PyObject *capsule)
{
    gpuq_resident_free(PyCapsule_GetPointer(capsule, RESIDENT_CAPSULE));
}

/* Returns (resident, its GPU's UUID, its size, its note). */
static PyObject *resident_wrap(gpuq_resident *resident)
{
    PyObject *capsule = PyCapsule_New(resident, RESIDENT_CAPSULE, resident_drop);

    if (!capsule) {
        gpuq_resident_free(resident);
        return NULL;
    }
    return Py_BuildValue("Nsny", capsule, gpuq_resident_device(resident),
                         (Py_ssize_t)gpuq_resident_size(resident), gpuq_resident_note(resident));
}

/* resident(size_bytes, device, name, note, is_draft) */
PyObject *connection_resident(PyObject *object, PyObject *args)
{
    gpuq_resident *resident = NULL;
    const char *device, *name, *note;
    size_t size_bytes;
    int is_draft;
    Excursion away;

    if (!PyArg_ParseTuple(args, "O&zzzp", to_size, &size_bytes, &device, &name, &note, &is_draft) ||
        !excursion_begin(&away, (Connection *)object))
        return NULL;

    gpuq_status status;
    if (!name)
        status = gpuq_resident_new_on(away.client, device, size_bytes, &resident);
    else if (is_draft)
        status = gpuq_resident_new_draft(away.client, name, note, device, size_bytes, &resident);
    else
        status = gpuq_resident_new_named(away.client, name, note, device, size_bytes, &resident);
    return excursion_end(&away, status) ? resident_wrap(resident) : NULL;
}

/* open_resident(name) */
PyObject *connection_open_resident(PyObject *object, PyObject *args)
{
    gpuq_resident *resident = NULL;
    const char *name;
    Excursion away;

    if (!PyArg_ParseTuple(args, "s", &name) || !excursion_begin(&away, (Connection *)object) ||
        !excursion_end(&away, gpuq_resident_open(away.client, name, &resident)))
        return NULL;
    return resident_wrap(resident);
}

static PyObject *call_on_resident(gpuq_status (*function)(gpuq_resident *), PyObject *capsule)
{
    gpuq_resident *resident = PyCapsule_GetPointer(capsule, RESIDENT_CAPSULE);

    if (!resident)
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    gpuq_status status = function(resident);
    PyEval_RestoreThread(thread);
    return none_unless(status);
}

/* recover(resident) */
PyObject *resident_recover(PyObject *object, PyObject *capsule)
{
    (void)object;
    return call_on_resident(gpuq_resident_recover, capsule);
}

/* publish(resident) */
PyObject *resident_publish(PyObject *object, PyObject *capsule)
{
    (void)object;
    return call_on_resident(gpuq_resident_publish, capsule);
}

/* upload(resident, offset_bytes, data) */
PyObject *resident_upload(PyObject *object, PyObject *args)
{
    PyObject *capsule;
    size_t offset;
    Py_buffer data;

    (void)object;
    if (!PyArg_ParseTuple(args, "OO&y*", &capsule, to_size, &offset, &data))
        return NULL;

    gpuq_resident *resident = PyCapsule_GetPointer(capsule, RESIDENT_CAPSULE);
    PyObject *result = NULL;
    if (resident) {
        PyThreadState *thread = PyEval_SaveThread();
        gpuq_status status = gpuq_resident_upload(resident, offset, data.buf, data.len);

        PyEval_RestoreThread(thread);
        result = none_unless(status);
    }
    PyBuffer_Release(&data);
    return result;
}
