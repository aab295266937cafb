#include "daemon/queue/queue.h"

#include "daemon/list.h"

typedef struct Band Band;

/* Those of a band's jobs that can run on the same GPUs. Nearly every job arrives in order and is
 * appended to a list; the few that come late, or come back, are sorted beside it. */
typedef struct Flow {
    GList link;
    Band *band; /* NULL if it is not in use */
    GpuMask gpus;
    GQueue in_order;
    GSequence *late; /* NULL when empty */
} Flow;

/* One connection's jobs of one priority. */
struct Band {
    RB_ENTRY(Band) place;
    Tenant *tenant; /* NULL if it is not in use */
    int32_t priority;
    int64_t share_ns; /* the tenant's, when this band was last sorted */
    uint64_t turn;
    GQueue flows;
    Flow usual_flow;
};

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_accounts(const Account *a, const Account *b)
{
    return compare(a->share_ns, b->share_ns) ?: compare((int64_t)a->turn, (int64_t)b->turn);
}

static int compare_bands(const Band *a, const Band *b)
{
    return compare(b->priority, a->priority) ?: compare(a->share_ns, b->share_ns) ?: compare((int64_t)a->turn, (int64_t)b->turn);
}

static int compare_jobs(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return compare((int64_t)((const Job *)a)->id, (int64_t)((const Job *)b)->id);
}

/* Intrusive trees, since a node that one thread allocated and another freed would cost each job
 * more than all the rest of this file. */
/* NOLINTBEGIN(clang-analyzer-core.NullDereference): it cannot see the trees' invariants */
RB_GENERATE_INTERNAL(AccountTree, Account, place, compare_accounts, G_GNUC_UNUSED static)
RB_GENERATE_INTERNAL(BandTree, Band, place, compare_bands, G_GNUC_UNUSED static)
/* NOLINTEND(clang-analyzer-core.NullDereference) */

void queue_init(Queue *queue)
{
    *queue = (Queue){0};
}

void queue_clear(Queue *queue)
{
    g_assert(queue->length == 0 && RB_EMPTY(&queue->accounts));
}

void tenant_init(Tenant *tenant, Account *account, uint64_t domain)
{
    *tenant = (Tenant){.account = account,
                       .domain = domain,
                       .usual_band = g_new0(Band, 1),
                       .other_bands = g_hash_table_new(NULL, NULL)};
}

void tenant_clear(Tenant *tenant)
{
    g_assert(!tenant->usual_band->tenant && g_hash_table_size(tenant->other_bands) == 0);
    g_hash_table_unref(tenant->other_bands);
    g_free(tenant->usual_band);
}

static Band *find_band(const Tenant *tenant, int32_t priority)
{
    if (tenant->usual_band->tenant && tenant->usual_band->priority == priority)
        return tenant->usual_band;
    return g_hash_table_lookup(tenant->other_bands, GINT_TO_POINTER(priority));
}

static void place_account(Queue *queue, Account *account)
{
    account->turn = ++queue->turns;
    RB_INSERT(AccountTree, &queue->accounts, account);
}

static void place_band(Queue *queue, Band *band)
{
    band->share_ns = band->tenant->share_ns;
    band->turn = ++queue->turns;
    RB_INSERT(BandTree, &band->tenant->account->bands, band);
}

static Band *open_band(Queue *queue, Tenant *tenant, int32_t priority)
{
    Band *band = find_band(tenant, priority);
    Account *account = tenant->account;

    if (band)
        return band;
    if (RB_EMPTY(&account->bands)) {
        account->share_ns = MAX(account->share_ns, queue->floor_ns);
        place_account(queue, account);
        account->domain = tenant->domain;
        account->has_other_domains = false;
    }
    account->has_other_domains |= account->domain != tenant->domain;
    tenant->share_ns = MAX(tenant->share_ns, account->floor_ns);
    band = tenant->usual_band;
    if (band->tenant)
        g_hash_table_insert(tenant->other_bands, GINT_TO_POINTER(priority), band = g_new(Band, 1));
    *band = (Band){.tenant = tenant, .priority = priority};
    place_band(queue, band);
    return band;
}

static void close_band(Queue *queue, Band *band)
{
    Tenant *tenant = g_steal_pointer(&band->tenant);
    Account *account = tenant->account;

    RB_REMOVE(BandTree, &account->bands, band);
    if (RB_EMPTY(&account->bands))
        RB_REMOVE(AccountTree, &queue->accounts, account);
    if (band != tenant->usual_band) {
        g_hash_table_remove(tenant->other_bands, GINT_TO_POINTER(band->priority));
        g_free(band);
    }
}

static void count_wanting(Queue *queue, GpuMask gpus, int change)
{
    for (; gpus; gpus &= gpus - 1) {
        unsigned gpu = __builtin_ctzll(gpus);

        queue->flows_wanting[gpu] += change;
        queue->wanted =
            (queue->wanted & ~gpu_bit(gpu)) | (queue->flows_wanting[gpu] ? gpu_bit(gpu) : 0);
    }
}

static Flow *open_flow(Queue *queue, Band *band, GpuMask gpus)
{
    Flow *flow;

    list_for_each(flow, &band->flows) {
        if (flow->gpus == gpus)
            return flow;
    }
    flow = band->usual_flow.band ? g_new(Flow, 1) : &band->usual_flow;
    *flow = (Flow){.band = band, .gpus = gpus};
    list_append(&band->flows, &flow->link, flow);
    count_wanting(queue, gpus, +1);
    return flow;
}

static void close_flow(Queue *queue, Flow *flow)
{
    Band *band = g_steal_pointer(&flow->band);

    count_wanting(queue, flow->gpus, -1);
    g_queue_unlink(&band->flows, &flow->link);
    if (flow != &band->usual_flow)
        g_free(flow);
    if (band->flows.length == 0)
        close_band(queue, band);
}

void queue_push(Queue *queue, Job *job)
{
    Flow *flow = open_flow(queue, open_band(queue, job->tenant, job->record->priority), job->gpus);
    const Job *last = flow->in_order.tail ? flow->in_order.tail->data : NULL;

    if (!last || last->id < job->id) {
        list_append(&flow->in_order, &job->link, job);
    } else {
        flow->late = flow->late ?: g_sequence_new(NULL);
        job->late_place = g_sequence_insert_sorted(flow->late, job, compare_jobs, NULL);
    }
    job->flow = flow;
    queue->length++;
}

void queue_remove(Queue *queue, Job *job)
{
    Flow *flow = g_steal_pointer(&job->flow);

    if (job->late_place) {
        g_clear_pointer(&job->late_place, g_sequence_remove);
        if (g_sequence_is_empty(flow->late))
            g_clear_pointer(&flow->late, g_sequence_free);
    } else {
        g_queue_unlink(&flow->in_order, &job->link);
    }
    if (flow->in_order.length == 0 && !flow->late)
        close_flow(queue, flow);
    queue->length--;
}

static Job *older(Job *a, Job *b)
{
    return !a || (b && b->id < a->id) ? b : a;
}

static Job *oldest_for(const Band *band, unsigned gpu)
{
    Job *oldest = NULL;
    const Flow *flow;

    list_for_each(flow, &band->flows) {
        if (!(flow->gpus & gpu_bit(gpu)))
            continue;
        oldest = older(oldest, list_first(&flow->in_order));
        if (flow->late)
            oldest = older(oldest, g_sequence_get(g_sequence_get_begin_iter(flow->late)));
    }
    return oldest;
}

/* A floor never falls, so it leaves out estimates, which may be taken back. */
static void raise_floors(Queue *queue, const Tenant *tenant)
{
    Account *account = tenant->account;

    queue->floor_ns = MAX(queue->floor_ns, account->share_ns - account->estimated_ns);
    account->floor_ns = MAX(account->floor_ns, tenant->share_ns - tenant->estimated_ns);
}

Job *queue_offer(Queue *queue, unsigned gpu, OfferAnswer (*answer)(Job *job, void *data),
                 void *data)
{
    Account *account;
    Band *band;

    if (!(queue->wanted & gpu_bit(gpu)))
        return NULL;
    RB_FOREACH(account, AccountTree, &queue->accounts) {
        RB_FOREACH(band, BandTree, &account->bands) {
            Job *job = oldest_for(band, gpu);
            OfferAnswer answered = job ? answer(job, data) : OFFER_PASS;

            if (answered == OFFER_STOP)
                return NULL;
            if (answered == OFFER_PASS_DOMAIN && !account->has_other_domains)
                break;
            if (answered == OFFER_TAKE) {
                raise_floors(queue, band->tenant);
                queue_remove(queue, job);
                return job;
            }
        }
    }
    return NULL;
}

static void charge(Queue *queue, Tenant *tenant, int32_t priority, int64_t gpu_ns)
{
    Band *band = find_band(tenant, priority);
    Account *account = tenant->account;

    tenant->share_ns += gpu_ns;
    account->share_ns += gpu_ns;
    if (band) {
        RB_REMOVE(BandTree, &account->bands, band);
        place_band(queue, band);
    }
    if (!RB_EMPTY(&account->bands)) {
        RB_REMOVE(AccountTree, &queue->accounts, account);
        place_account(queue, account);
    }
}

void queue_charge_estimate(Queue *queue, Tenant *tenant, int32_t priority, int64_t estimate_ns)
{
    tenant->estimated_ns += estimate_ns;
    tenant->account->estimated_ns += estimate_ns;
    charge(queue, tenant, priority, estimate_ns);
}

void queue_settle(Queue *queue, Tenant *tenant, int32_t priority, int64_t estimate_ns,
                  int64_t gpu_ns)
{
    tenant->estimated_ns -= estimate_ns;
    tenant->account->estimated_ns -= estimate_ns;
    charge(queue, tenant, priority, gpu_ns - estimate_ns);
}
