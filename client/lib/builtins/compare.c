/* The launch plan for compare.cu. The thread that builds the job calls it. */
#include <inttypes.h>
#include <math.h>

#include "client/lib/builtins/fold_plan.h"
#include "kernels/element.h"

PLAN_IMAGE(compare);

_Static_assert(offsetof(gpuq_comparison, worst_index) + sizeof(struct CompareWorst) ==
                   sizeof(gpuq_comparison),
               "the kernel writes a gpuq_comparison in two parts");

typedef struct Judgement {
    gpuq_comparison *report;
    double rtol;
    FoldPieces pieces;
    gpuq_comparison found[]; /* in each piece */
} Judgement;

static gpuq_array report_array(const gpuq_place *report)
{
    return gpuq_vector(*report, GPUQ_I64, sizeof(gpuq_comparison) / sizeof(int64_t));
}

static gpuq_status check_type(gpuq_type type)
{
    if (element_is_real((ElementType)type) || type == GPUQ_I32 || type == GPUQ_I64)
        return GPUQ_OK;
    return error_set(GPUQ_INVALID, "compare takes floats, i32 or i64, but actual is %s",
                     gpuq_type_name(type));
}

static gpuq_status check(const gpuq_array *actual, const gpuq_array *expected, double rtol,
                         double atol, const gpuq_place *report)
{
    if (!(rtol >= 0 && atol >= 0) || isinf(rtol) || isinf(atol))
        return error_set(GPUQ_INVALID,
                         "tolerances must be finite and not negative, but rtol is %g and atol %g",
                         rtol, atol);

    gpuq_status status = array_check(expected, "expected");
    if (status != GPUQ_OK || (status = fold_check(actual, "actual", expected, "expected")) ||
        (status = check_type(actual->type)) || !report)
        return status;

    gpuq_array words = report_array(report);
    if ((status = array_check(&words, "report")) ||
        (status = array_check_apart(&words, "report", actual, "actual")))
        return status;
    return array_check_apart(&words, "report", expected, "expected");
}

gpuq_status gpuq_job_compare(gpuq_job *job, const gpuq_array *actual, const gpuq_array *expected,
                             double rtol, double atol, const gpuq_place *report)
{
    gpuq_status status = check(actual, expected, rtol, atol, report);
    if (status != GPUQ_OK)
        return plan_refuse(job, status);

    CompareArgs args = {.rtol = rtol, .atol = atol};
    gpuq_launch *launch = fold_launch(job, FOLD_KERNEL(&compare, "compare", FOLD), actual, expected,
                                      &args.fold, sizeof args);
    if (report) {
        gpuq_array words = report_array(report);
        gpuq_place place = plan_bind(job, &words, USE_WRITE).place;
        plan_point(launch, offsetof(CompareArgs, mismatches), place);
        place.offset_bytes += offsetof(gpuq_comparison, worst_index);
        plan_point(launch, offsetof(CompareArgs, worst), place);
    } else {
        gpuq_buffer *verdict = gpuq_buffer_verdict(job, GPUQ_CHECK_FAILED, "elements that differ");
        plan_point(launch, offsetof(CompareArgs, mismatches), gpuq_in_buffer(verdict, 0));
    }
    return job_error(job);
}

/* Orders the pieces' worst elements as the kernel would. It leaves out atol, which they share. */
static double excess_of(const gpuq_comparison *found, double rtol)
{
    double actual = found->worst_actual, expected = found->worst_expected;
    double excess = fabs(actual - expected) - rtol * fabs(expected);

    if (!isnan(excess))
        return excess;
    return actual == expected ? -INFINITY : INFINITY;
}

static bool is_worse(const gpuq_comparison *a, const gpuq_comparison *b, double rtol)
{
    if ((a->mismatches > 0) != (b->mismatches > 0))
        return a->mismatches > 0;
    return excess_of(a, rtol) > excess_of(b, rtol);
}

static gpuq_comparison merge(const Judgement *judgement)
{
    uint64_t mismatches = 0;
    size_t worst = 0;

    for (size_t i = 0; i < judgement->pieces.count; i++) {
        mismatches += judgement->found[i].mismatches;
        if (is_worse(&judgement->found[i], &judgement->found[worst], judgement->rtol))
            worst = i;
    }

    gpuq_comparison merged = judgement->found[worst];
    merged.mismatches = mismatches;
    merged.worst_index += fold_piece_start(&judgement->pieces, worst);
    return merged;
}

static gpuq_status judge(void *data)
{
    const Judgement *judgement = data;
    gpuq_comparison found = merge(judgement);

    if (judgement->report)
        *judgement->report = found;
    if (found.mismatches == 0)
        return GPUQ_OK;
    return error_set(GPUQ_CHECK_FAILED,
                     "%" PRIu64 " of %zu elements differ; the worst, at %" PRIu64
                     ", is %.17g where %.17g was expected",
                     found.mismatches, array_count(&judgement->pieces.x), found.worst_index,
                     found.worst_actual, found.worst_expected);
}

static void compare_pieces(Cut *cut, FoldPieces pieces, double rtol, double atol,
                           gpuq_comparison *report)
{
    Judgement *judgement =
        group_attach(cut->group, sizeof *judgement + pieces.count * sizeof(gpuq_comparison), judge);
    gpuq_status status = GPUQ_OK;

    if (!judgement)
        return;
    *judgement = (Judgement){report, rtol, pieces};
    for (size_t i = 0; i < pieces.count && status == GPUQ_OK; i++) {
        gpuq_array actual = array_columns_part(pieces.x, i, pieces.count);
        gpuq_array expected = array_columns_part(pieces.y, i, pieces.count);
        gpuq_place found = gpuq_in_host(&judgement->found[i]);

        status = group_note(
            cut->group, gpuq_job_compare(cut_add_job(cut), &actual, &expected, rtol, atol, &found));
        cut_next_lane(cut);
    }
}

gpuq_status gpuq_group_compare(gpuq_group *group, const gpuq_array *actual,
                               const gpuq_array *expected, double rtol, double atol,
                               gpuq_comparison *report)
{
    gpuq_status status = group_note(group, check(actual, expected, rtol, atol, NULL));
    if (status != GPUQ_OK)
        return status;

    GroupMark mark = group_mark(group);
    Cut cut = {.group = group, .lane_count = 1};

    compare_pieces(&cut, (FoldPieces){*actual, *expected, 1}, rtol, atol, report);
    if (cut_begin(&cut, group, mark, actual->place.host && expected->place.host))
        compare_pieces(&cut, fold_cut(&cut, actual, expected), rtol, atol, report);
    return group_note(group, GPUQ_OK);
}

gpuq_status gpuq_compare(gpuq_client *client, const gpuq_array *actual, const gpuq_array *expected,
                         double rtol, double atol, gpuq_comparison *report)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_compare(group, actual, expected, rtol, atol, report);
    return group_run_once(group);
}

gpuq_status gpuq_compare_async(gpuq_client *client, const gpuq_array *actual,
                               const gpuq_array *expected, double rtol, double atol,
                               gpuq_comparison *report, gpuq_group_callback callback,
                               void *user_data)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_compare(group, actual, expected, rtol, atol, report);
    return group_submit_once(group, callback, user_data);
}
