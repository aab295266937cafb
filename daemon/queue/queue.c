#include "daemon/queue/queue.h"

#include "daemon/list.h"

/* One connection's jobs of one priority. */
typedef struct {
    Tenant *tenant;
    int32_t priority;
    int64_t share_ns; /* the tenant's, when this band was last sorted */
    GSequenceIter *place;
    GQueue flows;
} Band;

/* Those of a band's jobs that can run on the same GPUs. Nearly every job arrives in order and is
 * appended to a list; the few that come late, or come back, are sorted beside it. */
typedef struct Flow {
    GList link;
    Band *band;
    GpuMask gpus;
    GQueue in_order;
    GSequence *late; /* NULL when empty */
} Flow;

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_accounts(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return compare(((const Account *)a)->share_ns, ((const Account *)b)->share_ns);
}

static int compare_bands(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    const Band *first = a, *second = b;

    return compare(second->priority, first->priority) ?: compare(first->share_ns, second->share_ns);
}

static int compare_jobs(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return compare((int64_t)((const Job *)a)->id, (int64_t)((const Job *)b)->id);
}

/* GLib's sorted insertion allocates a second sequence, which the usual case has no need of. */
static GSequenceIter *insert(GSequence *sequence, void *item, GCompareDataFunc order)
{
    return g_sequence_is_empty(sequence) ? g_sequence_append(sequence, item)
                                         : g_sequence_insert_sorted(sequence, item, order, NULL);
}

void queue_init(Queue *queue)
{
    *queue = (Queue){.accounts = g_sequence_new(NULL)};
}

void queue_clear(Queue *queue)
{
    g_assert(queue->length == 0);
    g_sequence_free(queue->accounts);
}

void tenant_init(Tenant *tenant, Account *account, uint64_t domain)
{
    *tenant = (Tenant){.account = account, .domain = domain, .bands = g_hash_table_new(NULL, NULL)};
}

void tenant_clear(Tenant *tenant)
{
    g_assert(g_hash_table_size(tenant->bands) == 0);
    g_hash_table_unref(tenant->bands);
}

static Band *open_band(Queue *queue, Tenant *tenant, int32_t priority)
{
    Band *band = g_hash_table_lookup(tenant->bands, GINT_TO_POINTER(priority));
    Account *account = tenant->account;

    if (band)
        return band;
    if (!account->place) {
        account->share_ns = MAX(account->share_ns, queue->floor_ns);
        account->place = insert(queue->accounts, account, compare_accounts);
    }
    tenant->share_ns = MAX(tenant->share_ns, account->floor_ns);
    band = g_new(Band, 1);
    *band = (Band){.tenant = tenant, .priority = priority, .share_ns = tenant->share_ns};
    band->place = insert(account->bands, band, compare_bands);
    g_hash_table_insert(tenant->bands, GINT_TO_POINTER(priority), band);
    return band;
}

static void close_band(Band *band)
{
    Account *account = band->tenant->account;

    g_hash_table_remove(band->tenant->bands, GINT_TO_POINTER(band->priority));
    g_sequence_remove(band->place);
    g_free(band);
    if (g_sequence_is_empty(account->bands))
        g_clear_pointer(&account->place, g_sequence_remove);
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
    flow = g_new(Flow, 1);
    *flow = (Flow){.band = band, .gpus = gpus};
    list_append(&band->flows, &flow->link, flow);
    count_wanting(queue, gpus, +1);
    return flow;
}

static void close_flow(Queue *queue, Flow *flow)
{
    Band *band = flow->band;

    count_wanting(queue, flow->gpus, -1);
    g_queue_unlink(&band->flows, &flow->link);
    g_free(flow);
    if (band->flows.length == 0)
        close_band(band);
}

void queue_push(Queue *queue, Job *job)
{
    Flow *flow = open_flow(queue, open_band(queue, job->tenant, job->record->priority), job->gpus);
    const Job *last = flow->in_order.tail ? flow->in_order.tail->data : NULL;

    if (!last || last->id < job->id) {
        list_append(&flow->in_order, &job->link, job);
    } else {
        flow->late = flow->late ?: g_sequence_new(NULL);
        job->late_place = insert(flow->late, job, compare_jobs);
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

#define sequence_for_each(iter, sequence)                                                          \
    for (GSequenceIter *iter = g_sequence_get_begin_iter(sequence); !g_sequence_iter_is_end(iter); \
         iter = g_sequence_iter_next(iter))

Job *queue_offer(Queue *queue, unsigned gpu, OfferAnswer (*answer)(Job *job, void *data),
                 void *data)
{
    if (!(queue->wanted & gpu_bit(gpu)))
        return NULL;
    sequence_for_each(account_place, queue->accounts) {
        Account *account = g_sequence_get(account_place);

        sequence_for_each(band_place, account->bands) {
            const Band *band = g_sequence_get(band_place);
            Job *job = oldest_for(band, gpu);
            OfferAnswer answered = job ? answer(job, data) : OFFER_PASS;

            if (answered == OFFER_STOP)
                return NULL;
            if (answered == OFFER_TAKE) {
                queue->floor_ns = MAX(queue->floor_ns, account->share_ns);
                account->floor_ns = MAX(account->floor_ns, band->tenant->share_ns);
                queue_remove(queue, job);
                return job;
            }
        }
    }
    return NULL;
}

void queue_charge(Tenant *tenant, int32_t priority, int64_t gpu_ns)
{
    Band *band = g_hash_table_lookup(tenant->bands, GINT_TO_POINTER(priority));
    Account *account = tenant->account;

    tenant->share_ns += gpu_ns;
    account->share_ns += gpu_ns;
    if (band) {
        band->share_ns = tenant->share_ns;
        g_sequence_sort_changed(band->place, compare_bands, NULL);
    }
    if (account->place)
        g_sequence_sort_changed(account->place, compare_accounts, NULL);
}
