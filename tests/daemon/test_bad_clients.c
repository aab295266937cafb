/* Whatever a client does, the others do not notice. The fixture checks that all that it held is
 * given back. */
#include "tests/daemon/raw.h"

#include <fcntl.h>
#include <signal.h>

#define STATUS_LINE "{\"op\":\"status\"}\n"

static void test_dies_mid_message(Fixture *f)
{
    static const char LINE[] = "{\"op\":\"region\",\"id\":\"\xc3\xa9\"}\n";

    for (size_t length = 1; length < sizeof LINE; length++) {
        g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
        int fd = shm_create("raw", 4 * KIB);

        g_assert_cmpint(frame_send(talk->fd, LINE, length, &fd, 1), ==, length);
        close(fd);
    }
    trial_run(f->peer, MISCHIEF_NONE);
}

static void hoard_and_wait(void *data)
{
    Daemon *daemon = data;
    Peer *peer = peer_new(daemon, NULL);
    gpuq_resident *resident;

    assert_ok(gpuq_resident_new(peer->client, 8 * MIB, &resident));
    for (int i = 0; i < 200; i++) {
        gpuq_job *job = job_nap(peer, LONG_NAP_MS);

        gpuq_buffer_out(job, gpuq_alloc(peer->client, 256 * KIB), 256 * KIB);
        if (i % 2)
            gpuq_buffer_resident(job, resident, GPUQ_WRITE);
        submitted(job);
    }
    pause();
}

static void test_dies_with_jobs_queued(Fixture *f)
{
    pid_t child = child_start(geteuid(), hoard_and_wait, f->daemon);
    Trial bystander;

    daemon_await(f->daemon, "users.*.jobs", 200);
    await_true(daemon_count(f->daemon, "jobs.running") > 0);
    trial_submit(&bystander, f->peer, MISCHIEF_NONE);
    g_assert_no_errno(kill(child, SIGKILL));
    g_assert_cmpint(process_wait(child), ==, 128 + SIGKILL);
    trial_finish(&bystander);
    daemon_await(f->daemon, "jobs.ended.cancelled", 200);
}

static bool becomes_writable(int fd)
{
    return poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 200) == 1;
}

static void test_never_reads_its_socket(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    gint64 memory_bytes = process_memory_bytes(f->daemon->pid, "RssAnon");
    unsigned sent = 0;

    while (becomes_writable(talk->fd)) {
        sent += frame_send(talk->fd, STATUS_LINE, strlen(STATUS_LINE), NULL, 0) > 0;
        g_assert_cmpuint(sent, <, 100000);
    }
    trial_run(f->peer, MISCHIEF_NONE);
    assert_memory_is_level(f->daemon->pid, memory_bytes, 4 * MIB);
    /* Nothing was dropped, either. */
    while (sent-- > 0)
        assert_reply(conversation_hear(talk), "ok", "");
}

static void test_never_reads_its_results(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    gint64 memory_bytes = process_memory_bytes(f->daemon->pid, "RssAnon");
    RawJob refused = raw_job(raw, 1);
    unsigned sent = 0;

    /* These cost it no quota. */
    refused.module = 0;
    for (int round = 0; round < 4; round++) {
        for (; raw_submit(raw, &refused, sizeof refused); sent++)
            g_assert_cmpuint(sent, <, 100000);
        raw_sync(raw);
    }
    trial_run(f->peer, MISCHIEF_NONE);
    /* The daemon keeps up to 4,096 results, of about 1 KiB each. */
    assert_memory_is_level(f->daemon->pid, memory_bytes, 5 * MIB);
    while (sent-- > 0)
        assert_raw_ends(raw, GPUQ_INVALID, "no module");
}

static void test_sends_a_byte_at_a_time(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);

    for (const char *byte = STATUS_LINE; *byte; byte++) {
        g_assert_cmpint(frame_send(talk->fd, byte, 1, NULL, 0), ==, 1);
        trial_run(f->peer, MISCHIEF_NONE);
    }
    assert_reply(conversation_hear(talk), "ok", "");
}

static void test_releases_what_a_job_needs(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    uint64_t resident = take_number(
        conversation_ask(raw->talk, "{\"op\":\"resident\",\"size\":4,\"device\":\"1\"}"),
        "resident");
    gpuq_job *other_nap = occupy_gpu(f->daemon, f->peer, "1");
    RawJob job = raw_job(raw, 1), on_resident = job;

    on_resident.buffer.kind = BUFFER_RESIDENT;
    on_resident.buffer.access = ACCESS_WRITE;
    on_resident.buffer.resident = resident;
    on_resident.buffer.source = (Transfer){0};
    on_resident.buffer.destination.region_offset = sizeof(uint32_t);
    raw_submit(raw, &job, sizeof job);
    raw_submit(raw, &on_resident, sizeof on_resident);
    assert_reply(ask_to_release(raw->talk, raw->region), "ok", "");
    assert_reply(ask_to_release(raw->talk, raw->module), "ok", "");
    assert_reply(ask_to_release(raw->talk, resident), "ok", "");
    assert_reply(ask_to_release(raw->talk, resident), "invalid", "has no");
    assert_raw_job_ends(raw, job, GPUQ_INVALID, "has no");

    release_gpu(nap);
    release_gpu(other_nap);
    assert_raw_ends(raw, GPUQ_OK, "");
    assert_raw_ends(raw, GPUQ_OK, "");
    g_assert_true(raw->memory[0] == 1 && raw->memory[1] == 1);
}

static void test_frees_memory_in_use(Fixture *f)
{
    uint32_t *values = memset(gpuq_alloc(f->peer->client, MIB), 0, MIB);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) job = job_increment(f->peer, values, 1024);

    gpuq_job_pin(job, "0");
    submitted(job);
    gpuq_free(values);

    uint32_t *next = memset(gpuq_alloc(f->peer->client, MIB), 0, MIB);
    release_gpu(nap);
    assert_ends(job, GPUQ_OK, "");
    for (size_t i = 0; i < MIB / sizeof *next; i++)
        g_assert_cmpuint(next[i], ==, 0);
    gpuq_free(next);
}

static void test_names_memory_that_is_not_its_own(Fixture *f)
{
    static const uint64_t OFFSETS[] = {RAW_REGION_BYTES - 3, RAW_REGION_BYTES, UINT64_C(1) << 32,
                                       UINT64_MAX - 3, UINT64_MAX};
    g_autoptr(Raw) raw = raw_new(f->daemon), other = raw_new(f->daemon);
    RawJob job;

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(OFFSETS); i++) {
        job = raw_job(raw, 1);
        (i % 2 ? &job.buffer.source : &job.buffer.destination)->region_offset = OFFSETS[i / 2];
        assert_raw_job_ends(raw, job, GPUQ_INVALID, "outside region");
    }
    job = raw_job(raw, 1);
    job.buffer.destination.region = other->region;
    assert_raw_job_ends(raw, job, GPUQ_INVALID, "no region");
    job = raw_job(raw, 1);
    job.module = other->module;
    assert_raw_job_ends(raw, job, GPUQ_INVALID, "no module");
    assert_reply(ask_for_module(raw->talk, raw->region, 1, RAW_REGION_BYTES), "invalid", "outside");
    assert_reply(ask_for_module(raw->talk, other->region, 0, 1), "invalid", "no region");
    assert_reply(ask_to_release(raw->talk, other->region), "invalid", "has no");

    job = raw_job(raw, 1);
    job.buffer.destination.region_offset = RAW_REGION_BYTES - sizeof(uint32_t);
    assert_raw_job_ends(raw, job, GPUQ_OK, "");
    g_assert_cmpuint(raw->memory[RAW_REGION_BYTES / sizeof(uint32_t) - 1], ==, 1);
    g_assert_cmpuint(other->memory[0], ==, 0);
}

static int memfd_with(size_t size_bytes, int seals)
{
    int fd = memfd_create("raw", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    g_assert_no_errno(ftruncate(fd, (off_t)size_bytes));
    g_assert_no_errno(fcntl(fd, F_ADD_SEALS, seals));
    return fd;
}

static void test_passes_wrong_descriptors(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    g_autofree char *file = daemon_path(f->daemon, "file");
    int sound = memfd_with(MIB, F_SEAL_SHRINK), pipe_ends[2];
    g_autofree char *again = g_strdup_printf("/proc/self/fd/%d", sound);

    g_assert_no_errno(pipe2(pipe_ends, O_CLOEXEC));
    g_assert_true(g_file_set_contents(file, "text", -1, NULL));

    const struct {
        int fd;
        const char *complaint;
    } WRONG[] = {
        {memfd_with(MIB, 0), "not sealed"},
        {memfd_with(MIB, F_SEAL_GROW), "not sealed"},
        {memfd_with(MIB, F_SEAL_SHRINK | F_SEAL_WRITE), "not readable and writable"},
        {memfd_with(MIB, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE), "not readable and writable"},
        {open(again, O_RDONLY | O_CLOEXEC), "not readable and writable"},
        {memfd_with(0, F_SEAL_SHRINK), "empty"},
        {open(file, O_RDWR | O_CLOEXEC), "memfd"},
        {open(f->daemon->directory, O_RDONLY | O_CLOEXEC), "not a memfd"},
        {pipe_ends[0], "not a memfd"},
        {pipe_ends[1], "not a memfd"},
        /* If the daemon kept this one, the connection could never end. */
        {dup(talk->fd), "not a memfd"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(WRONG); i++) {
        assert_reply(offer_region(talk, WRONG[i].fd), "invalid", WRONG[i].complaint);
        close(WRONG[i].fd);
    }
    assert_reply(conversation_ask(talk, "{\"op\":\"region\"}"), "invalid", "no descriptor");
    assert_reply(offer_region(talk, sound), "ok", "");
    close(sound);
}

static void test_passes_its_own_socket_and_leaves(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);

    /* With no newline, the descriptor waits for a message that never comes. */
    g_assert_cmpint(frame_send(talk->fd, "{", 1, &talk->fd, 1), ==, 1);
    trial_run(f->peer, MISCHIEF_NONE);
}

static void test_passes_descriptors_for_nothing(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    int fd = shm_create("raw", 4 * KIB), fds[FRAME_MAX_FDS] = {fd, fd, fd, fd};

    for (int i = 0; i < 16; i++) {
        frame_send(talk->fd, STATUS_LINE, strlen(STATUS_LINE), fds, FRAME_MAX_FDS);
        assert_reply(conversation_hear(talk), "ok", "");
    }
    for (int i = 0; i < 3; i++)
        frame_send(talk->fd, " ", 1, fds, FRAME_MAX_FDS);
    assert_reply(conversation_hear(talk), "too_large", "descriptors");
    g_assert_null(conversation_hear(talk));
    close(fd);
}

/* A stored result has no place for the samples. */
static void test_detaches_a_timed_job(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    RawJob job = raw_job(raw, 1);

    job.head.repeats = 3;
    memcpy(raw->memory, &job, sizeof job);
    assert_reply(conversation_ask(raw->talk,
                                  "{\"op\":\"submit\",\"region\":%" PRIu64 ",\"size\":%zu}",
                                  raw->region, sizeof job),
                 "invalid", "cannot be timed");
}

static void test_changes_a_record_after_it_is_read(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    RawJob job = raw_job(raw, 1);

    job.head.device = 0;

    void *place = raw_submit(raw, &job, sizeof job);
    raw_sync(raw);
    memset(place, 0xff, sizeof job);
    release_gpu(nap);
    assert_raw_ends(raw, GPUQ_OK, "");
    g_assert_cmpuint(raw->memory[0], ==, 1);
}

/* Each value is either right or would take the daemon far outside its memory. */
static void test_changes_a_record_while_it_is_read(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    RawJob job = raw_job(raw, 1);
    uint32_t succeeded = 0;

    for (unsigned round = 0; round < 300; round++) {
        volatile RawJob *shared = raw_submit(raw, &job, sizeof job);
        uint64_t end = raw->jobs.position;

        for (uint32_t flips = round; flips < 1000000 && raw->channel->jobs.tail != end; flips++) {
            uint32_t wrong = flips % 2 ? 0x7fffff00 : 0;

            if (round % 3 == 0)
                shared->buffer.destination.region_offset = wrong;
            else if (round % 3 == 1)
                shared->relocation.at = wrong;
            else
                shared->step.relocation_count = 1 + wrong;
        }

        Status status = raw_await(raw, NULL);
        g_assert_true(status == STATUS_OK || status == STATUS_INVALID);
        succeeded += status == STATUS_OK;
    }
    g_test_message("%u of 300 got through", succeeded);
    /* A torn offset can be a small one, and still inside the region. */
    g_assert_cmpuint(raw->memory[0], <=, succeeded);
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
    trial_run(f->peer, MISCHIEF_NONE);
}

/* With no cache, the daemon goes back to the client's memory for every job. */
static void test_changes_a_module_after_it_is_loaded(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    RawJob job = raw_job(raw, 1);
    char *text = (char *)raw->memory + RAW_MODULE_OFFSET;

    assert_raw_job_ends(raw, job, GPUQ_OK, "");
    daemon_await(f->daemon, "modules.cached", 0);
    text[8] ^= 1;
    assert_raw_job_ends(raw, job, GPUQ_INVALID, "changed");
    trial_run(f->peer, MISCHIEF_NONE);
    text[8] ^= 1;
    assert_raw_job_ends(raw, job, GPUQ_OK, "");
}

/* Both connections hold the same image, and one spoils its copy while both have jobs to run. */
static void test_changed_module_is_not_anothers_problem(Fixture *f)
{
    g_autoptr(Raw) spoiler = raw_new(f->daemon), honest = raw_new(f->daemon);
    RawJob bad = raw_job(spoiler, 1), good = raw_job(honest, 1);

    ((char *)spoiler->memory)[RAW_MODULE_OFFSET + 8] ^= 1;
    for (int round = 0; round < 50; round++) {
        daemon_await(f->daemon, "modules.cached", 0);
        raw_submit(spoiler, &bad, sizeof bad);
        assert_raw_job_ends(honest, good, GPUQ_OK, "");
        raw_await(spoiler, NULL);
    }
}

static void test_punches_holes_in_its_memory(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    RawJob job = raw_job(raw, 256 * KIB / sizeof(uint32_t));

    g_assert_cmpint(ftruncate(raw->region_fd, 0), <, 0);
    for (int round = 0; round < 8; round++) {
        raw_submit(raw, &job, sizeof job);
        g_assert_no_errno(
            fallocate(raw->region_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 256 * KIB));
        trial_run(f->peer, MISCHIEF_NONE);
        assert_raw_ends(raw, GPUQ_OK, "");
    }
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
}

static void test_scribbles_on_its_rings(Fixture *f)
{
    for (int round = 0; round < 32; round++) {
        g_autoptr(Raw) raw = raw_new(f->daemon);
        RawJob job = raw_job(raw, 1);

        /* The results' end first, with results on their way to it. */
        raw->channel->results.tail = (uint64_t)g_test_rand_int() << (round % 33);
        raw_submit(raw, &job, sizeof job);
        raw_sync(raw);
        fill_randomly(raw->channel->job_data, 4 * KIB);
        raw->channel->jobs.head = raw->jobs.position + (UINT64_C(1) << (2 * round));
        raw_ring_bell(raw);
        g_assert_null(conversation_hear(raw->talk));
        g_assert_cmpuint(raw->channel->state, ==, CHANNEL_CLOSED);
    }
    trial_run(f->peer, MISCHIEF_NONE);
}

int main(int argc, char **argv)
{
    const DaemonSpec *two = DAEMON(.gpus = 2, .simulator_only = true);
    const DaemonSpec *uncached =
        DAEMON(.gpus = 1, .flags = "--set limits.cached_modules=0", .simulator_only = true);

    fixture_init(&argc, &argv);
    fixture_add("/bad-clients/dies-mid-message", two, test_dies_mid_message);
    fixture_add("/bad-clients/dies-with-jobs", two, test_dies_with_jobs_queued);
    fixture_add("/bad-clients/unread-socket", two, test_never_reads_its_socket);
    fixture_add("/bad-clients/unread-results", two, test_never_reads_its_results);
    fixture_add("/bad-clients/slow-bytes", two, test_sends_a_byte_at_a_time);
    fixture_add("/bad-clients/releases-handles", two, test_releases_what_a_job_needs);
    fixture_add("/bad-clients/frees-memory", two, test_frees_memory_in_use);
    fixture_add("/bad-clients/foreign-memory", NULL, test_names_memory_that_is_not_its_own);
    fixture_add("/bad-clients/wrong-descriptors", two, test_passes_wrong_descriptors);
    fixture_add("/bad-clients/own-socket", two, test_passes_its_own_socket_and_leaves);
    fixture_add("/bad-clients/spare-descriptors", two, test_passes_descriptors_for_nothing);
    fixture_add("/bad-clients/timed-and-detached", two, test_detaches_a_timed_job);
    fixture_add("/bad-clients/changed-record", two, test_changes_a_record_after_it_is_read);
    fixture_add("/bad-clients/racing-record", two, test_changes_a_record_while_it_is_read);
    fixture_add("/bad-clients/changed-module", uncached, test_changes_a_module_after_it_is_loaded);
    fixture_add("/bad-clients/changed-shared-module", uncached,
                test_changed_module_is_not_anothers_problem);
    fixture_add("/bad-clients/holes", NULL, test_punches_holes_in_its_memory);
    fixture_add("/bad-clients/scribbled-rings", two, test_scribbles_on_its_rings);
    return fixture_run();
}
