#include "daemon/worker/pool_state.h"

#include <sys/eventfd.h>

static _Thread_local bool is_borrowing;

void pool_set_borrowing(bool borrowing)
{
    is_borrowing = borrowing;
}

static bool borrow(WorkerPool *pool, unsigned index)
{
    Worker *worker = &pool->workers[index];

    if (!is_borrowing || pthread_mutex_trylock(&worker->owner) != 0)
        return false;
    pool->borrowed |= gpu_bit(index);
    for (guint i = 0; i < worker->proxies->len; i++)
        proxy_stay_awake(proxy_at(worker, i));
    return true;
}

/* A borrowed worker is not `asleep`, since the loop looks at `poked` for it. */
static void poke(WorkerPool *pool, unsigned index)
{
    Worker *worker = &pool->workers[index];

    atomic_store(&worker->poked, true);
    if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false) &&
        !borrow(pool, index))
        eventfd_write(worker->doorbell, 1);
}

Scheduler *worker_pool_lock(WorkerPool *pool)
{
    if (pool->options.spin)
        spin_lock_mutex(&pool->lock);
    else
        pthread_mutex_lock(&pool->lock);
    return pool->scheduler;
}

Scheduler *worker_pool_try_lock(WorkerPool *pool)
{
    return pthread_mutex_trylock(&pool->lock) == 0 ? pool->scheduler : NULL;
}

void worker_pool_unlock(WorkerPool *pool)
{
    Scheduler *scheduler = pool->scheduler;
    GpuMask pokes = scheduler->pokes;
    bool news = scheduler->ended.length > 0 || scheduler->gpus_changed || pool->fatal;

    scheduler->pokes = 0;
    if (atomic_load_explicit(&pool->has_news, memory_order_relaxed) != news)
        atomic_store(&pool->has_news, news);
    pthread_mutex_unlock(&pool->lock);

    for (; pokes; pokes &= pokes - 1)
        poke(pool, __builtin_ctzll(pokes));
    if (news && atomic_load(&pool->loop_asleep) && atomic_exchange(&pool->loop_asleep, false))
        pool->hooks.wake_loop(pool->hooks.data);
}

bool worker_pool_has_news(const WorkerPool *pool)
{
    return atomic_load_explicit(&pool->has_news, memory_order_relaxed);
}

bool worker_pool_await_news(WorkerPool *pool)
{
    atomic_store(&pool->loop_asleep, true);
    return !atomic_load(&pool->has_news);
}

void worker_pool_stay_awake(WorkerPool *pool)
{
    atomic_store(&pool->loop_asleep, false);
}

const char *worker_pool_fatal(const WorkerPool *pool)
{
    return pool->fatal;
}
