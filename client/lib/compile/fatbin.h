/* Packs the code for several kinds of GPU into one module, from which the daemon gives each GPU its
 * own. It has no state, and any thread calls it. */
#pragma once

#include "client/lib/compile/fields.h"

/* `parts` holds pairs of TAG_TARGET and TAG_IMAGE. Adds one TAG_IMAGE to `product`. With
 * `is_exact`, no later GPU gets the code of an earlier one. */
void fatbin_pack(Fields *product, const Fields *parts, bool is_exact);
