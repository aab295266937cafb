/* Checking and timing. */
#include "client/python/native/native.h"

/* tune(check, repeats, warmup, flush_l2) */
PyObject *task_tune(PyObject *object, PyObject *args)
{
    gpuq_job *job = ((Task *)object)->job;
    uint32_t repeats, warmup;
    int check, flush_l2;

    if (!PyArg_ParseTuple(args, "pO&O&p", &check, to_u32, &repeats, to_u32, &warmup, &flush_l2))
        return NULL;
    gpuq_job_check(job, check);
    gpuq_job_bench(job, repeats);
    gpuq_job_warmup(job, warmup);
    gpuq_job_flush_l2(job, flush_l2);
    Py_RETURN_NONE;
}

/* expect(marker, type, expected, rtol, atol), where type 0 compares bytes. */
PyObject *task_expect(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    PyObject *marker, *expected;
    const Py_buffer *view;
    gpuq_buffer *buffer;
    double rtol, atol;
    int type;

    if (!PyArg_ParseTuple(args, "OiOdd", &marker, &type, &expected, &rtol, &atol) ||
        !task_buffer(self, marker, &buffer) || !(view = task_hold(self, expected, PyBUF_SIMPLE)))
        return NULL;
    if (type == 0) {
        gpuq_buffer_expect_bytes(buffer, view->buf, view->len);
    } else {
        gpuq_buffer_expect(buffer, type, view->buf, view->len);
        gpuq_buffer_tolerance(buffer, rtol, atol);
    }
    Py_RETURN_NONE;
}

static PyObject *warning_at(const gpuq_job *job, size_t index)
{
    return text_from(gpuq_job_warning(job, index));
}

static PyObject *sample_at(const gpuq_job *job, size_t index)
{
    return PyLong_FromUnsignedLongLong(gpuq_job_sample_ns(job, index));
}

static PyObject *collect(const gpuq_job *job, size_t count,
                         PyObject *(*item_at)(const gpuq_job *, size_t))
{
    PyObject *items = PyTuple_New((Py_ssize_t)count);

    for (size_t i = 0; items && i < count; i++) {
        PyObject *item = item_at(job, i);

        if (!item || PyTuple_SetItem(items, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(items);
    }
    return items;
}

PyObject *job_findings(const gpuq_job *job)
{
    size_t warnings = gpuq_job_warning_count(job), samples = gpuq_job_sample_count(job);

    if (warnings == 0 && samples == 0)
        Py_RETURN_NONE;
    return Py_BuildValue("NNKK", collect(job, warnings, warning_at),
                         collect(job, samples, sample_at),
                         (unsigned long long)gpuq_job_statistic_ns(job, GPUQ_BENCH_MEDIAN),
                         (unsigned long long)gpuq_job_statistic_ns(job, GPUQ_BENCH_SPREAD));
}
