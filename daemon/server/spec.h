/* What the server is started with. It belongs to main(), whose thread becomes the loop thread. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/confine/confine.h"
#include "daemon/server/listener.h"
#include "daemon/worker/executor_proxy.h"

typedef struct {
    const Config *config;
    const DeviceList *devices;
    const Confinement *confinement;
    ExecutorOptions executors;
    unsigned spare_cores; /* for clients to spin on */
    Listener *listener;
    /* Called once clients can be served. */
    void (*ready)(void *data);
    /* Called on SIGHUP. Returns whether `config` has changed. */
    bool (*reload)(void *data);
    void *data;
} ServerSpec;
