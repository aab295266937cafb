/* Part of a daemon that is built with ThreadSanitizer, which cannot see GLib's own locks. The
 * linker sends the daemon's calls here, where each says what it orders. */
#include <glib.h>
#include <sanitizer/tsan_interface.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
#define WRAP(name)                  \
    __typeof__(name) __real_##name; \
    __typeof__(name) __wrap_##name

WRAP(g_mutex_lock);
WRAP(g_mutex_unlock);
WRAP(g_cond_wait);
WRAP(g_cond_wait_until);
WRAP(g_async_queue_push);
WRAP(g_async_queue_try_pop);
WRAP(g_thread_pool_new);
WRAP(g_thread_pool_push);
WRAP(g_thread_pool_free);

/* GLib's inner locks are not seen either, nor the one under which glibc frees what a finished
 * thread has left. The simulator's threads stand for the GPU's. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libglib-2.0.so\ncalled_from_lib:libgpuq-sim.so\n"
           "race:_dl_deallocate_tls\n";
}

void __wrap_g_mutex_lock(GMutex *mutex)
{
    __real_g_mutex_lock(mutex);
    __tsan_acquire(mutex);
}

void __wrap_g_mutex_unlock(GMutex *mutex)
{
    __tsan_release(mutex);
    __real_g_mutex_unlock(mutex);
}

void __wrap_g_cond_wait(GCond *condition, GMutex *mutex)
{
    __tsan_release(mutex);
    __real_g_cond_wait(condition, mutex);
    __tsan_acquire(mutex);
}

gboolean __wrap_g_cond_wait_until(GCond *condition, GMutex *mutex, gint64 end_us)
{
    __tsan_release(mutex);

    gboolean signalled = __real_g_cond_wait_until(condition, mutex, end_us);
    __tsan_acquire(mutex);
    return signalled;
}

void __wrap_g_async_queue_push(GAsyncQueue *queue, void *item)
{
    __tsan_release(queue);
    __real_g_async_queue_push(queue, item);
}

void *__wrap_g_async_queue_try_pop(GAsyncQueue *queue)
{
    void *item = __real_g_async_queue_try_pop(queue);

    __tsan_acquire(queue);
    return item;
}

typedef struct {
    GFunc function;
    void *data;
} PoolWork;

static void run_pooled(void *item, void *data)
{
    __tsan_acquire(data);

    const PoolWork *work = data;
    work->function(item, work->data);
    __tsan_release(data);
}

/* A pool can outlast g_thread_pool_free(), so its PoolWork is never freed. */
GThreadPool *__wrap_g_thread_pool_new(GFunc function, void *data, int most_threads,
                                      gboolean exclusive, GError **error)
{
    return __real_g_thread_pool_new(run_pooled,
                                    g_memdup2(&(PoolWork){function, data}, sizeof(PoolWork)),
                                    most_threads, exclusive, error);
}

gboolean __wrap_g_thread_pool_push(GThreadPool *pool, void *item, GError **error)
{
    __tsan_release(pool->user_data);
    return __real_g_thread_pool_push(pool, item, error);
}

void __wrap_g_thread_pool_free(GThreadPool *pool, gboolean immediate, gboolean wait)
{
    void *work = pool->user_data;

    __real_g_thread_pool_free(pool, immediate, wait);
    __tsan_acquire(work);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
