/* Named residents. Each user's belong to a keeper: a client of the daemon's own, which outlasts
 * that user's connections and runs the moves that any of them need. For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

/* Reads and checks a request's "name", and leaves `name` as it is if there is none. */
bool names_read(const Request *request, const char **name, GError **error);
/* A new resident of the client's user, with a reference for the caller. Fails if the name is taken.
 * `note` is the clients' own, and may be NULL. A draft takes the name only when it is published. */
HeldResident *names_create(Client *client, const char *name, const char *note, bool is_draft,
                           unsigned gpu, uint64_t size_bytes, GError **error);
/* Frees the name of a resident that could not be made. */
void names_forget(HeldResident *held);

bool names_publish(Request *request, GError **error);
bool names_open(Request *request, GError **error);
bool names_remove(Request *request, GError **error);
bool names_list(Request *request, GError **error);

void names_cancel_moves(Admission *admission, Status status, const char *message);
/* No connection and no job is left. */
void names_clear(Admission *admission);
