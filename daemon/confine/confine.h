/* What keeps an executor or a compiler, should a module take it over, from reaching anything else.
 * It has two layers, and a kernel may lack either: files.c, with Landlock, and calls.c, with
 * seccomp. The daemon finds out once which of them work, and a child that then cannot apply one of
 * those does not go on. */
#pragma once

#include "daemon/confine/files.h"

typedef enum {
    CONFINE_AUTO, /* as much as the kernel allows */
    CONFINE_REQUIRED,
    CONFINE_OFF,
} ConfineChoice;

typedef enum {
    LAYER_LANDLOCK,
    LAYER_SECCOMP,
    LAYER_COUNT,
} Layer;

typedef struct {
    /* Why a layer is not in force. Both are empty if it is. */
    struct {
        char reason[160];
        const char *remedy;
    } lacks[LAYER_COUNT];
} Confinement;

const char *layer_name(Layer layer);

static inline bool confinement_has(const Confinement *confinement, Layer layer)
{
    return !confinement->lacks[layer].reason[0];
}

/* ---- For the daemon, before any thread starts ----------------------------------------------- */

/* Tries each layer in a child, and tells later children through the environment which to apply. */
bool confine_plan(Confinement *confinement, ConfineChoice choice, bool has_children,
                  GError **error);
/* That child. Its argument is a layer's name. */
int confine_child_main(char **arguments);

/* ---- For an executor or a compiler ---------------------------------------------------------- */

/* Before the driver is initialised, so that its threads are born confined. */
bool confine_begin(const Needs *needs, GError **error);
/* Once the driver has made the sockets that it wants, and before anything of a client's is read. */
bool confine_finish(const Needs *needs, GError **error);
