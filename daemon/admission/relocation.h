/* What is done for residents between their jobs. For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

/* Until no resident has more copies than it needs, or is where it should not be: drops the spare
 * copies that have gone unused, sends residents home, and takes them off GPUs that are draining. */
void relocation_tend(Admission *admission);
/* Whether that has yet to take a resident off this GPU. */
bool relocation_is_emptying(Admission *admission, unsigned gpu);
