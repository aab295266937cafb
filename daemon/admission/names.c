#include "daemon/admission/names.h"

#include "daemon/admission/handles.h"
#include "daemon/admission/handover.h"
#include "daemon/admission/resident_handles.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"

#include <inttypes.h>

#define NAME_MAX_BYTES 128
#define NOTE_MAX_BYTES 4096

typedef struct {
    Client client;
    GHashTable *named; /* by name, each with a reference */
} Keeper;

static Keeper *find_keeper(const Admission *admission, uid_t uid)
{
    return g_hash_table_lookup(admission->keepers, GUINT_TO_POINTER(uid));
}

static Keeper *open_keeper(Admission *admission, uid_t uid)
{
    Keeper *keeper = find_keeper(admission, uid);

    if (!keeper) {
        keeper = g_new(Keeper, 1);
        client_init(&keeper->client, admission, uid);
        keeper->named =
            g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)resident_unref);
        g_hash_table_insert(admission->keepers, GUINT_TO_POINTER(uid), keeper);
    }
    return keeper;
}

static bool is_plain(const char *name)
{
    for (const char *at = name; *at; at++) {
        if (!g_ascii_isalnum(*at) && !strchr("_-.:/", *at))
            return false;
    }
    return *name && *name != '-' && strlen(name) <= NAME_MAX_BYTES;
}

bool names_read(const Request *request, const char **name, GError **error)
{
    return request_string(request, "name", name, error) &&
           (!*name || is_plain(*name) ||
            fail(
                error, STATUS_INVALID,
                "a resident's name is 1 to %d letters, digits and _-.:/, and does not start with -",
                NAME_MAX_BYTES));
}

static bool check_free(const Keeper *keeper, const char *name, GError **error)
{
    return !g_hash_table_contains(keeper->named, name) ||
           fail(error, STATUS_INVALID, "there is a resident named %s already; open or remove it",
                name);
}

static void give_name(HeldResident *held)
{
    held->is_draft = false;
    resident_ref(held);
    g_hash_table_insert(((Keeper *)held->client)->named, held->name, held);
}

HeldResident *names_create(Client *client, const char *name, const char *note, bool is_draft,
                           unsigned gpu, uint64_t size_bytes, GError **error)
{
    Keeper *keeper = open_keeper(client->admission, client_account(client)->uid);
    HeldResident *held = NULL;

    if (!check_free(keeper, name, error))
        return NULL;
    if (note && strlen(note) > NOTE_MAX_BYTES)
        fail(error, STATUS_TOO_LARGE, "a resident's note has at most %d bytes", NOTE_MAX_BYTES);
    else
        held = resident_new(&keeper->client, gpu, size_bytes, true, error);
    if (!held)
        return NULL;
    held->name = g_strdup(name);
    held->note = g_strdup(note);
    held->is_draft = is_draft;
    if (!is_draft)
        give_name(held);
    return held;
}

bool names_publish(Request *request, GError **error)
{
    HeldResident *held = resident_of_request(request, error);

    if (!held)
        return false;
    if (!held->is_draft)
        return fail(error, STATUS_INVALID, "only a draft can be published, and only once");
    if (!check_free((Keeper *)held->client, held->name, error))
        return false;
    give_name(held);
    return request_succeed(request);
}

static bool has_its_name(const HeldResident *held)
{
    return held->name && g_hash_table_lookup(((Keeper *)held->client)->named, held->name) == held;
}

void names_forget(HeldResident *held)
{
    if (has_its_name(held))
        g_hash_table_remove(((Keeper *)held->client)->named, held->name);
}

static HeldResident *find(const Request *request, uid_t uid, GError **error)
{
    const Keeper *keeper = find_keeper(request->client->admission, uid);
    const char *name = NULL;

    if (!request_require(request, "name", error) || !names_read(request, &name, error))
        return NULL;

    HeldResident *held = keeper && name ? g_hash_table_lookup(keeper->named, name) : NULL;
    if (held && held->is_made)
        return held;
    fail(error, STATUS_INVALID, "uid %u has no resident named %s", uid, name ?: "");
    return NULL;
}

static cJSON *describe(cJSON *object, const HeldResident *held, unsigned gpu)
{
    json_add_uint(object, "size", held->size_bytes);
    json_add_uint(object, "gpu", gpu);
    if (held->note)
        cJSON_AddStringToObject(object, "note", held->note);
    return object;
}

bool names_open(Request *request, GError **error)
{
    HeldResident *held = find(request, client_account(request->client)->uid, error);
    Charge charge;

    if (!held ||
        !account_charge(client_account(request->client), RESOURCE_HANDLES, 1, &charge, error))
        return false;

    ResidentHandle *handle = resident_handle_new(request->client, held);
    handle->charge = charge;

    cJSON *reply = describe(reply_new(STATUS_OK, NULL), held, held->origin);
    json_add_uint(reply, "resident", handle->id);
    json_add_uint(reply, "identity", resident_identity(held));
    request_reply(request, reply);
    return true;
}

bool names_remove(Request *request, GError **error)
{
    uint64_t uid = client_account(request->client)->uid;

    if (!request_uint(request, "uid", &uid, error))
        return false;
    if (uid >= UINT32_MAX)
        return fail(error, STATUS_INVALID, "%" PRIu64 " is no uid", uid);
    if (!client_may_see(request->client, uid))
        return fail(error, STATUS_DENIED, "only an admin may remove another user's resident");

    HeldResident *held = find(request, uid, error);
    if (!held)
        return false;
    if (uid != client_account(request->client)->uid)
        g_message("removing the resident %s of uid %" PRIu64 ", as uid %u asked", held->name, uid,
                  client_account(request->client)->uid);
    names_forget(held);
    return request_succeed(request);
}

bool names_list(Request *request, GError **error G_GNUC_UNUSED)
{
    cJSON *reply = reply_new(STATUS_OK, NULL);
    cJSON *list = cJSON_AddArrayToObject(reply, "residents");
    const HeldResident *held;

    list_for_each(held, &request->client->admission->residents) {
        uid_t uid = client_account(held->client)->uid;

        if (!held->is_made || !has_its_name(held) || !client_may_see(request->client, uid))
            continue;

        cJSON *entry = cJSON_CreateObject();
        cJSON_AddStringToObject(entry, "name", held->name);
        json_add_uint(entry, "uid", uid);
        json_add_uint(entry, "jobs", held->jobs);
        cJSON_AddBoolToObject(entry, "spilled", held->gpu == IN_HOST);
        cJSON_AddItemToArray(list, describe(entry, held, resident_gpu(held)));
    }
    request_reply(request, reply);
    return true;
}

void names_cancel_moves(Admission *admission, Status status, const char *message)
{
    GHashTableIter iter;
    void *keeper;

    g_hash_table_iter_init(&iter, admission->keepers);
    while (g_hash_table_iter_next(&iter, NULL, &keeper))
        submissions_cancel(&((Keeper *)keeper)->client, status, message);
}

void names_clear(Admission *admission)
{
    GHashTableIter iter;
    void *value;

    g_hash_table_iter_init(&iter, admission->keepers);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        Keeper *keeper = value;

        g_hash_table_unref(keeper->named);
        client_clear(&keeper->client);
        g_free(keeper);
        g_hash_table_iter_remove(&iter);
    }
}
