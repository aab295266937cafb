/* What a connection holds, each by an id that means nothing on any other connection. Releasing one
 * only takes its id away: it lasts for as long as a job uses it. */
#pragma once

#include "daemon/server/request.h"

void holdings_init(Connection *connection);
void holdings_clear(Connection *connection);
bool holdings_release(Connection *connection, uint64_t id, GError **error);

/* A region is a client's shared memory. Takes `fd`, and returns the region's id or 0. */
uint64_t region_add(Connection *connection, int fd, GError **error);
/* The region, if it has this range. */
Asset *region_find(Connection *connection, uint64_t id, uint64_t offset, uint64_t size_bytes,
                   GError **error);

/* Unless it fails at once, calls `done` later with the module's id and hash, or with an error. */
typedef void (*ModuleLoaded)(uint64_t id, const char *hash, const GError *error, void *data);
bool module_add(Connection *connection, uint64_t region, uint64_t offset, uint64_t size_bytes,
                ModuleLoaded done, void *data, GError **error);
const ModuleSource *module_find(Connection *connection, uint64_t id, GError **error);

/* ---- residents.c ---------------------------------------------------------------------------- */

typedef struct {
    Resident resident;
    unsigned gpu;
    unsigned refs;
    Charge charge;
} HeldResident;

bool resident_create(Request *request, GError **error);
HeldResident *resident_find(Connection *connection, uint64_t id, GError **error);
void resident_ref(HeldResident *held);
void resident_unref(HeldResident *held);
