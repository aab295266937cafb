/* The process's device address space: the ranges that kernels and copies may touch. Any thread may
 * call these functions. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Region Region;

/* Addresses that stand for those of one buffer. The region reaches far to both sides of it, so that
 * a stray access is known to have been meant for it. */
typedef struct {
    uint64_t address, size;
    uint64_t target;
    uint64_t read_slack, guard; /* See SimViewSpec. */
    /* The byte of the guard that stray writes spoil, and the value that they leave there. */
    _Atomic uint64_t spoilt_address;
    _Atomic uint8_t spoilt_value;
} View;

struct Region {
    uint64_t base, size;
    uint8_t *bytes;
    View *view; /* A view has no bytes and no device, and is neither readable nor writable. */
    char *name;
    int device;     /* The only GPU whose kernels reach it, or -1 for host memory. */
    bool is_remote; /* Its memory is that of a peer of that GPU. */
    _Atomic bool readable, writable;
    void (*release)(Region *region); /* Gives `bytes` back, after the last reference. */
    _Atomic unsigned references;
};

/* Addresses that no host pointer and no earlier reservation shares, with unmapped space on both
 * sides. They are never used again, so a stale pointer always faults. 0 once none are left. */
uint64_t space_reserve(uint64_t size, uint64_t alignment);

/* Copies `fields`, and returns the address that it gives the view, or 0 if there is no room. */
uint64_t space_add_view(const View *fields, const char *name);

/* Copies `fields`, and takes its name. The space holds the only reference. Returns NULL, and
 * takes nothing, if the range overlaps another. */
Region *space_insert(const Region *fields);

/* A region of new device memory, which holds junk. NULL if the host has none to give. */
Region *space_allocate(int device, uint64_t size, const char *name);

void space_remove(Region *region);

/* A new reference to the region that holds the address, or NULL. */
Region *space_find(uint64_t address);
void region_unref(Region *region);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Region, region_unref)

/* Where the address lies in relation to the nearest region, for a fault's report. */
char *space_describe(uint64_t address);

/* What new device memory is filled with. As a float it is a NaN, and as a pointer it faults. */
enum {
    JUNK_BYTE = 0xff,
};
