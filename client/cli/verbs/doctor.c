/* gpuq doctor: follows a job's path from the driver to a result, and says how to mend each break.
 */
#include "client/cli/text.h"
#include "client/cli/verbs.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define OLDEST_DRIVER 12040
#define VALUES 256
#define QUEUE_LIMIT_MS 20000

/* out[i] = 3 * in[i] + i */
static const char KERNEL[] =
    ".version 7.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry gpuq_doctor(.param .u64 source, .param .u64 destination) {\n"
    "  .reg .b32 %r<4>;\n  .reg .b64 %rd<6>;\n"
    "  ld.param.u64 %rd1, [source];\n  ld.param.u64 %rd2, [destination];\n"
    "  mov.u32 %r1, %tid.x;\n  mul.wide.u32 %rd3, %r1, 4;\n"
    "  add.s64 %rd4, %rd1, %rd3;\n  add.s64 %rd5, %rd2, %rd3;\n"
    "  ld.u32 %r2, [%rd4];\n  mad.lo.s32 %r3, %r2, 3, %r1;\n  st.u32 [%rd5], %r3;\n"
    "  ret;\n}\n";

typedef enum {
    PASSED,
    WARNED,
    FAILED,
} Verdict;

typedef struct {
    Command *command;
    cJSON *checks;
    unsigned failures;
} Visit;

/* `fix` may be NULL. */
G_GNUC_PRINTF(5, 6)
static void note(Visit *visit, Verdict verdict, const char *subject, const char *fix,
                 const char *format, ...)
{
    static const char *const VERDICTS[] = {"ok", "warning", "failed"};
    cJSON *check = cJSON_CreateObject();
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    cJSON_AddStringToObject(check, "check", subject);
    cJSON_AddStringToObject(check, "result", VERDICTS[verdict]);
    cJSON_AddStringToObject(check, "message", message);
    cJSON_AddStringToObject(check, "fix", fix ?: "");
    cJSON_AddItemToArray(visit->checks, check);
    visit->failures += verdict == FAILED;
    if (visit->command->json)
        return;
    print_line(stdout, "%-8s %-8s %s", VERDICTS[verdict], subject, message);
    if (fix)
        print_line(stdout, "%18sFix: %s", "", fix);
    fflush(stdout);
}

/* Only the daemon needs a driver, so with one that works, its lack here is no fault. */
static void check_driver(Visit *visit, bool served)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*get_version)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL;
    int version = 0;

    if (get_version && get_version(&version) == 0 && version >= OLDEST_DRIVER)
        note(visit, PASSED, "driver", NULL, "supports CUDA %d.%d", version / 1000,
             version % 1000 / 10);
    else if (served)
        note(visit, PASSED, "driver", NULL, "the daemon has one, and clients need none");
    else if (version > 0)
        note(visit, FAILED, "driver", "install NVIDIA's driver, release 550 or later",
             "supports CUDA %d.%d, and gpuqd needs 12.4", version / 1000, version % 1000 / 10);
    else
        note(visit, FAILED, "driver",
             "install NVIDIA's driver, start the container with GPUs, or use `gpuqd --simulate 1`",
             "%s", library ? "libcuda.so.1 is a stub, or is damaged" : dlerror());
}

static void check_device_files(Visit *visit)
{
    static const char *const FILES[] = {"/dev/nvidiactl", "/dev/nvidia-uvm"};
    const char *visible = g_getenv("CUDA_VISIBLE_DEVICES");
    bool is_wsl = access("/dev/dxg", F_OK) == 0;

    for (size_t i = 0; !is_wsl && i < G_N_ELEMENTS(FILES); i++) {
        if (access(FILES[i], R_OK | W_OK) == 0)
            note(visit, PASSED, "devices", NULL, "%s can be used", FILES[i]);
        else
            note(visit, FAILED, "devices",
                 errno == ENOENT ? "load the driver's modules, as root: nvidia-modprobe -c 0 -u"
                                 : "add the daemon's user to the group that owns the file",
                 "%s: %s", FILES[i], g_strerror(errno));
    }
    if (visible)
        note(visit, WARNED, "devices", "unset it, or compare it with `nvidia-smi -L`",
             "CUDA_VISIBLE_DEVICES is '%s', which hides every other GPU", visible);
}

/* The reason for a refusal is the library's; this adds who would be let in. */
static void explain_refusal(Visit *visit, const char *path, const GError *error)
{
    bool denied = g_error_matches(error, STATUS_ERROR, GPUQ_DENIED);
    g_autofree char *fix = NULL;
    struct stat file;

    if (denied && path && stat(path, &file) == 0)
        fix = g_strdup_printf("it has mode %04o, owner %u and group %u; %s", file.st_mode & 07777,
                              file.st_uid, file.st_gid,
                              file.st_mode & S_IWGRP ? "join that group, and log in again"
                                                     : "have its owner set daemon.socket_group");
    note(visit, FAILED, "socket",
         fix
             ?: denied ? "join the socket's group (usermod -aG gpuq USER), and log in again"
            : path     ? "start gpuqd on that socket, or correct --socket or $GPUQ_SOCKET"
                   : "mend what fails below, or start the service: systemctl start gpuqd.socket",
         "%s", error->message);
}

static void check_socket(Visit *visit, const char *path)
{
    struct stat file;

    if (path && stat(path, &file) == 0 && (file.st_mode & S_IWOTH))
        note(visit, WARNED, "socket", "let in one group only, with mode 0660",
             "%s lets every user run code on the GPUs", path);
    else
        note(visit, PASSED, "socket", NULL, "connected%s%s", path ? " to " : "", path ?: "");
}

static void check_daemon(Visit *visit, const cJSON *status)
{
    const char *version = member_text(status, "version");

    if (g_str_equal(version, gpuq_version()))
        note(visit, PASSED, "version", NULL, "gpuqd and gpuq are both %s", version);
    else
        note(visit, WARNED, "version", "restart the daemon, if it has been upgraded",
             "gpuqd is %s, and gpuq is %s", version, gpuq_version());
    if (member_is_true(status, "simulated"))
        note(visit, WARNED, "driver", "for real ones, remove --simulate or daemon.simulate",
             "the GPUs are simulated");
    else
        check_driver(visit, true);
}

static void check_confinement(Visit *visit, const cJSON *confinement)
{
    static const struct {
        const char *name, *denies;
    } LAYERS[] = {
        {"landlock", "the store, users' files and other processes' memory"},
        {"seccomp", "new sockets and programs, and signalling or tracing other processes"},
    };

    for (size_t i = 0; confinement && i < G_N_ELEMENTS(LAYERS); i++) {
        const cJSON *layer = member(confinement, LAYERS[i].name);

        if (member_is_true(layer, "in_force"))
            note(visit, PASSED, LAYERS[i].name, NULL, "keeps executors and compilers from %s",
                 LAYERS[i].denies);
        else
            note(visit, WARNED, LAYERS[i].name, member_text(layer, "remedy"),
                 "does not keep executors from %s: %s", LAYERS[i].denies,
                 member_text(layer, "reason"));
    }
}

static void check_nvml(Visit *visit, const char *failure)
{
    if (*failure)
        note(visit, WARNED, "nvml",
             "see whether `nvidia-smi` works; a container needs the driver capability `utility`",
             "what other programs use may not be shown: %s", failure);
}

static gpuq_job *known_job(gpuq_client *client, const char *uuid, const uint32_t *in, uint32_t *out)
{
    gpuq_job *job = gpuq_job_new(client);
    gpuq_module *module = NULL;

    gpuq_module_load(client, KERNEL, strlen(KERNEL), &module);

    gpuq_launch *launch = gpuq_job_launch(job, module, "gpuq_doctor");
    gpuq_launch_block(launch, VALUES, 1, 1);
    gpuq_arg_buffer(launch, 0, gpuq_buffer_in(job, in, VALUES * sizeof *in), 0);
    gpuq_arg_buffer(launch, 1, gpuq_buffer_out(job, out, VALUES * sizeof *out), 0);
    gpuq_job_pin(job, uuid);
    gpuq_job_priority(job, INT32_MAX);
    gpuq_job_queue_limit(job, QUEUE_LIMIT_MS);
    gpuq_module_free(module);
    return job;
}

static void check_gpu(Visit *visit, const cJSON *device, bool is_paused)
{
    static const char HARDWARE[] = "look for Xid errors in `dmesg`, and at `nvidia-smi -q`";
    g_autofree char *subject = g_strdup_printf("GPU %.0f", member_number(device, "index"));
    uint32_t in[VALUES], out[VALUES] = {0};
    unsigned wrong = 0;

    if (member_text(device, "reason")[0]) {
        const char *remedy = member_text(device, "remedy");

        note(visit, FAILED, subject, *remedy ? remedy : HARDWARE, "is %s: %s",
             g_str_equal(member_text(device, "health"), "full") ? "full" : "set aside",
             member_text(device, "reason"));
        return;
    }
    if (member_is_true(device, "one_context"))
        note(visit, WARNED, subject, "nvidia-smi -c DEFAULT, and then restart the daemon",
             "its compute mode allows one context, so executors take turns, which is slow");
    if (is_paused) {
        note(visit, FAILED, subject, "gpuq resume", "was not tried, as the daemon is paused");
        return;
    }
    if (member_is_true(device, "draining")) {
        g_autofree char *fix =
            g_strdup_printf("gpuq resume --device %.0f", member_number(device, "index"));

        note(visit, WARNED, subject, fix, "was not tried, as it is draining");
        return;
    }
    for (unsigned i = 0; i < VALUES; i++)
        in[i] = g_random_int();

    gpuq_job *job = known_job(visit->command->client, member_text(device, "uuid"), in, out);
    gpuq_status status = gpuq_run(job);
    for (unsigned i = 0; i < VALUES; i++)
        wrong += out[i] != 3 * in[i] + i;
    if (status == GPUQ_INVALID && g_getenv("GPUQ_DEVICES"))
        note(visit, WARNED, subject, "unset GPUQ_DEVICES", "was not tried: %s", gpuq_last_error());
    else if (status != GPUQ_OK)
        note(visit, FAILED, subject,
             status == GPUQ_BUSY ? "if it is draining, `gpuq resume`; otherwise wait for your jobs"
             : status == GPUQ_EXPIRED ? "see what holds the GPU, with `gpuq top` and `nvidia-smi`"
                                      : "read the daemon's log: journalctl -u gpuqd, or SOCKET.log",
             "a known kernel ended as %s: %s", gpuq_status_name(status), gpuq_last_error());
    else if (wrong > 0)
        note(visit, FAILED, subject, HARDWARE, "a known kernel got %u of %d values wrong", wrong,
             VALUES);
    else
        note(visit, PASSED, subject, NULL, "%s, sm_%.0f, %s: a known kernel gave the right answer",
             member_text(device, "name"), member_number(device, "sm"),
             format_size(member_number(device, "memory_bytes")).text);
    gpuq_job_free(job);
}

static bool run(Command *command, GError **error)
{
    if (!command_parse(command, 0, 0, error))
        return false;

    const char *variable = g_getenv("GPUQ_SOCKET");
    const char *path = command->socket_path ?: variable && *variable ? variable : NULL;
    g_autoptr(GError) refusal = NULL;
    Visit visit = {command, cJSON_CreateArray(), 0};
    const cJSON *device;

    command->queue_limit_ms = QUEUE_LIMIT_MS;

    g_autoptr(cJSON) status = command_request(command, "{\"op\":\"status\"}", &refusal);
    if (status) {
        check_socket(&visit, path);
        check_daemon(&visit, status);
        check_confinement(&visit, member(status, "confinement"));
        check_nvml(&visit, member_text(status, "nvml_error"));
        cJSON_ArrayForEach(device, member(status, "devices"))
            check_gpu(&visit, device, member_is_true(status, "paused"));
    } else {
        explain_refusal(&visit, path, refusal);
        if (refusal->code == GPUQ_DISCONNECTED) {
            check_driver(&visit, false);
            check_device_files(&visit);
        }
    }

    gpuq_status verdict = refusal          ? (gpuq_status)refusal->code
                          : visit.failures ? GPUQ_CHECK_FAILED
                                           : GPUQ_OK;
    g_autoptr(cJSON) outcome = outcome_new(verdict, visit.failures ? "some checks failed" : "", "");
    cJSON_AddItemToObject(outcome, "checks", visit.checks);
    if (command->json)
        print_json(outcome);
    command_note_status(command, verdict);
    return true;
}

const Verb verb_doctor = {
    .name = "doctor",
    .summary = "Check the driver, the socket and each GPU, and say what to fix",
    .usage = "[--json]",
    .run = run,
};
