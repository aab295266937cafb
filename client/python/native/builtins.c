/* The built-in kernels, as a group's jobs or as a job's steps. */
#include "client/python/native/native.h"

static bool find_place(Task *task, PyObject *where, bool written, gpuq_place *place)
{
    if (PyCapsule_CheckExact(where))
        return (place->resident = PyCapsule_GetPointer(where, RESIDENT_CAPSULE)) != NULL;
    if (!PyObject_CheckBuffer(where))
        return task_buffer(task, where, &place->buffer);

    const Py_buffer *view = task_hold(task, where, PyBUF_STRIDES | (written ? PyBUF_WRITABLE : 0));
    if (!view || (written && PyList_Append(task->outputs, where) < 0))
        return false;
    place->host = view->buf;
    return true;
}

/* From (array or resident or marker, written, type, shape, strides). None leaves `array` as it is.
 */
static bool read_operand(Task *task, PyObject *operand, gpuq_array *array)
{
    PyObject *where;
    int written, type;

    if (operand == Py_None)
        return true;
    if (!PyArg_Parse(operand, "(Opi(O&O&O&)(O&O&O&))", &where, &written, &type, to_size,
                     &array->batch, to_size, &array->rows, to_size, &array->columns, to_size,
                     &array->batch_stride, to_size, &array->row_stride, to_size,
                     &array->column_stride))
        return false;
    array->type = type;
    return find_place(task, where, written, &array->place);
}

typedef struct {
    PyObject *given[3];
    gpuq_array arrays[3];
    const gpuq_array *at[3]; /* NULL for None */
} Operands;

static bool read_operands(Task *task, Operands *operands, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!read_operand(task, operands->given[i], &operands->arrays[i]))
            return false;
        operands->at[i] = operands->given[i] == Py_None ? NULL : &operands->arrays[i];
    }
    return true;
}

/* reduce(reduction, x, y, result) */
PyObject *task_reduce(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    Operands o = {0};
    int reduction;

    if (!PyArg_ParseTuple(args, "iOOO", &reduction, &o.given[0], &o.given[1], &o.given[2]) ||
        !read_operands(self, &o, 3))
        return NULL;
    return none_unless(self->job
                           ? gpuq_job_reduce(self->job, reduction, o.at[0], o.at[1], o.at[2])
                           : gpuq_group_reduce(self->group, reduction, o.at[0], o.at[1], o.at[2]));
}

/* matmul(alpha, a, b, beta, c) */
PyObject *task_matmul(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    Operands o = {0};
    double alpha, beta;

    if (!PyArg_ParseTuple(args, "dOOdO", &alpha, &o.given[0], &o.given[1], &beta, &o.given[2]) ||
        !read_operands(self, &o, 3))
        return NULL;
    return none_unless(
        self->job ? gpuq_job_matmul(self->job, alpha, o.at[0], o.at[1], beta, o.at[2])
                  : gpuq_group_matmul(self->group, alpha, o.at[0], o.at[1], beta, o.at[2]));
}

/* eigh(a, values, vectors) */
PyObject *task_eigh(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    Operands o = {0};

    if (!PyArg_ParseTuple(args, "OOO", &o.given[0], &o.given[1], &o.given[2]) ||
        !read_operands(self, &o, 3))
        return NULL;
    return none_unless(self->job ? gpuq_job_eigh(self->job, o.at[0], o.at[1], o.at[2])
                                 : gpuq_group_eigh(self->group, o.at[0], o.at[1], o.at[2]));
}

/* compare(actual, expected, rtol, atol) */
PyObject *task_compare(PyObject *object, PyObject *args)
{
    Task *self = (Task *)object;
    Operands o = {0};
    double rtol, atol;

    if (!PyArg_ParseTuple(args, "OOdd", &o.given[0], &o.given[1], &rtol, &atol) ||
        !read_operands(self, &o, 2))
        return NULL;
    return none_unless(self->job
                           ? gpuq_job_compare(self->job, o.at[0], o.at[1], rtol, atol, NULL)
                           : gpuq_group_compare(self->group, o.at[0], o.at[1], rtol, atol, NULL));
}
