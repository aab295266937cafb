/* Reading residents off a GPU that is set aside. No executor starts there, but its copy engines may
 * still work, so a helper process tries with them alone. One runs at a time. For the loop thread.
 */
#pragma once

#include "daemon/admission/residents.h"

typedef struct Rescue Rescue;

/* For a resident's latest copy, at rest. Returns false if it must be asked again later. Otherwise
 * the copy `is_being_rescued` until that has ended, and if it went well, the resident then has a
 * current copy in host memory. */
bool rescue_add(ResidentCopy *copy);
/* Sets to work on those that have been added. */
void rescue_start(Admission *admission);
/* Cuts short the one that is running, if any, and waits for it. */
void rescue_stop(Admission *admission);
