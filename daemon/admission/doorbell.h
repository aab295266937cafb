/* A user's doorbell: an eventfd that the user's clients ring as they wake the daemon, and that the
 * user's executors sleep on, so that both wake at once and not one after the other. It lasts while
 * a client holds it. For the loop thread. */
#pragma once

#include "daemon/admission/client.h"

/* Returns its descriptor, which stays the daemon's, or -1. client_clear() lets go of it. */
int doorbell_hold(Client *client, GError **error);
