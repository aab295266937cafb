/* Capabilities and Landlock belong to a thread, and a preloaded tool such as compute-sanitizer
 * starts threads before main(). One that was left out would be a way round both. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Has every thread of the process call `act`, which returns 0 or an errno value, and must be safe
 * in a signal handler. `what` is for the error. */
bool threads_each(int (*act)(int argument), int argument, const char *what, GError **error);
