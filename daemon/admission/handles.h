/* What a connection holds, each by an id that means nothing on any other connection. Releasing one
 * only takes its id away: it lasts for as long as a job uses it. For the loop thread. */
#pragma once

#include "daemon/admission/regions.h"

void client_init(Client *client, Admission *admission, uid_t uid);
/* Gives it a domain of its own. It has had no job. */
void client_make_private(Client *client);
/* Its jobs have ended. Releases all that it holds. */
void client_clear(Client *client);

bool handles_release(Client *client, uint64_t id, GError **error);

/* region_register(), for which spare copies of residents make way. */
uint64_t region_add(Client *client, int fd, GError **error);

/* Unless it fails at once, calls `done` later with the module's id and source, or with an error. */
typedef void (*ModuleLoaded)(uint64_t id, const ModuleSource *source, const GError *error,
                             void *data);
bool module_add(Client *client, uint64_t region, uint64_t offset, uint64_t size_bytes,
                ModuleLoaded done, void *data, GError **error);
const ModuleSource *module_find(Client *client, uint64_t id, GError **error);
