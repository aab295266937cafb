#include "daemon/errands.h"

#include <unistd.h>

#define MAX_CLOSERS 16

struct Errands {
    GThreadPool *workers, *closers;
    GAsyncQueue *done;
    ErrandFunc wake;
    void *wake_data;
};

typedef struct {
    ErrandFunc work, done;
    void *data;
} Errand;

static void hand_back(Errands *errands, Errand *errand)
{
    g_async_queue_push(errands->done, errand);
    errands->wake(errands->wake_data);
}

static void run_one(void *item, void *errands)
{
    Errand *errand = item;

    errand->work(errand->data);
    hand_back(errands, errand);
}

static void close_one(void *item, void *unused G_GNUC_UNUSED)
{
    close(GPOINTER_TO_INT(item) - 1);
}

Errands *errands_new(ErrandFunc wake, void *wake_data)
{
    Errands *errands = g_new(Errands, 1);

    *errands = (Errands){.workers = g_thread_pool_new(
                             run_one, errands, (int)MAX(g_get_num_processors(), 4), false, NULL),
                         .closers = g_thread_pool_new(close_one, NULL, MAX_CLOSERS, false, NULL),
                         .done = g_async_queue_new(),
                         .wake = wake,
                         .wake_data = wake_data};
    return errands;
}

void errands_free(Errands *errands)
{
    g_thread_pool_free(errands->workers, false, true);
    g_thread_pool_free(errands->closers, false, false);
    g_async_queue_unref(errands->done);
    g_free(errands);
}

void errands_run(Errands *errands, ErrandFunc work, ErrandFunc done, void *data)
{
    g_thread_pool_push(errands->workers, g_memdup2(&(Errand){work, done, data}, sizeof(Errand)),
                       NULL);
}

void errands_post(Errands *errands, ErrandFunc done, void *data)
{
    hand_back(errands, g_memdup2(&(Errand){NULL, done, data}, sizeof(Errand)));
}

void errands_finish(Errands *errands)
{
    for (Errand *errand; (errand = g_async_queue_try_pop(errands->done)); g_free(errand))
        errand->done(errand->data);
}

void errands_close(Errands *errands, int fd)
{
    /* A pool's items may not be NULL. */
    if (fd >= 0)
        g_thread_pool_push(errands->closers, GINT_TO_POINTER(fd + 1), NULL);
}
