/* What the executor and its two kernels in slab.cu agree on. A batch's small buffers are gathered
 * into a slab of pinned memory; one kernel carries the slab to the GPU before the batch's launches
 * and another carries it back. As kernels they can be part of the batch's graph, and on their way
 * they read the GPU's clock and tend the guard bytes of buffers that are not in the slab. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define SLAB_SHARED __host__ __device__ static inline
#else
#define SLAB_SHARED static inline
#endif

#define SLAB_BYTES (576 << 10)
#define SLAB_MAX_GUARDED 1024
#define SLAB_THREADS 256

/* The alignment of every buffer, and the least that is guarded on each side of one. */
#define GUARD_BYTES 256

/* The pattern differs from place to place, so that copying one guard over another shows. Read as
 * any floating-point type it is of moderate size, so that arithmetic on it shows too. */
SLAB_SHARED uint8_t guard_byte(uint64_t position)
{
    uint32_t mixed = (uint32_t)(position / 4 + 1) * 2654435761u;
    uint32_t word = ((mixed >> 9) & 0x007f007fu) | 0x3f803f80u;

    return (uint8_t)(word >> (position % 4 * 8));
}

/* The guard after a buffer runs from its last byte to a multiple of GUARD_BYTES. */
SLAB_SHARED uint32_t guard_after_bytes(uint64_t size_bytes)
{
    return GUARD_BYTES + (uint32_t)(-size_bytes % GUARD_BYTES);
}

/* A buffer outside the slab. */
typedef struct {
    uint64_t address;
    uint64_t size_bytes;
    uint32_t seed;  /* a multiple of 4 */
    uint32_t paint; /* write its guards before the batch; otherwise they must already be whole */
    /* Set by the kernels. */
    uint8_t broken_earlier, broken_before, broken_after;
} Guarded;

typedef struct {
    uint64_t opened_ns, closed_ns; /* on the GPU's clock */
    Guarded guarded[SLAB_MAX_GUARDED];
} SlabHeader;

/* The one argument of slab_open() and slab_close(). */
typedef struct {
    uint64_t header, host, device; /* addresses as the GPU sees them */
    uint32_t size_bytes;           /* a multiple of 16 */
    uint32_t guarded_count;
} SlabArgument;
