#include "client/lib/builtins/convert.h"

#include "client/lib/builtins/plan.h"
#include "kernels/matmul_args.h"

PLAN_IMAGE(convert);

static Kernel choose_kernel(gpuq_type to, gpuq_type from)
{
    if (to == from)
        return (Kernel){&convert, "repack", 0, REPACK_THREADS, 0};
    if (to == GPUQ_F32)
        return (Kernel){&convert, "widen", from, REPACK_THREADS, 0};
    return (Kernel){&convert, "narrow", to, REPACK_THREADS, 0};
}

void convert_launch(gpuq_job *job, const gpuq_array *to, const gpuq_array *from)
{
    Kernel kernel = choose_kernel(to->type, from->type);
    RepackArgs args = {plan_view(from), plan_view(to), to->batch, to->rows, to->columns};
    size_t blocks = MIN(divide_up(array_count(to), REPACK_THREADS), UINT16_MAX);
    gpuq_launch *launch = plan_launch(job, &kernel, blocks, 1, 1, &args, sizeof args);

    plan_point(launch, offsetof(RepackArgs, from), from->place);
    plan_point(launch, offsetof(RepackArgs, to), to->place);
}
