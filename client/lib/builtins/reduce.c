#include "client/lib/builtins/reduce.h"

#include "client/lib/builtins/fold_plan.h"
#include "kernels/element.h"

PLAN_IMAGE(reduce);
PLAN_IMAGE(reduce_rare);

static const struct {
    const char *name, *kernel;
    bool is_extreme, greatest, wants_index;
} REDUCTIONS[] = {
    [GPUQ_SUM] = {"sum", "sum", false, false, false},
    [GPUQ_MIN] = {"min", "extreme", true, false, false},
    [GPUQ_MAX] = {"max", "extreme", true, true, false},
    [GPUQ_ARGMIN] = {"argmin", "extreme", true, false, true},
    [GPUQ_ARGMAX] = {"argmax", "extreme", true, true, true},
    [GPUQ_DOT] = {"dot", "dot", false, false, false},
    [GPUQ_NORM] = {"norm", "norm", false, false, false},
};

static FoldKernel kernel_for(gpuq_reduction reduction, gpuq_type type)
{
    bool is_common = type == GPUQ_F32 || type == GPUQ_F64 || type == GPUQ_I32 || type == GPUQ_I64;
    const Image *image = is_common ? &reduce : &reduce_rare;
    const char *name = REDUCTIONS[reduction].kernel;

    return reduction == GPUQ_SUM ? FOLD_KERNEL(image, name, SUM) : FOLD_KERNEL(image, name, FOLD);
}

gpuq_type reduce_widest_result(gpuq_reduction reduction, gpuq_type type)
{
    if (REDUCTIONS[reduction].wants_index)
        return GPUQ_I64;
    if (reduction == GPUQ_NORM || element_is_real((ElementType)type))
        return GPUQ_F64;
    return element_is_unsigned((ElementType)type) ? GPUQ_U64 : GPUQ_I64;
}

static gpuq_status check_result(gpuq_reduction reduction, gpuq_type type, const gpuq_array *result)
{
    gpuq_status status = array_check(result, "result");
    if (status != GPUQ_OK)
        return status;
    if (array_count(result) != 1)
        return error_set(GPUQ_INVALID, "result must have one element, but has %zu",
                         array_count(result));

    gpuq_type widest = reduce_widest_result(reduction, type);
    bool is_real = widest == GPUQ_F64, is_element = reduction == GPUQ_MIN || reduction == GPUQ_MAX;
    if (result->type == widest || (is_real && result->type == GPUQ_F32) ||
        (is_element && result->type == type))
        return GPUQ_OK;
    return error_set(GPUQ_INVALID, "the %s of %s is %s, but result is %s",
                     REDUCTIONS[reduction].name, gpuq_type_name(type),
                     is_real ? "f32 or f64" : gpuq_type_name(widest), gpuq_type_name(result->type));
}

gpuq_status reduce_check(gpuq_reduction reduction, const gpuq_array *x, const gpuq_array *y,
                         const gpuq_array *result)
{
    if ((size_t)reduction >= sizeof REDUCTIONS / sizeof *REDUCTIONS)
        return error_set(GPUQ_INVALID, "%d is not a reduction", (int)reduction);

    const char *name = REDUCTIONS[reduction].name;
    if ((reduction == GPUQ_DOT) != (y != NULL))
        return error_set(GPUQ_INVALID, "%s takes %s", name, y ? "one array" : "two arrays");
    gpuq_status status = fold_check(x, "x", y, "y");
    if (status != GPUQ_OK)
        return status;
    if (x->type == GPUQ_F8E4M3 || x->type == GPUQ_F8E5M2)
        return error_set(GPUQ_INVALID, "%s takes integers, f16, bf16, f32 or f64, but x is %s",
                         name, gpuq_type_name(x->type));
    if (REDUCTIONS[reduction].is_extreme && array_count(x) == 0)
        return error_set(GPUQ_INVALID, "an empty array has no %s", name);
    return check_result(reduction, x->type, result);
}

gpuq_status gpuq_job_reduce(gpuq_job *job, gpuq_reduction reduction, const gpuq_array *x,
                            const gpuq_array *y, const gpuq_array *result)
{
    gpuq_status status = reduce_check(reduction, x, y, result);
    if (status != GPUQ_OK)
        return plan_refuse(job, status);

    ReduceArgs args = {.result_bytes = gpuq_type_size(result->type),
                       .greatest = REDUCTIONS[reduction].greatest,
                       .wants_index = REDUCTIONS[reduction].wants_index};
    gpuq_launch *launch =
        fold_launch(job, kernel_for(reduction, x->type), x, y, &args.fold, sizeof args);
    plan_point(launch, offsetof(ReduceArgs, result), plan_bind(job, result, USE_WRITE).place);
    return job_error(job);
}
