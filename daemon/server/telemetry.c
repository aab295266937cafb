#include "daemon/server/telemetry.h"

#define KEPT_FAILURES 32

static const char *const STAGE_NAMES[STAGE_COUNT] = {"compile", "queue", "prepare", "run",
                                                     "finish"};
static const uint64_t BOUNDS_US[] = {10,      30,      100,      300,      1000,
                                     3000,    10000,   30000,    100000,   300000,
                                     1000000, 3000000, 10000000, 30000000, 100000000};

typedef struct {
    uint64_t counts[G_N_ELEMENTS(BOUNDS_US) + 1]; /* the last is past every bound */
    double sum_ns;
} Histogram;

typedef struct {
    uint64_t id;
    uid_t uid;
    Status status;
    int device;
    int64_t ended_ns;
    char kernel[KERNEL_LABEL_BYTES], message[256];
} Failure;

struct Telemetry {
    Histogram stages[STAGE_COUNT];
    uint64_t input_bytes, output_bytes;
    Failure failures[KEPT_FAILURES];
    uint64_t failure_count;
};

Telemetry *telemetry_new(void)
{
    return g_new0(Telemetry, 1);
}

void telemetry_free(Telemetry *telemetry)
{
    g_free(telemetry);
}

void copy_label(char *label, size_t room_bytes, const char *text)
{
    const char *end;

    g_utf8_validate_len(text, strnlen(text, room_bytes - 1), &end);
    *(char *)mempcpy(label, text, end - text) = '\0';
}

static void observe(Histogram *histogram, uint64_t time_ns)
{
    size_t bucket = 0;

    while (bucket < G_N_ELEMENTS(BOUNDS_US) && time_ns > BOUNDS_US[bucket] * NS_PER_US)
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ns += (double)time_ns;
}

static void count_bytes(Telemetry *telemetry, const Record *record)
{
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        telemetry->input_bytes += record_buffers(record)[i].source.size_bytes;
        telemetry->output_bytes += record_buffers(record)[i].destination.size_bytes;
    }
}

static void keep_failure(Telemetry *telemetry, const Submission *submission)
{
    Failure *failure = &telemetry->failures[telemetry->failure_count++ % KEPT_FAILURES];
    const Job *job = &submission->job;

    *failure = (Failure){.id = job->spec.id,
                         .uid = client_account(submission->client)->uid,
                         .status = job->result.status,
                         .device = job->result.device,
                         .ended_ns = submission->ended_ns};
    copy_label(failure->kernel, sizeof failure->kernel, submission_kernel(submission));
    copy_label(failure->message, sizeof failure->message, job->result.message ?: "");
}

void telemetry_record(Telemetry *telemetry, const Submission *submission)
{
    const Job *job = &submission->job;
    uint64_t stage_ns[STAGE_COUNT];

    if (job->result.status != STATUS_OK && job->result.status != STATUS_CANCELLED &&
        job->result.status != STATUS_BUSY)
        keep_failure(telemetry, submission);
    /* A move is nobody's job, and of interest only if it fails. */
    if (job->spec.moves)
        return;
    if (job->result.status == STATUS_OK)
        count_bytes(telemetry, job->spec.record);
    if (!job->result.accepted_ns)
        return;

    submission_stages(submission, stage_ns);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        observe(&telemetry->stages[stage], stage_ns[stage]);
}

void telemetry_add_failures(const Connection *asker, cJSON *array)
{
    const Telemetry *telemetry = asker->server->telemetry;
    int64_t now_ns = clock_now_ns();

    for (uint64_t age = 1; age <= MIN(telemetry->failure_count, KEPT_FAILURES); age++) {
        const Failure *failure =
            &telemetry->failures[(telemetry->failure_count - age) % KEPT_FAILURES];

        if (!client_may_see(&asker->client, failure->uid))
            continue;

        cJSON *object = cJSON_CreateObject();
        json_add_uint(object, "job", failure->id);
        json_add_uint(object, "uid", failure->uid);
        cJSON_AddStringToObject(object, "status", status_name(failure->status));
        cJSON_AddStringToObject(object, "kernel", failure->kernel);
        cJSON_AddStringToObject(object, "message", failure->message);
        cJSON_AddStringToObject(object, "device",
                                admission_device_uuid(asker->client.admission, failure->device));
        json_add_uint(object, "age_ms", MAX(now_ns - failure->ended_ns, 0) / NS_PER_MS);
        cJSON_AddItemToArray(array, object);
    }
}

static void add_counts(cJSON *object, const char *key, const uint64_t *values, size_t count)
{
    cJSON *array = cJSON_AddArrayToObject(object, key);

    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(array, cJSON_CreateNumber((double)values[i]));
}

void telemetry_add_metrics(const Telemetry *telemetry, cJSON *reply)
{
    cJSON *stages = cJSON_AddObjectToObject(reply, "stages");

    for (int i = 0; i < STAGE_COUNT; i++) {
        const Histogram *histogram = &telemetry->stages[i];
        cJSON *stage = cJSON_AddObjectToObject(stages, STAGE_NAMES[i]);

        add_counts(stage, "counts", histogram->counts, G_N_ELEMENTS(histogram->counts));
        cJSON_AddNumberToObject(stage, "sum_s", histogram->sum_ns / NS_PER_S);
    }
    add_counts(reply, "stage_bounds_us", BOUNDS_US, G_N_ELEMENTS(BOUNDS_US));
    json_add_uint(reply, "input_bytes", telemetry->input_bytes);
    json_add_uint(reply, "output_bytes", telemetry->output_bytes);
}
