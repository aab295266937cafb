/* {"gpuq_files": [{"buffer": 2, "path": "/a/y.npy", "header": "k05VTVBZ..."}]}
 *
 * A path need not be UTF-8, so it is percent-encoded. A header is in base64. An array that goes to
 * an archive has none, but adds "archive" (the extension), "type", "shape" and perhaps "member".
 * A job with --after adds "gpuq_earlier", even if it is empty: the "path", "member" and "job" of
 * each file that the jobs before it write, since those may leave the store before it does. */
#include "note.h"

#include "number.h"

static void describe_member(cJSON *file, const BufferSpec *buffer)
{
    g_autofree char *shape = format_shape(&buffer->array);

    cJSON_AddStringToObject(file, "archive", format_extension(output_format(buffer->output)));
    cJSON_AddStringToObject(file, "type", buffer->array.type->name);
    cJSON_AddStringToObject(file, "shape", shape);
    if (output_member(buffer->output))
        cJSON_AddStringToObject(file, "member", output_member(buffer->output));
}

char *note_new(const JobSpec *spec)
{
    g_autoptr(cJSON) note = cJSON_CreateObject();
    cJSON *files = cJSON_AddArrayToObject(note, "gpuq_files");

    for (unsigned i = 0; i < spec->buffers->len; i++) {
        const BufferSpec *buffer = spec->buffers->pdata[i];

        if (!buffer->output)
            continue;

        GBytes *header = output_header(buffer->output);
        g_autofree char *place = output_place(buffer->output);
        g_autofree char *path = g_uri_escape_string(place, "/", false);
        g_autofree char *encoded =
            header ? g_base64_encode(g_bytes_get_data(header, NULL), g_bytes_get_size(header))
                   : NULL;
        cJSON *file = cJSON_CreateObject();

        member_add_integer(file, "buffer", gpuq_buffer_index(buffer->handle));
        cJSON_AddStringToObject(file, "path", path);
        cJSON_AddStringToObject(file, "header", encoded ?: "");
        if (format_is_archive(output_format(buffer->output)))
            describe_member(file, buffer);
        cJSON_AddItemToArray(files, file);
    }

    if (spec->predecessors.ids->len > 0)
        cJSON_AddItemToObject(note, "gpuq_earlier", predecessors_to_json(&spec->predecessors));
    return cJSON_PrintUnformatted(note);
}

static bool set_member(Output *output, const cJSON *file, const void *data, size_t size_bytes,
                       GError **error)
{
    NpyArray array = {.type = npy_type_named(member_text(file, "type"))};
    size_t described_bytes;

    if (!array.type || !parse_shape(member_text(file, "shape"), &array, NULL) ||
        !npy_data_size(&array, &described_bytes) || described_bytes != size_bytes)
        return fail_usage(error, "the job's note does not describe its output of %zu bytes",
                          size_bytes);
    output_set(output, &array, data);
    return true;
}

static bool fetch_file(const cJSON *file, const gpuq_result *result, gpuq_client *client,
                       Outputs *outputs, Memory *memory, GError **error)
{
    g_autofree char *path = g_uri_unescape_string(member_text(file, "path"), NULL);
    unsigned buffer = (unsigned)CLAMP(member_number(file, "buffer"), 0, G_MAXUINT);
    size_t size_bytes = gpuq_result_output_size(result, buffer), header_bytes;

    if (!path || !g_path_is_absolute(path))
        return fail_usage(error, "the job's note names no absolute path for buffer %u", buffer);

    ArrayName name = {.path = path, .format = path_format(member_text(file, "archive"))};
    if (format_is_archive(name.format))
        name.member = cJSON_GetStringValue(member(file, "member"));

    Output *output = outputs_add_named(outputs, &name, error);
    if (!output || !memory_init(memory, client, size_bytes, error) ||
        !check_status(gpuq_result_read(result, buffer, memory->data, size_bytes), error))
        return false;
    if (format_is_archive(name.format))
        return set_member(output, file, memory->data, size_bytes, error);

    guchar *decoded = g_base64_decode(member_text(file, "header"), &header_bytes);
    g_autoptr(GBytes) header = g_bytes_new_take(decoded, header_bytes);
    output_set_bytes(output, memory->data, size_bytes);
    output_set_header(output, header);
    return true;
}

bool note_write_files(const gpuq_result *result, gpuq_client *client, bool sync, GError **error)
{
    g_autoptr(cJSON) note = cJSON_Parse(gpuq_result_note(result));
    g_autoptr(GArray) memories = g_array_new(false, true, sizeof(Memory));
    g_autoptr(Outputs) outputs = outputs_new();
    const cJSON *file;

    g_array_set_clear_func(memories, (GDestroyNotify)memory_clear);
    cJSON_ArrayForEach(file, member(note, "gpuq_files")) {
        g_array_set_size(memories, memories->len + 1);
        if (!fetch_file(file, result, client, outputs,
                        &g_array_index(memories, Memory, memories->len - 1), error))
            return false;
    }
    return outputs_write(outputs, error) && (!sync || outputs_sync(outputs, error));
}
