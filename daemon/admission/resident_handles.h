/* The handles by which a client names residents. For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

/* An entry of a client's table. It holds a reference. */
typedef struct {
    uint64_t id;
    HeldResident *held;
    Charge charge; /* empty for the first, which the resident pays for */
} ResidentHandle;

ResidentHandle *resident_handle_new(Client *client, HeldResident *held);
void resident_handle_free(void *handle);
/* Jobs that are submitted from now on, and name the handle, get `heir`. */
void resident_take_over(Client *client, uint64_t id, HeldResident *heir);
HeldResident *resident_find(Client *client, uint64_t id, GError **error);
/* The one that the request's "resident" names, if it has been made. */
HeldResident *resident_of_request(const Request *request, GError **error);
