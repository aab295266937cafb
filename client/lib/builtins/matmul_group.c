/* The forms of matmul that run as a group, and spread over the GPUs. The thread that builds the
 * group calls it. */
#include "client/lib/builtins/matmul_blocks.h"

enum {
    LEAST_PART_ROWS = 128,
    LEAST_PART_BYTES = 1 << 20,
};

static bool is_on_host(const Product *product)
{
    return !array_is_on_device(&product->a) && !array_is_on_device(&product->b) &&
           !array_is_on_device(&product->c);
}

/* A batch is cut between matrices, and one matrix between rows of a and c. */
static size_t count_parts(const gpuq_group *group, const Product *whole)
{
    const gpuq_array *a = &whole->a, *b = &whole->b, *c = &whole->c;

    if (!is_on_host(whole))
        return 1;
    if (c->batch == 1)
        return plan_parts(group, c->rows / LEAST_PART_ROWS, array_bytes(a) + array_bytes(c),
                          LEAST_PART_BYTES);
    return plan_parts(group, c->batch,
                      (a->batch > 1) * array_bytes(a) + (b->batch > 1) * array_bytes(b) +
                          array_bytes(c),
                      PLAN_LEAST_BATCH_BYTES);
}

static Product take_part(Product whole, size_t index, size_t parts)
{
    if (whole.c.batch == 1)
        return (Product){array_rows_part(whole.a, index, parts), whole.b,
                         array_rows_part(whole.c, index, parts)};
    return (Product){whole.a.batch == 1 ? whole.a : array_batch_part(whole.a, index, parts),
                     whole.b.batch == 1 ? whole.b : array_batch_part(whole.b, index, parts),
                     array_batch_part(whole.c, index, parts)};
}

static void spread(gpuq_group *group, const Product *whole, double alpha, double beta)
{
    size_t parts = count_parts(group, whole);
    gpuq_status status = GPUQ_OK;

    for (size_t i = 0; i < parts && status == GPUQ_OK; i++) {
        Product part = take_part(*whole, i, parts);
        gpuq_job *job = gpuq_group_add(group);
        gpuq_array left = plan_stage(group, job, &part.a, USE_READ);
        gpuq_array right = gpuq_transposed(plan_stage(group, job, &part.b, USE_READ));
        gpuq_array out = plan_stage(group, job, &part.c, beta == 0 ? USE_WRITE : USE_UPDATE);
        status = group_note(group, gpuq_job_matmul(job, alpha, &left, &right, beta, &out));
    }
}

gpuq_status gpuq_group_matmul(gpuq_group *group, double alpha, const gpuq_array *a,
                              const gpuq_array *b, double beta, const gpuq_array *c)
{
    gpuq_status status = group_note(group, matmul_check(a, b, c));
    if (status != GPUQ_OK)
        return status;

    Product whole = product_of(a, b, c);
    GroupMark mark = group_mark(group);
    Cut cut;

    spread(group, &whole, alpha, beta);
    if (cut_begin(&cut, group, mark, is_on_host(&whole)))
        matmul_in_blocks(&cut, whole, alpha, beta);
    return group_note(group, GPUQ_OK);
}

gpuq_status gpuq_matmul(gpuq_client *client, double alpha, const gpuq_array *a, const gpuq_array *b,
                        double beta, const gpuq_array *c)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_matmul(group, alpha, a, b, beta, c);
    return group_run_once(group);
}

gpuq_status gpuq_matmul_async(gpuq_client *client, double alpha, const gpuq_array *a,
                              const gpuq_array *b, double beta, const gpuq_array *c,
                              gpuq_group_callback callback, void *user_data)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_matmul(group, alpha, a, b, beta, c);
    return group_submit_once(group, callback, user_data);
}
