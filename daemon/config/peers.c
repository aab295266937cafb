#include "daemon/config/peers.h"

#include "daemon/executor/copier.h"

#include <unistd.h>

static bool is_offered(const DeviceList *list, unsigned to, unsigned from)
{
    const Device *reader = &list->devices[to], *owner = &list->devices[from];
    /* Only tests present one GPU twice. */
    bool is_same = reader->ordinal == owner->ordinal;

    return to != from && !reader->obstacle && !owner->obstacle &&
           (is_same || (reader->reachable_ordinals & gpu_bit(owner->ordinal)));
}

static GpuMask offered_gpus(const DeviceList *list)
{
    GpuMask gpus = 0;

    for (unsigned to = 0; to < list->count; to++) {
        for (unsigned from = 0; from < list->count; from++)
            gpus |= is_offered(list, to, from) ? gpu_bit(to) | gpu_bit(from) : 0;
    }
    return gpus;
}

static void try_copying_from(DeviceList *list, Copier *copiers, unsigned from)
{
    int fd = copier_make_sample(&copiers[from], from);

    for (unsigned to = 0; to < list->count; to++) {
        if (!is_offered(list, to, from))
            continue;
        if (fd >= 0 && copier_check_sample(&copiers[to], fd, from))
            list->devices[to].peers |= gpu_bit(from);
        else
            g_warning("a test copy from GPU %u to GPU %u did not come out right, so residents "
                      "will make that move through host memory",
                      from, to);
    }
    if (fd >= 0)
        close(fd);
}

void peers_find(DeviceList *list, const char *library)
{
    GpuMask gpus = offered_gpus(list);
    Copier copiers[PROTOCOL_MAX_DEVICES];

    for (GpuMask rest = gpus; rest; rest &= rest - 1)
        copier_start(&copiers[__builtin_ctzll(rest)], library,
                     &list->devices[__builtin_ctzll(rest)]);
    for (GpuMask rest = gpus; rest; rest &= rest - 1)
        try_copying_from(list, copiers, __builtin_ctzll(rest));
    for (GpuMask rest = gpus; rest; rest &= rest - 1)
        copier_stop(&copiers[__builtin_ctzll(rest)]);
}
