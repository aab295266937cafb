/* What the executor and its kernels in slab.cu agree on. A batch's small buffers lie side by side
 * in a slab of device memory. One kernel fills them before the batch's launches and another empties
 * them afterwards, reaching pinned host memory across the bus. As kernels they can be part of the
 * batch's graph. On their way they tend the buffers' guard bytes, and each raises a mark. */
#pragma once

#include <stdint.h>

#define SLAB_BYTES (768 << 10)
#define SLAB_MAX_COPIES 1024
/* These travel in the kernels' argument, which saves a small batch a trip across the bus. */
#define SLAB_INLINE_COPIES 8

/* A block moves one piece of one copy: blockIdx.x is the copy, and blockIdx.y the piece. */
#define SLAB_THREADS 128
#define SLAB_PIECE_BYTES (SLAB_THREADS * 16 * 8)

/* The alignment of every buffer, and the least that is guarded on each side of one. */
#define GUARD_BYTES 256
/* The guard after a buffer runs from its last byte to a multiple of GUARD_BYTES. */
#define GUARD_AFTER_BYTES(size_bytes) (GUARD_BYTES + -(uint64_t)(size_bytes) % GUARD_BYTES)

/* The pattern differs from place to place, so that copying one guard over another shows. Read as
 * any floating-point type it is of moderate size, so that arithmetic on it shows too. */
#ifdef __CUDACC__
__device__
#endif
    static inline uint32_t
    guard_word(uint32_t position)
{
    return (position * 2654435761u >> 9 & 0x007f007fu) | 0x3f803f80u;
}

/* The position of the first word of the guard after a resident. */
#define RESIDENT_GUARD_SEED(id) ((uint32_t) ~(id)*GUARD_BYTES)

/* Only a job's first buffers get fences, since each takes a page of 2 MiB. */
#define FENCE_MAX_BUFFERS 64
#define SAVE_MAX_COUNT 256

enum {
    COPY_PAINT = 1 << 0,  /* write its guards first; otherwise they must already be whole */
    COPY_FILL = 1 << 1,   /* from `source`, or with zeros */
    COPY_HIDDEN = 1 << 2, /* it is not mapped when the batch closes */
};

/* One buffer, in the slab or not. Addresses are as the GPU sees them, and multiples of 16. */
typedef struct {
    uint64_t address, size_bytes;
    uint64_t source, destination; /* in host memory, or 0 */
    uint32_t seed;                /* of its guards' pattern */
    uint32_t flags;
} CopyDescriptor;

/* Which of a copy descriptor's guards were found broken. */
typedef struct {
    uint8_t earlier; /* either, before the batch began */
    uint8_t before, after;
} GuardResult;

/* The bytes on one side of a fenced buffer, and those of them that were found changed. */
typedef struct {
    uint64_t address, size_bytes;
    uint64_t bias; /* added to an address, to give the place in the pattern */
    unsigned long long count, first_inverted, last; /* offsets from `address` */
} Slack;

typedef struct {
    uint64_t source, destination, size_bytes;
    uint64_t spoiled; /* the address of the mark's flag, or 0 if the guards are not to be checked */
    uint32_t seed;    /* of the guards */
} SaveCopy;

/* In pinned memory. */
typedef struct {
    uint64_t any_guard_broken;
    GuardResult guards[SLAB_MAX_COPIES];
    CopyDescriptor copies[SLAB_MAX_COPIES];
    SaveCopy saves[SAVE_MAX_COUNT];
    Slack slacks[2 * FENCE_MAX_BUFFERS];
} SlabHeader;

/* How many times slab_open() has run and slab_close() or slab_mark() has finished on one stream
 * slot. After a fault no later kernel of the stream runs, so a count that is reached shows that all
 * before it succeeded. It is in pinned memory, and the GPU writes two fields in one store. */
typedef struct __attribute__((aligned(64))) {
    uint64_t count;
    uint64_t elapsed_ns; /* since the batch opened */
    /* Set by slab_save(), before the batch opens, if a resident's guards were broken already. */
    uint64_t saves_are_spoiled;
} Mark;

/* In device memory, so that the kernels' arguments can stay the same from batch to batch. */
typedef struct {
    uint64_t count, opened_ns;
    uint32_t blocks_done;
} MarkState;

/* The one argument of slab_open(), slab_close() and slab_mark(), for a range of the descriptors. */
typedef struct {
    uint64_t header, mark, mark_state;
    uint32_t first, count;
    uint64_t batch_goes_on; /* another of these kernels follows on the same stream */
    CopyDescriptor copies[SLAB_INLINE_COPIES]; /* the first few of that range */
} SlabArgument;
