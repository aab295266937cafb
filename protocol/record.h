/* The job record: one flat, little-endian block with no pointers. It is encoded once, and the same
 * bytes go from the client to the GPU's executor. It has no state, and any thread calls it.
 *
 *   Record | uint64_t modules[] | RecordBuffer[] | steps | labels
 *   step:  RecordStep | Relocation[] | uint32_t argument_sizes[] | name, NUL | argument bytes
 *
 * Every step starts on a multiple of 8. Reserved fields are zero. */
#pragma once

#include "protocol/status.h"

#include <stddef.h>
#include <stdint.h>

#define RECORD_VERSION 1
#define RECORD_MAX_BYTES ((size_t)4 << 20)
#define RECORD_MAX_MODULES 64
#define RECORD_MAX_BUFFERS 1024
#define RECORD_MAX_STEPS 32768
#define RECORD_MAX_ARGUMENTS 8192
#define RECORD_MAX_ARGUMENT_BYTES 32764
#define RECORD_MAX_NAME_BYTES 16384
#define RECORD_MAX_LABEL_BYTES 256
#define RECORD_MAX_BUFFER_BYTES (UINT64_C(1) << 48)
#define RECORD_MAX_TIME_MS (UINT64_C(1) << 40)
#define RECORD_MAX_REPEATS 10000
#define RECORD_DEFAULT_TIMEOUT_MS 60000
#define RECORD_STACK_UNIT_BYTES 16
#define RECORD_DEFAULT_STACK_BYTES 1024
#define RECORD_MAX_STACK_BYTES (512 << 10)
#define RECORD_HEAP_UNIT_BYTES (UINT64_C(1) << 20)
#define RECORD_DEFAULT_HEAP_BYTES (8 * RECORD_HEAP_UNIT_BYTES)
#define RECORD_MAX_HEAP_BYTES (UINT16_MAX * RECORD_HEAP_UNIT_BYTES)

enum {
    RECORD_INSPECT = 1 << 0, /* run nothing; the log describes the first module, as JSON */
    RECORD_CHECK = 1 << 1,
    RECORD_FLUSH_L2 = 1 << 2, /* before each timed run */
    /* With RECORD_CHECK: the outputs that a referee judges start as poison, and the first wrong run
     * is the last. If further runs show that the kernel only needs zeros, the runs
     * begin again as if with RECORD_TIME_ZEROING. */
    RECORD_REQUIRE_WRITTEN = 1 << 3,
    RECORD_NO_LOCATION = 1 << 4,  /* it is not run again to find where it failed */
    RECORD_TIME_ZEROING = 1 << 8, /* the outputs are zeroed inside each timed run */
    RECORD_SANITIZER_SHIFT = 9,
    RECORD_SANITIZER = 7 << RECORD_SANITIZER_SHIFT, /* a Sanitizer */
    /* The timeout was asked for, although it equals the default. Only for a daemon whose hello has
     * "max_timeout_ms". */
    RECORD_OWN_TIMEOUT = 1 << 12,
    /* It stands for a job that its client gave up, and is refused, which damages its residents. */
    RECORD_WITHDRAWN = 1 << 13,
    /* With RECORD_WITHDRAWN: earlier jobs did part of that writing, so nothing can be recovered. */
    RECORD_HALF_WRITTEN = 1 << 14,
    RECORD_KNOWN_FLAGS = RECORD_INSPECT | RECORD_CHECK | RECORD_FLUSH_L2 | RECORD_REQUIRE_WRITTEN |
                         RECORD_TIME_ZEROING | RECORD_SANITIZER | RECORD_NO_LOCATION |
                         RECORD_OWN_TIMEOUT | RECORD_WITHDRAWN | RECORD_HALF_WRITTEN,
};

/* The tools of compute-sanitizer. */
typedef enum {
    SANITIZER_NONE,
    SANITIZER_MEMCHECK,
    SANITIZER_RACECHECK,
    SANITIZER_INITCHECK,
    SANITIZER_SYNCCHECK,
    SANITIZER_COUNT,
} Sanitizer;

/* NULL for what is not a tool. */
static inline const char *sanitizer_name(Sanitizer tool)
{
    static const char *const NAMES[] = {NULL, "memcheck", "racecheck", "initcheck", "synccheck"};

    return (unsigned)tool < SANITIZER_COUNT ? NAMES[tool] : NULL;
}

typedef struct {
    uint64_t tag; /* the client's own, returned in the result */
    uint16_t version;
    uint16_t flags;
    uint32_t size_bytes;
    uint64_t timeout_ms;
    uint64_t queue_limit_ms; /* 0: none */
    int32_t priority;
    int32_t device; /* an index, or -1 for any */
    uint32_t module_count;
    uint32_t buffer_count;
    uint32_t step_count;
    uint32_t repeats;     /* timed runs; 0 for a job that is not timed */
    uint32_t warmups;     /* untimed runs before those */
    uint16_t stack_units; /* of RECORD_STACK_UNIT_BYTES, for each thread; 0: the default */
    uint16_t heap_units;  /* of RECORD_HEAP_UNIT_BYTES; 0: the default */
} Record;

typedef enum {
    BUFFER_TEMPORARY, /* in, out, inout or scratch, according to its transfers */
    BUFFER_RESIDENT,
    BUFFER_VERDICT,
} BufferKind;

typedef enum {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_REPLACE, /* write without regard to what was there, which mends a damaged resident */
} Access;

/* A copy between a client's region and a buffer. It is absent if `size_bytes` is 0. */
typedef struct {
    uint64_t region;
    uint64_t region_offset;
    uint64_t buffer_offset;
    uint64_t size_bytes;
} Transfer;

typedef struct {
    uint8_t kind;
    uint8_t access;        /* of a resident */
    uint16_t status;       /* of a verdict */
    uint32_t label_offset; /* of a verdict: a string in the record */
    uint64_t size_bytes;
    uint64_t resident;
    Transfer source;      /* before the first step */
    Transfer destination; /* after the last */
} RecordBuffer;

typedef enum {
    STEP_LAUNCH,
    STEP_COPY,   /* `copy_bytes` to the first relocation's address from the second's */
    STEP_SYMBOL, /* `copy_bytes` to the module's variable `name` from the relocation's address */
} StepKind;

enum {
    STEP_COOPERATIVE = 1 << 0,
    /* In a job that is checked or timed, a launch or copy that prepares each run or judges it, and
     * is not timed. Such steps come before all the others, or after. A buffer that only they name
     * is filled once, and is out of the others' reach. If one of those is an output, it is the
     * referee's report: its first 8 bytes are cleared before each run, and set if that was wrong.
     */
    STEP_REFEREE = 1 << 1,
    STEP_READ_BACK = 1 << 2, /* a STEP_SYMBOL copies the other way, out of the variable */
};

typedef struct {
    uint32_t size_bytes; /* with all that follows, up to the next step */
    uint16_t kind;
    uint16_t flags;
    uint32_t module;     /* an index into the record's modules */
    uint32_t name_bytes; /* without the NUL; 0 names a module's only kernel */
    uint32_t grid[3], block[3];
    uint32_t cluster[3]; /* zeros: none */
    uint32_t shared_bytes;
    uint32_t relocation_count;
    uint32_t argument_count;
    uint64_t copy_bytes;
} RecordStep;

typedef enum {
    RELOCATE_ADDRESS,    /* writes 8 bytes */
    RELOCATE_TENSOR_MAP, /* replaces a TensorMapSpec with the map that it describes */
} RelocationKind;

typedef struct {
    uint32_t at; /* an offset into the step's argument bytes */
    uint16_t kind;
    uint16_t buffer;
    uint64_t buffer_offset;
} Relocation;

#define TENSOR_MAP_BYTES 128
#define TENSOR_MAP_MAX_RANK 5

typedef struct {
    uint64_t dims[TENSOR_MAP_MAX_RANK];
    uint64_t strides_bytes[TENSOR_MAP_MAX_RANK - 1];
    uint32_t box[TENSOR_MAP_MAX_RANK];
    uint32_t element_strides[TENSOR_MAP_MAX_RANK];
    uint16_t data_type, rank, interleave, swizzle, l2_promotion, oob_fill;
    uint32_t reserved;
} TensorMapSpec;

_Static_assert(sizeof(Record) == 64 && sizeof(RecordBuffer) == 88 && sizeof(RecordStep) == 72 &&
                   sizeof(Relocation) == 16 && sizeof(TensorMapSpec) == TENSOR_MAP_BYTES,
               "the layout is part of the protocol");

/* Checks all that can be checked without knowing the connection or the GPU. `record` is 8-byte
 * aligned and private. The accessors below are for records that have passed. */
bool record_validate(const Record *record, size_t size_bytes, Refusal *refusal);
/* Whether the record is sound as far as its table of buffers, whatever the rest may be. */
bool record_has_buffer_table(const Record *record, size_t size_bytes);

/* Whether none of the buffers that name the resident may write it. */
bool record_only_reads(const Record *record, uint64_t resident);

/* Whether all that the job does is to copy residents to the host. */
bool record_only_downloads(const Record *record);

/* Whether the job is checked or timed. */
static inline bool record_is_tuned(const Record *record)
{
    return (record->flags & RECORD_CHECK) || record->repeats > 0;
}

static inline Sanitizer record_sanitizer(const Record *record)
{
    return (Sanitizer)((record->flags & RECORD_SANITIZER) >> RECORD_SANITIZER_SHIFT);
}

static inline uint32_t record_runs(const Record *record)
{
    return record->repeats > 0 ? record->warmups + record->repeats : 1;
}

static inline uint32_t record_stack_bytes(const Record *record)
{
    return record->stack_units ? record->stack_units * RECORD_STACK_UNIT_BYTES
                               : RECORD_DEFAULT_STACK_BYTES;
}

static inline uint64_t record_heap_bytes(const Record *record)
{
    return record->heap_units ? record->heap_units * RECORD_HEAP_UNIT_BYTES
                              : RECORD_DEFAULT_HEAP_BYTES;
}

/* These round up, and refuse a size that is past the limit. 0 asks for the default. */
bool record_set_stack(Record *record, uint64_t size_bytes, Refusal *refusal);
bool record_set_heap(Record *record, uint64_t size_bytes, Refusal *refusal);

static inline bool range_fits(uint64_t offset, uint64_t size_bytes, uint64_t limit_bytes)
{
    return offset <= limit_bytes && size_bytes <= limit_bytes - offset;
}

static inline uint64_t round_up(uint64_t value, uint64_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline size_t record_tables_bytes(size_t module_count, size_t buffer_count)
{
    return sizeof(Record) + module_count * sizeof(uint64_t) + buffer_count * sizeof(RecordBuffer);
}

static inline uint64_t step_bytes(uint64_t relocation_count, uint64_t argument_count,
                                  uint64_t name_bytes, uint64_t argument_bytes)
{
    return round_up(sizeof(RecordStep) + relocation_count * sizeof(Relocation) +
                        argument_count * sizeof(uint32_t) + name_bytes + 1 + argument_bytes,
                    8);
}

/* Like strchr(), these take a constant record and serve those who are writing one too. */

static inline uint64_t *record_modules(const Record *record)
{
    return (uint64_t *)(record + 1);
}

static inline RecordBuffer *record_buffers(const Record *record)
{
    return (RecordBuffer *)(record_modules(record) + record->module_count);
}

static inline const char *record_label(const Record *record, const RecordBuffer *verdict)
{
    return (const char *)record + verdict->label_offset;
}

static inline RecordStep *record_first_step(const Record *record)
{
    return (RecordStep *)(record_buffers(record) + record->buffer_count);
}

static inline RecordStep *step_next(const RecordStep *step)
{
    return (RecordStep *)((char *)step + step->size_bytes);
}

static inline Relocation *step_relocations(const RecordStep *step)
{
    return (Relocation *)(step + 1);
}

static inline uint32_t *step_argument_sizes(const RecordStep *step)
{
    return (uint32_t *)(step_relocations(step) + step->relocation_count);
}

static inline char *step_name(const RecordStep *step)
{
    return (char *)(step_argument_sizes(step) + step->argument_count);
}

static inline char *step_arguments(const RecordStep *step)
{
    return step_name(step) + step->name_bytes + 1;
}
