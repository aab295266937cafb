/* Finding the GPUs. The list is made once, before any thread starts, and never changes. */
#pragma once

#include "daemon/device/obstacle.h"
#include "protocol/channel.h"
#include "protocol/paths.h"

#include <glib.h>

/* The unit in which the daemon maps and counts device memory. */
#define DEVICE_GRAIN_BYTES (UINT64_C(2) << 20)

/* A set of GPUs, by their indices in the daemon's list. */
typedef uint64_t GpuMask;

static inline GpuMask gpu_bit(unsigned index)
{
    return (GpuMask)1 << index;
}

typedef struct {
    char uuid[UUID_TEXT_BYTES];
    char name[96];
    char pci_address[16]; /* as in "0000:1b:00.0" */
    int ordinal;          /* the driver's, after CUDA_VISIBLE_DEVICES */
    unsigned sm;          /* 90 for compute capability 9.0 */
    unsigned threads;     /* the most that it holds at once */
    unsigned multiprocessors;
    uint64_t memory_bytes;
    Obstacle obstacle;
    GpuMask reachable_ordinals; /* whose memory the driver says that it can map */
    GpuMask peers;              /* those of the daemon's from which a test copy came out right */
} Device;

typedef struct {
    unsigned count;
    unsigned driver_version; /* as 12040 for CUDA 12.4 */
    Device devices[PROTOCOL_MAX_DEVICES];
} DeviceList;

/* Opens the driver in this process. Finding no GPU is an error. */
bool devices_find_here(const char *library, DeviceList *list, GError **error);
/* The same through a child process, so that the daemon never loads the driver. */
bool devices_find(const char *library, DeviceList *list, GError **error);
int devices_child_main(char **arguments);

/* The ordinal of a GPU, in a process that has opened the driver. */
bool devices_locate(const char *uuid, int *ordinal, GError **error);
/* The daemon's environment, narrowed so that the driver starts up for this one GPU only. */
char **devices_environment(const Device *device);
