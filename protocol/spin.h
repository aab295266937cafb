/* The clock, and the means of waiting briefly without a system call. It has no state, and any
 * thread calls it. Nothing here orders memory but the mutex: after a spin, load what was awaited
 * again, with the ordering that it needs. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)
#define NEVER_NS INT64_MAX

/* What different threads write often is kept this far apart, since cores fetch lines in pairs. */
#define CACHE_APART_BYTES 128

/* How long each hop watches for more work before it sleeps. It covers a small job's round trip
 * several times over, so that a caller in a loop never finds a hop asleep. */
#define SPIN_NS (200 * NS_PER_US)

/* Waking the hops would take a good part of the time of a job up to this long. */
#define SPIN_MOST_NS (2 * NS_PER_MS)

/* Until when to watch for the end of something that should take `expected_ns`. */
static inline int64_t spin_until_ns(int64_t began_ns, int64_t expected_ns)
{
    return began_ns + SPIN_NS + (expected_ns <= SPIN_MOST_NS ? expected_ns + expected_ns / 2 : 0);
}

/* CLOCK_MONOTONIC, which every process on the machine shares. */
static inline int64_t clock_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline struct timespec clock_timespec(int64_t ns)
{
    return ns > 0 ? (struct timespec){ns / NS_PER_S, ns % NS_PER_S} : (struct timespec){0, 0};
}

/* Lends the core to its sibling thread for a moment. */
static inline void spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* For memory that another core has used, and that this one is about to write: its lines then cross
 * together, not in turn. */
static inline void prefetch(const void *memory, size_t size_bytes)
{
    uintptr_t end = (uintptr_t)memory + size_bytes;

    for (uintptr_t line = (uintptr_t)memory & -(uintptr_t)64; line < end; line += 64) {
#if defined(__x86_64__)
        /* The built-in fetches only for reading, unless the whole build asks for newer cores. */
        __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
        __builtin_prefetch((const void *)line, 1);
#endif
    }
}

static inline void prefetch_to_read(const void *memory, size_t size_bytes)
{
    for (size_t offset = 0; offset < size_bytes; offset += 64)
        __builtin_prefetch((const char *)memory + offset);
}

/* For a mutex that is held for less time than it takes to sleep and be woken. */
static inline void spin_lock_mutex(pthread_mutex_t *mutex)
{
    for (int attempt = 0; attempt < 100; attempt++) {
        if (pthread_mutex_trylock(mutex) == 0)
            return;
        for (int i = 0; i < 4; i++)
            spin_pause();
    }
    pthread_mutex_lock(mutex);
}
