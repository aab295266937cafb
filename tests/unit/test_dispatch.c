/* Which of the daemon's own moves a GPU is given at once. */
#include "daemon/scheduler/recovery.h"
#include "daemon/scheduler/scheduler.h"

#define MOVES 6
#define NOW_NS NS_PER_S
#define MEMORY_BYTES (UINT64_C(64) << 30)

typedef struct {
    Job job;
    Record record;
    RecordBuffer buffer;
} Move;

static void queue_move(Scheduler *scheduler, SchedEntity *entity, Move *move, bool uploads,
                       uint64_t size_bytes)
{
    static uint64_t last_id;

    *move = (Move){.job = {.spec = {.id = ++last_id,
                                    .record = &move->record,
                                    .entity = entity,
                                    .dma_bytes = size_bytes,
                                    .moves = true},
                           .gpus = 1},
                   .record = {.buffer_count = 1, .timeout_ms = RECORD_DEFAULT_TIMEOUT_MS}};
    (uploads ? &move->buffer.source : &move->buffer.destination)->size_bytes = size_bytes;
    job_accept(&move->job, NOW_NS);
    scheduler_enqueue(scheduler, &move->job, NOW_NS);
}

/* One letter for each: queued, running or ended. */
static void assert_states(const Move *moves, const char *expected)
{
    char states[MOVES + 1] = "";

    for (int i = 0; i < MOVES; i++)
        states[i] = "cqbre"[moves[i].job.state];
    g_assert_cmpstr(states, ==, expected);
}

static void finish(Gpu *gpu, Move *move)
{
    recovery_on_report(move->job.attempt.executor, REPORT_ENDED,
                       &(Report){.slot = move->job.attempt.slot}, "", NULL, NOW_NS);
    gpu_tick(gpu, NOW_NS);
}

static void make_spares_ready(Gpu *gpu)
{
    ExecutorState *executor;

    gpu_tick(gpu, NOW_NS);
    list_for_each(executor, &gpu->executors)
        recovery_on_report(executor, REPORT_READY, &(Report){.value = MEMORY_BYTES}, "", NULL,
                           NOW_NS);
}

static void test_moves_take_the_bus_in_order(gconstpointer data)
{
    bool are_long = data != NULL;
    Policy policy = {
        .spares = 1, .executors = 4, .user_executors = 4, .load_ns = NS_PER_S, .can_kill = true};
    DeviceList devices = {.count = 1, .devices = {{.memory_bytes = MEMORY_BYTES}}};
    Scheduler *scheduler = scheduler_new(&policy, &devices);
    Account *account = account_new(0, NULL, NULL);
    Move downloads[MOVES], uploads[MOVES];
    Gpu *gpu = scheduler->gpus;
    ExecutorState *executor;
    SchedEntity entity;

    entity_init(&entity, account, 0);
    make_spares_ready(gpu);
    for (int i = 0; i < MOVES; i++)
        queue_move(scheduler, &entity, &downloads[i], false, are_long ? 128 << 20 : 2 << 20);
    for (int i = 0; i < MOVES; i++)
        queue_move(scheduler, &entity, &uploads[i], true, are_long ? 128 << 20 : 2 << 20);
    gpu_tick(gpu, NOW_NS);
    assert_states(downloads, are_long ? "rrqqqq" : "rrrrrr");
    assert_states(uploads, are_long ? "rrqqqq" : "rrrrrr");

    finish(gpu, &downloads[0]);
    assert_states(downloads, are_long ? "errqqq" : "errrrr");
    assert_states(uploads, are_long ? "rrqqqq" : "rrrrrr");

    for (int i = 1; i < MOVES; i++)
        finish(gpu, &downloads[i]);
    for (int i = 0; i < MOVES; i++)
        finish(gpu, &uploads[i]);
    scheduler_stop(scheduler);
    gpu_tick(gpu, NOW_NS);
    list_for_each(executor, &gpu->executors)
        recovery_on_gone(executor, NULL, NULL, NOW_NS);
    scheduler_free(scheduler);
    entity_clear(&entity);
    account_free(account);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/moves/long-ones-go-two-each-way", "long",
                         test_moves_take_the_bus_in_order);
    g_test_add_data_func("/moves/short-ones-go-together", NULL, test_moves_take_the_bus_in_order);
    return g_test_run();
}
