/* Which GPUs may copy from which directly. A driver may offer that on a machine whose PCIe switches
 * or IOMMU then deliver the wrong bytes, with no error, so each pair is tried. For main(), before
 * any executor has started. */
#pragma once

#include "daemon/device/devices.h"

/* Sets each device's `peers`. */
void peers_find(DeviceList *list, const char *library);
