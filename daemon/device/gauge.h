/* Asking NVML what every program, and not only the daemon, is using of the GPUs. That is done in a
 * child process, since NVML can hang on a GPU that is failing, and keeps the GPUs open. */
#pragma once

#include "daemon/device/devices.h"

#define NVML_LIBRARY "libnvidia-ml.so.1"
#define GAUGE_MAX_PROCESSES 64

typedef struct {
    char uuid[UUID_TEXT_BYTES]; /* given; empty past the last GPU */
    bool is_known;
    int busy_percent; /* -1 if the GPU does not say */
    uint64_t free_bytes;
    /* In a container, these may be the host's pids, or missing. */
    unsigned process_count;
    struct {
        uint32_t pid;
        uint64_t used_bytes;
    } processes[GAUGE_MAX_PROCESSES];
} GaugeReading;

typedef struct {
    char failure[256]; /* why NVML, or one of the GPUs, could not be read */
    GaugeReading gpus[PROTOCOL_MAX_DEVICES];
} GaugeSheet;

/* Its argument is NVML's library; its descriptors are a socket and a GaugeSheet. For each byte that
 * comes on the socket, it fills the sheet in and sends the byte back. */
int gauge_child_main(char **arguments);
