/* Several threads share one connection. Each keeps a few jobs in flight and reuses them, and a
 * callback checks every answer. Usage: example_threads [saxpy.ptx] */
#include <gpuq.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    THREADS = 4,
    JOBS_PER_THREAD = 250,
    IN_FLIGHT = 8,
    LENGTH = 256
};

typedef struct {
    gpuq_job *job;
    gpuq_launch *launch;
    float a, x[LENGTH], y[LENGTH];
} Slot;

static gpuq_client *client;
static gpuq_module *module;
static atomic_int next_number, right_answers;

/* Runs on the library's thread. */
static void check(gpuq_job *job, void *user_data)
{
    const Slot *slot = user_data;

    if (gpuq_job_status(job) != GPUQ_OK) {
        fprintf(stderr, "%s: %s\n", gpuq_status_name(gpuq_job_status(job)), gpuq_job_message(job));
        return;
    }
    for (int i = 0; i < LENGTH; i++)
        if (slot->y[i] != slot->a * slot->x[i] + 1)
            return;
    right_answers++;
}

static void slot_init(Slot *slot)
{
    gpuq_job *job = slot->job = gpuq_job_new(client);

    slot->launch = gpuq_job_launch(job, module, "saxpy");
    gpuq_launch_block(slot->launch, LENGTH, 1, 1);
    gpuq_arg_i32(slot->launch, 0, LENGTH);
    gpuq_arg_buffer(slot->launch, 2, gpuq_buffer_in(job, slot->x, sizeof slot->x), 0);
    gpuq_arg_buffer(slot->launch, 3, gpuq_buffer_inout(job, slot->y, slot->y, sizeof slot->y), 0);
}

static gpuq_status slot_submit(Slot *slot)
{
    slot->a = (float)next_number++;
    for (int i = 0; i < LENGTH; i++) {
        slot->x[i] = (float)i;
        slot->y[i] = 1;
    }
    gpuq_arg_f32(slot->launch, 1, slot->a);
    return gpuq_submit(slot->job, check, slot);
}

static void *work(void *unused)
{
    Slot slots[IN_FLIGHT];
    int submitted = 0;

    for (int i = 0; i < IN_FLIGHT; i++)
        slot_init(&slots[i]);
    for (; submitted < JOBS_PER_THREAD; submitted++) {
        Slot *slot = &slots[submitted % IN_FLIGHT];

        if (submitted >= IN_FLIGHT)
            gpuq_wait(slot->job, -1);
        if (slot_submit(slot) != GPUQ_OK) {
            fprintf(stderr, "%s\n", gpuq_last_error());
            break;
        }
    }
    for (int i = 0; i < IN_FLIGHT; i++) {
        if (i < submitted)
            gpuq_wait(slots[i].job, -1); /* its buffers are on this stack */
        gpuq_job_free(slots[i].job);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    int started = 0;

    if (gpuq_connect(NULL, &client) != GPUQ_OK ||
        gpuq_module_open(client, argc > 1 ? argv[1] : "saxpy.ptx", &module) != GPUQ_OK) {
        fprintf(stderr, "%s\n", gpuq_last_error());
        return 1;
    }
    while (started < THREADS && pthread_create(&threads[started], NULL, work, NULL) == 0)
        started++;
    while (started > 0)
        pthread_join(threads[--started], NULL);
    gpuq_module_free(module);
    gpuq_close(client);

    printf("%d of %d jobs from %d threads were right\n", right_answers, THREADS * JOBS_PER_THREAD,
           THREADS);
    return right_answers == THREADS * JOBS_PER_THREAD ? 0 : 1;
}
