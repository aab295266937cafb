/* The daemon's own jobs, which make memory for a resident's copies and fill it. They are ordered,
 * repeated and spoiled by the same rules as any job. For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

/* A job with no steps, whose one buffer is all of a resident. It has the highest priority, since it
 * is other jobs, perhaps on other GPUs, that wait for it. */
typedef struct {
    Record head;
    RecordBuffer buffer;
} ResidentRecord;

ResidentRecord resident_record(uint64_t id, uint64_t size_bytes, Access access, unsigned gpu);

/* A job that copies all of one resident to another of its size. */
typedef struct {
    Record head;
    RecordBuffer buffers[2];
    RecordStep copy;
    Relocation ends[2];
    char name[8];
} CopyRecord;

CopyRecord copy_record(uint64_t to, uint64_t from, uint64_t size_bytes, unsigned gpu);

/* Whether a move to that GPU would go straight from the resident's latest copy. */
bool move_is_direct(const HeldResident *held, unsigned gpu);
/* Adds a copy that is not current. If its chunk is new, it `is_unmade` until a job has ended. */
bool move_make_copy(HeldResident *held, unsigned gpu, uint64_t shared_bytes, GError **error);
/* Adds a copy in host memory, if there is none. */
bool move_make_host_copy(HeldResident *held, GError **error);
/* Submits what it takes for a copy that exists to be current for the next job. */
bool move_to(HeldResident *held, unsigned gpu, GError **error);

/* Has relocation_tend() look after it. */
void move_note_scattered(HeldResident *held);
