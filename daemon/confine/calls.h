/* The system calls that a confined process may make, as a seccomp filter. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Binds every thread of the process. A call that is not allowed fails with EPERM. */
bool calls_restrict(bool dumps_core, GError **error);
