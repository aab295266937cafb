/* The extension module, and what its parts share. */
#include "client/python/native/native.h"

#include <string.h>

Native native;

PyObject *text_from(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *raise_text(gpuq_status status, PyObject *text)
{
    PyObject *errors = text ? PyImport_ImportModule("gpuq._errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "error_for", "iO", (int)status, text) : NULL;

    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *raise_status(gpuq_status status, const char *message)
{
    /* Python code can free a handle, and so spoil the library's last error: it is copied first. */
    return raise_text(status, text_from(message));
}

PyObject *raise_invalid(PyObject *text)
{
    return raise_text(GPUQ_INVALID, text);
}

PyObject *raise_last(gpuq_status status)
{
    return raise_status(status, gpuq_last_error());
}

PyObject *none_unless(gpuq_status status)
{
    return status == GPUQ_OK ? Py_NewRef(Py_None) : raise_last(status);
}

void object_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);

    PyObject_Free(object);
    Py_DECREF(type);
}

static bool to_bounded(PyObject *number, long long most, long long *value)
{
    int overflow = 0;

    *value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (*value >= 0 && *value <= most)
        return true;
    if (!PyErr_Occurred())
        raise_invalid(
            PyUnicode_FromFormat("expected a number from 0 to %lld, got %R", most, number));
    return false;
}

int to_u32(PyObject *number, void *value)
{
    long long wide;
    bool ok = to_bounded(number, UINT32_MAX, &wide);

    *(uint32_t *)value = wide;
    return ok;
}

int to_size(PyObject *number, void *value)
{
    long long wide;
    bool ok = to_bounded(number, PY_SSIZE_T_MAX, &wide);

    *(size_t *)value = wide;
    return ok;
}

int to_address(PyObject *number, void *value)
{
    *(void **)value = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

int to_bytes(PyObject *object, void *value)
{
    Bytes *bytes = value;

    return PyBytes_AsStringAndSize(object, &bytes->data, &bytes->size_bytes) == 0;
}

static PyMethodDef functions[] = {
    {"cuda_read", cuda_read, METH_VARARGS, NULL},
    {"cuda_device", cuda_device, METH_VARARGS, NULL},
    {"dlpack_make", dlpack_make, METH_VARARGS, NULL},
    {"dlpack_read", dlpack_read, METH_O, NULL},
    {"headers", source_headers, METH_O, NULL},
    {"inspect", module_inspect, METH_O, NULL},
    {"map", resident_map, METH_O, NULL},
    {"publish", resident_publish, METH_O, NULL},
    {"recover", resident_recover, METH_O, NULL},
    {"upload", resident_upload, METH_VARARGS, NULL},
    {"use_type_codes", use_type_codes, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                 .m_name = "gpuq._native",
                                 .m_size = -1,
                                 .m_methods = functions};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);

    if (module && (native.source = PyUnicode_InternFromString("_source")) &&
        (native.destination = PyUnicode_InternFromString("_destination")) &&
        (native.special = PyUnicode_InternFromString("_special")) &&
        (native.dtype = PyUnicode_InternFromString("dtype")) &&
        (native.type = PyUnicode_InternFromString("type")) &&
        add_type(module, &connection_spec, &native.connection_type) &&
        add_type(module, &memory_spec, &native.memory_type) &&
        add_type(module, &task_spec, &native.task_type) &&
        PyModule_AddStringConstant(module, "version", gpuq_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
