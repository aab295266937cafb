#include "daemon/confine/confine.h"

#include "daemon/base/child.h"
#include "daemon/base/error.h"
#include "daemon/confine/calls.h"
#include "daemon/confine/threads.h"
#include "protocol/shm.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LAYERS_ENVIRONMENT "GPUQD_CONFINEMENT"

static const struct {
    const char *name, *remedy;
} LAYERS[] = {
    [LAYER_LANDLOCK] = {"landlock", "use Linux 5.13 or later with landlock in its lsm= list, and "
                                    "let a container or service make the landlock_* calls"},
    [LAYER_SECCOMP] = {"seccomp", "use a kernel with seccomp filters, and let a container or "
                                  "service make the seccomp call"},
};

const char *layer_name(Layer layer)
{
    return LAYERS[layer].name;
}

/* ---- In a child ----------------------------------------------------------------------------- */

static bool is_wanted(Layer layer)
{
    return strstr(g_getenv(LAYERS_ENVIRONMENT) ?: "", layer_name(layer));
}

/* The driver lets a process with capabilities change a GPU's settings. */
static int drop_privileges(int unused G_GNUC_UNUSED)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};
    const struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    bool has_none = syscall(SYS_capget, &header, held) == 0 && !memcmp(held, none, sizeof none);

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (!has_none && syscall(SYS_capset, &header, none) < 0))
        return errno;
    return 0;
}

bool confine_begin(const Needs *needs, GError **error)
{
    if (!is_wanted(LAYER_LANDLOCK) && !is_wanted(LAYER_SECCOMP))
        return true;
    /* All users' processes would share the driver's cache of compiled PTX, so one could read the
     * others' code from it, or plant its own. */
    g_setenv("CUDA_CACHE_DISABLE", "1", true);
    files_preload(needs);
    return threads_each(drop_privileges, 0, "cannot give up privileges", error) &&
           (!is_wanted(LAYER_LANDLOCK) || files_restrict(needs, error));
}

bool confine_finish(const Needs *needs, GError **error)
{
    return !is_wanted(LAYER_SECCOMP) || calls_restrict(needs->dumps_core, error);
}

int confine_child_main(char **arguments)
{
    g_autoptr(GError) error = NULL;

    g_setenv(LAYERS_ENVIRONMENT, arguments[0], true);
    if (confine_begin(&(Needs){0}, &error) && confine_finish(&(Needs){0}, &error))
        _exit(0);
    shm_write(CHILD_FIRST_FD, error->message, strlen(error->message), 0);
    _exit(1);
}

/* ---- In the daemon -------------------------------------------------------------------------- */

/* A filter that the daemon is already under may kill whoever tries, so a child does. Only a child
 * that has tried can show that a layer is lacking; anything else is an error. */
static bool try_layer(Confinement *confinement, Layer layer, GError **error)
{
    char *reason = confinement->lacks[layer].reason;
    size_t room_bytes = sizeof confinement->lacks[layer].reason;
    const char *arguments[] = {"confine", layer_name(layer), NULL};
    int fd = shm_create("gpuqd-confinement", room_bytes);
    ChildSpec spec = {.arguments = arguments, .fds = &fd, .fd_count = 1, .output_fd = -1};
    Child child;

    if (fd < 0)
        return fail_errno(error, "cannot create shared memory");

    bool started = child_start(&child, &spec, error);
    g_autofree char *ending = started ? child_reap(&child) : NULL;
    shm_read(fd, reason, room_bytes - 1, 0);
    close(fd);
    if (ending && !reason[0])
        g_snprintf(reason, room_bytes, "a process that tried it %s", ending);
    confinement->lacks[layer].remedy = ending ? LAYERS[layer].remedy : "";
    return started;
}

static void leave_out(Confinement *confinement, Layer layer, const char *reason, const char *remedy)
{
    g_strlcpy(confinement->lacks[layer].reason, reason, sizeof confinement->lacks[layer].reason);
    confinement->lacks[layer].remedy = remedy;
}

bool confine_plan(Confinement *confinement, ConfineChoice choice, bool has_children, GError **error)
{
    g_autoptr(GString) layers = g_string_new("");

    *confinement = (Confinement){0};
    for (Layer layer = 0; layer < LAYER_COUNT; layer++) {
        if (choice == CONFINE_OFF)
            leave_out(confinement, layer, "daemon.confinement is off", "remove that setting");
        else if (!try_layer(confinement, layer, error))
            return false;
        if (confinement_has(confinement, layer))
            g_string_append_printf(layers, "%s ", layer_name(layer));
        else if (choice == CONFINE_AUTO)
            g_message("executors and compilers run without %s: %s", layer_name(layer),
                      confinement->lacks[layer].reason);

        /* Compilers are confined all the same. */
        if (!has_children && choice != CONFINE_OFF)
            leave_out(confinement, layer, "with --isolation thread, kernels run in the daemon",
                      "use --isolation process");
        if (choice == CONFINE_REQUIRED && !confinement_has(confinement, layer))
            return fail(error, STATUS_INVALID,
                        "daemon.confinement is required, but %s cannot be used: %s",
                        layer_name(layer), confinement->lacks[layer].reason);
    }
    g_setenv(LAYERS_ENVIRONMENT, layers->str, true);
    return true;
}
