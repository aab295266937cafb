#include "predecessors.h"

#include "number.h"
#include "output.h"

#include <inttypes.h>
#include <unistd.h>

/* So that the notes of a chain which never ends do not grow for ever. */
#define MOST_EARLIER_FILES 1000

static void promise_clear(void *data)
{
    Promise *promise = data;

    g_free(promise->path);
    g_free(promise->member);
}

void predecessors_init(Predecessors *predecessors)
{
    predecessors->ids = g_array_new(false, false, sizeof(uint64_t));
    predecessors->promises = g_array_new(false, false, sizeof(Promise));
    g_array_set_clear_func(predecessors->promises, promise_clear);
}

void predecessors_clear(Predecessors *predecessors)
{
    g_array_unref(predecessors->ids);
    g_array_unref(predecessors->promises);
}

bool flag_predecessor(const char *text, void *target, GError **error)
{
    uint64_t id;

    if (!parse_unsigned(text, 1, MAX_JOB_ID, &id, error))
        return false;
    g_array_append_val(((Predecessors *)target)->ids, id);
    return true;
}

/* ---- Reading their notes, which note.c describes -------------------------------------------- */

static bool read_array(const cJSON *file, const cJSON *outputs, Promise *promise, GError **error)
{
    size_t header_bytes;
    g_autofree guchar *header = g_base64_decode(member_text(file, "header"), &header_bytes);
    NpyArray *array = &promise->array;
    const cJSON *output;

    promise->format = header_bytes ? FORMAT_NPY : path_format(member_text(file, "archive"));
    if (promise->format == FORMAT_NPY)
        return npy_header_parse(header, header_bytes, array, error);
    if (format_is_archive(promise->format)) {
        array->type = npy_type_named(member_text(file, "type"));
        return (array->type || fail_usage(error, "an output has no type")) &&
               parse_shape(member_text(file, "shape"), array, error);
    }
    *array = (NpyArray){.type = npy_type_named("u8"), .rank = 1};
    cJSON_ArrayForEach(output, outputs) {
        if (member_number(output, "buffer") == promise->buffer)
            array->shape[0] = (uint64_t)member_number(output, "size");
    }
    return true;
}

static bool add_promises(Predecessors *predecessors, uint64_t id, const cJSON *note,
                         const cJSON *outputs, GError **error)
{
    const cJSON *file;

    cJSON_ArrayForEach(file, member(note, "gpuq_files")) {
        Promise promise = {.job = id,
                           .buffer = (unsigned)CLAMP(member_number(file, "buffer"), 0, G_MAXUINT)};

        if (!read_array(file, outputs, &promise, error))
            return fail_within(error, "the note of job %" PRIu64, id);
        npy_data_size(&promise.array, &promise.size_bytes);
        promise.path = g_uri_unescape_string(member_text(file, "path"), NULL);
        promise.member = g_strdup(cJSON_GetStringValue(member(file, "member")));
        g_array_append_val(predecessors->promises, promise);
    }
    return true;
}

static void add_id(GArray *ids, uint64_t id)
{
    for (unsigned i = 0; i < ids->len; i++) {
        if (g_array_index(ids, uint64_t, i) == id)
            return;
    }
    g_array_append_val(ids, id);
}

/* Each counts as gone, unless its job turns out to be stored. */
static void add_earlier_promises(Predecessors *predecessors, const cJSON *note, GArray *ids)
{
    const cJSON *file;

    cJSON_ArrayForEach(file, member(note, "gpuq_earlier")) {
        Promise promise = {.job =
                               (uint64_t)CLAMP(member_number(file, "job"), 0, (double)MAX_JOB_ID),
                           .path = g_uri_unescape_string(member_text(file, "path"), NULL),
                           .member = g_strdup(cJSON_GetStringValue(member(file, "member"))),
                           .is_gone = true};

        g_array_append_val(predecessors->promises, promise);
        add_id(ids, promise.job);
    }
}

static cJSON *ask_about(Command *command, uint64_t id, GError **error)
{
    g_autofree char *message = g_strdup_printf("{\"op\":\"outputs\",\"job\":%" PRIu64 "}", id);

    return command_request(command, message, error);
}

/* Unless `ids` is NULL, adds to it the jobs before this one that write files. */
static bool fetch_one(Predecessors *predecessors, uint64_t id, GArray *ids, GError **error)
{
    g_autoptr(cJSON) answer = ask_about(predecessors->command, id, error);

    if (!answer)
        return false;
    /* The daemon will refuse it. */
    if (member_number(answer, "uid") != geteuid())
        return true;

    g_autoptr(cJSON) note = cJSON_Parse(member_text(answer, "note"));
    if (ids)
        add_earlier_promises(predecessors, note, ids);
    return add_promises(predecessors, id, note, member(answer, "outputs"), error);
}

/* The latest job's come first. The order does not depend on which jobs are gone. */
static int compare_promises(const void *a, const void *b)
{
    const Promise *first = a, *second = b;

    if (first->job != second->job)
        return first->job > second->job ? -1 : 1;
    return g_strcmp0(first->path, second->path) ?: g_strcmp0(first->member, second->member)
               ?: first->is_gone - second->is_gone;
}

/* Whether writing the one changes the other: each is a whole file, or an array in it. */
static bool overlaps(const Promise *promise, const char *path, const char *member)
{
    return g_strcmp0(promise->path, path) == 0 &&
           (!promise->member || !member || g_str_equal(promise->member, member));
}

static bool replaces(const Promise *later, const Promise *earlier)
{
    return overlaps(later, earlier->path, earlier->member) && (!later->member || earlier->member);
}

static void drop_replaced(GArray *promises)
{
    for (unsigned i = promises->len; i-- > 0;) {
        const Promise *all = (const Promise *)promises->data;
        unsigned later = 0;

        while (later < i && !replaces(&all[later], &all[i]))
            later++;
        if (later < i || !all[i].path)
            g_array_remove_index(promises, i);
    }
}

static bool means_gone(const GError *error)
{
    return g_error_matches(error, STATUS_ERROR, GPUQ_INVALID) ||
           g_error_matches(error, STATUS_ERROR, GPUQ_DENIED);
}

bool predecessors_fetch(Predecessors *predecessors, Command *command, GError **error)
{
    g_autoptr(GArray) ids = g_array_copy(predecessors->ids);

    predecessors->command = command;
    for (unsigned i = 0; i < ids->len; i++) {
        bool is_named = i < predecessors->ids->len;

        if (fetch_one(predecessors, g_array_index(ids, uint64_t, i), is_named ? ids : NULL, error))
            continue;
        if (is_named || !means_gone(*error))
            return fail_within(error, "--after");
        g_clear_error(error);
    }
    g_array_sort(predecessors->promises, compare_promises);
    drop_replaced(predecessors->promises);
    /* A job file has yet to say what kind of connection it needs. */
    g_clear_pointer(&command->client, gpuq_close);
    return true;
}

cJSON *predecessors_to_json(const Predecessors *predecessors)
{
    cJSON *files = cJSON_CreateArray();

    for (unsigned i = 0; i < MIN(predecessors->promises->len, MOST_EARLIER_FILES); i++) {
        const Promise *promise = &g_array_index(predecessors->promises, Promise, i);
        g_autofree char *path = g_uri_escape_string(promise->path, "/", false);
        cJSON *file = cJSON_CreateObject();

        member_add_integer(file, "job", promise->job);
        cJSON_AddStringToObject(file, "path", path);
        if (promise->member)
            cJSON_AddStringToObject(file, "member", promise->member);
        cJSON_AddItemToArray(files, file);
    }
    return files;
}

bool job_has_predecessors(Command *command, uint64_t id, GError **error)
{
    g_autoptr(cJSON) answer = ask_about(command, id, error);
    g_autoptr(cJSON) note = cJSON_Parse(member_text(answer, "note"));

    return member(note, "gpuq_earlier") != NULL;
}

/* ---- Matching an input ---------------------------------------------------------------------- */

static bool check_reading(const Promise *promise, const ArrayName *name, GError **error)
{
    if (promise->format == name->format && g_strcmp0(promise->member, name->member) == 0)
        return true;
    return fail_usage(error,
                      "job %" PRIu64 " is to write this file; name it as that job did: %s%s%s%s",
                      promise->job, promise->format == FORMAT_RAW ? RAW_PREFIX : "", promise->path,
                      promise->member ? "#" : "", promise->member ?: "");
}

bool predecessors_find(const Predecessors *predecessors, const char *text, const Promise **promise,
                       GError **error)
{
    g_auto(ArrayName) name = array_name_parse(text);
    g_autofree char *place = predecessors->promises->len ? output_resolve(name.path) : NULL;

    *promise = NULL;
    for (unsigned i = 0; place && i < predecessors->promises->len; i++) {
        const Promise *each = &g_array_index(predecessors->promises, Promise, i);

        if (!overlaps(each, place, name.member))
            continue;
        if (each->is_gone) {
            command_warn(
                predecessors->command,
                "job %" PRIu64
                ", which was to write %s, is no longer stored, so the file is read as it is now",
                each->job, text);
            return true;
        }
        *promise = each;
        return check_reading(each, &name, error);
    }
    return true;
}
