#include "daemon/admission/victims.h"

#include "daemon/admission/turns.h"
#include "daemon/base/list.h"

/* A chunk with more jobs than this would be a long time leaving. */
#define BRIEF_JOBS 2

typedef enum {
    WORTH_STALE,
    WORTH_DUPLICATE,
    WORTH_SOLE,
} Worth;

typedef struct {
    Chunk *chunk;
    /* In the order in which they count against evicting it. */
    bool is_slow, is_in_window;
    Worth worth;
    bool is_elsewhere;
    uint64_t next_job, last_job;
    /* Held while it is chosen, so that the choices together keep within the quotas. */
    Charge spilled, pinned, descriptors;
} Candidate;

static bool is_staying(const ResidentCopy *copy)
{
    const Chunk *chunk = chunk_of(&copy->resident);

    return !chunk->is_leaving && !chunk->is_chosen &&
           !(chunk->admission->sick_gpus & gpu_bit(copy->gpu));
}

ResidentCopy *copy_twin(const ResidentCopy *copy)
{
    const HeldResident *held = copy->held;

    for (unsigned i = 0; i < held->client->admission->devices->count; i++) {
        if (i != copy->gpu && resident_is_on(held, i) && is_staying(held->copies[i]))
            return held->copies[i];
    }
    return NULL;
}

static bool has_bytes_to_keep(const ResidentCopy *copy)
{
    const HeldResident *held = copy->held;

    return held->copies[copy->gpu] == copy && (copy->is_current || held->good == copy->gpu) &&
           !resident_is_abandoned(held);
}

static Worth worth_of(const ResidentCopy *copy)
{
    const ResidentCopy *host = copy->held->host;

    if (!has_bytes_to_keep(copy))
        return WORTH_STALE;
    return copy_twin(copy) || (host && host->is_current) ? WORTH_DUPLICATE : WORTH_SOLE;
}

bool victim_is_free_to_go(const Chunk *chunk)
{
    const ResidentCopy *copy;

    list_for_each(copy, &chunk->copies) {
        if (copy->pins > 0 || (copy->held->is_fixed && copy->gpu == copy->held->origin))
            return false;
    }
    /* With no copy in it, a lease is what keeps it. */
    return chunk->copies.length > 0 && clock_now_ns() >= chunk->stays_until_ns;
}

static Candidate describe(Chunk *chunk, unsigned gpu)
{
    Candidate candidate = {
        .chunk = chunk, .is_elsewhere = chunk->gpu != gpu, .next_job = UINT64_MAX};
    const ResidentCopy *copy;
    unsigned jobs = 0;

    list_for_each(copy, &chunk->copies) {
        jobs += copy->jobs;
        candidate.is_in_window |= copy->held->in_window > 0;
        candidate.worth = MAX(candidate.worth, worth_of(copy));
        candidate.next_job = MIN(candidate.next_job, turns_next_job(copy->held));
        candidate.last_job = MAX(candidate.last_job, copy->used_by);
    }
    if (jobs == 0)
        chunk->reprieves = 0;
    candidate.is_slow = jobs > BRIEF_JOBS || chunk->reprieves > 0;
    return candidate;
}

static int compare_candidates(const void *first, const void *second)
{
    const Candidate *a = first, *b = second;
    const uint64_t pairs[][2] = {{a->is_slow, b->is_slow},   {a->is_in_window, b->is_in_window},
                                 {a->worth, b->worth},       {a->is_elsewhere, b->is_elsewhere},
                                 {b->next_job, a->next_job}, {a->last_job, b->last_job}};

    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        if (pairs[i][0] != pairs[i][1])
            return pairs[i][0] < pairs[i][1] ? -1 : 1;
    }
    return 0;
}

static GArray *list_candidates(const Admission *admission, const Shortfall *shortfall)
{
    GArray *candidates = g_array_new(false, false, sizeof(Candidate));
    Chunk *chunk;

    list_for_each(chunk, &admission->chunks) {
        bool helps = chunk->quota == shortfall->space ||
                     &admission->gpus[chunk->gpu].space == shortfall->space;
        bool is_spared = chunk->is_needed || chunk->kept_in_review == admission->reviews;

        if (helps && !is_spared && !chunk->is_leaving &&
            !(admission->sick_gpus & gpu_bit(chunk->gpu)) && victim_is_free_to_go(chunk)) {
            Candidate candidate = describe(chunk, shortfall->gpu);

            g_array_append_val(candidates, candidate);
        }
    }
    g_array_sort(candidates, compare_candidates);
    return candidates;
}

static bool can_afford(const Account *account, Resource resource, uint64_t size_bytes,
                       uint64_t credit_bytes)
{
    const Budget *own = &account->budget, *machine = account->machine;

    return size_bytes == 0 ||
           (own->used[resource] + size_bytes <= own->limits[resource] + credit_bytes &&
            machine->used[resource] + size_bytes <= machine->limits[resource] + credit_bytes);
}

/* What emptying a chunk takes of its user's quotas. */
typedef struct {
    uint64_t spilled_bytes, pinned_bytes, descriptors;
} Price;

static Price price_of(const Chunk *chunk)
{
    Price price = {0};
    const ResidentCopy *copy;

    list_for_each(copy, &chunk->copies) {
        if (!has_bytes_to_keep(copy) || copy_twin(copy))
            continue;
        price.spilled_bytes += copy->held->spilled.account ? 0 : copy->held->size_bytes;
        price.pinned_bytes += copy->held->host ? 0 : copy->held->size_bytes;
        price.descriptors += !copy->held->host;
    }
    return price;
}

static VictimsAnswer choose(Candidate *candidate, uint64_t credit_bytes)
{
    Account *account = candidate->chunk->account;
    Price price = price_of(candidate->chunk);

    if (!can_afford(account, RESOURCE_SPILLED_BYTES, price.spilled_bytes, credit_bytes))
        return VICTIMS_NONE;
    if (!can_afford(account, RESOURCE_PINNED_BYTES, price.pinned_bytes, 0) ||
        !can_afford(account, RESOURCE_DESCRIPTORS, price.descriptors, 0))
        return VICTIMS_LATER;
    account_impose(account, RESOURCE_SPILLED_BYTES, price.spilled_bytes, &candidate->spilled);
    account_impose(account, RESOURCE_PINNED_BYTES, price.pinned_bytes, &candidate->pinned);
    account_impose(account, RESOURCE_DESCRIPTORS, price.descriptors, &candidate->descriptors);
    candidate->chunk->is_chosen = true;
    return VICTIMS_FOUND;
}

static void unchoose(Candidate *candidate)
{
    candidate->chunk->is_chosen = false;
    charge_refund(&candidate->spilled);
    charge_refund(&candidate->pinned);
    charge_refund(&candidate->descriptors);
}

bool victim_is_possible(Chunk *chunk)
{
    Candidate candidate = {.chunk = chunk};
    bool is_possible = victim_is_free_to_go(chunk) && choose(&candidate, 0) == VICTIMS_FOUND;

    unchoose(&candidate);
    return is_possible;
}

/* Sets `unpinnable` to a user for whom only host copies could not be made, if there is one. */
static bool choose_enough(const Admission *admission, const Shortfall *shortfall,
                          GPtrArray *victims, const Account **unpinnable)
{
    g_autoptr(GArray) candidates = list_candidates(admission, shortfall);
    int64_t surplus_bytes = -shortfall->size_bytes;
    guint count = 0;

    for (; count < candidates->len && surplus_bytes < 0; count++) {
        Candidate *candidate = &g_array_index(candidates, Candidate, count);
        const Account *account = candidate->chunk->account;
        VictimsAnswer answer =
            choose(candidate, account == shortfall->account ? shortfall->returning_bytes : 0);

        if (answer == VICTIMS_FOUND)
            surplus_bytes += (int64_t)candidate->chunk->asset.size_bytes;
        if (answer == VICTIMS_LATER)
            *unpinnable = account;
    }

    /* The scheduler can end idle executors for the rest, once all of these have gone. */
    bool frees_some = surplus_bytes > -shortfall->size_bytes || shortfall->space->leaving_bytes > 0;
    bool is_enough = surplus_bytes >= 0 ||
                     (frees_some && surplus_bytes + (int64_t)shortfall->space->slack_bytes >= 0);
    /* A large chunk may have made smaller ones that were chosen before it needless. */
    while (count-- > 0) {
        Candidate *candidate = &g_array_index(candidates, Candidate, count);
        int64_t size_bytes = (int64_t)candidate->chunk->asset.size_bytes;

        if (candidate->chunk->is_chosen && size_bytes <= surplus_bytes)
            surplus_bytes -= size_bytes;
        else if (candidate->chunk->is_chosen && is_enough && victims)
            g_ptr_array_add(victims, candidate->chunk);
        unchoose(candidate);
    }
    return is_enough;
}

static bool could_pay(const Chunk *chunk, GError **error)
{
    Price price = price_of(chunk);

    return account_has_room(chunk->account, RESOURCE_SPILLED_BYTES, price.spilled_bytes, error) &&
           account_has_room(chunk->account, RESOURCE_PINNED_BYTES, price.pinned_bytes, error) &&
           account_has_room(chunk->account, RESOURCE_DESCRIPTORS, price.descriptors, error);
}

void victims_explain(const Client *client, GError **error)
{
    g_autoptr(GError) reason = NULL;
    const Chunk *chunk;

    list_for_each(chunk, &client->admission->chunks) {
        if (chunk->quota == client->quota && victim_is_free_to_go(chunk) &&
            !could_pay(chunk, &reason))
            break;
    }
    residents_blame_spilling(error, reason);
}

VictimsAnswer victims_choose(Admission *admission, const Shortfall *shortfall, GPtrArray *victims)
{
    const Account *unpinnable = NULL;

    if (choose_enough(admission, shortfall, victims, &unpinnable))
        return VICTIMS_FOUND;
    if (!unpinnable)
        return VICTIMS_NONE;

    bool may_have_more = residents_drop_host_copies(admission, unpinnable);
    if (choose_enough(admission, shortfall, victims, &unpinnable))
        return VICTIMS_FOUND;
    return may_have_more ? VICTIMS_LATER : VICTIMS_NONE;
}
