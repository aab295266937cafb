#include "daemon/scheduler/queue.h"

#include "daemon/base/list.h"

typedef struct PriorityQueue PriorityQueue;

/* Those of a priority queue's jobs that can run on the same GPUs. Nearly every job arrives in order
 * and is appended to a list; the few that come late, or come back, are sorted beside it. */
typedef struct AffinityQueue {
    GList link;
    PriorityQueue *priority_queue; /* NULL if it is not in use */
    GpuMask gpus;
    GQueue in_order;
    GSequence *late; /* NULL when empty */
} AffinityQueue;

/* One connection's jobs of one priority. */
struct PriorityQueue {
    RB_ENTRY(PriorityQueue) place;
    SchedEntity *entity; /* NULL if it is not in use */
    int32_t priority;
    int64_t share_ns; /* the entity's, when this priority queue was last sorted */
    uint64_t turn;
    GQueue affinity_queues;
    AffinityQueue usual_affinity_queue;
};

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_accounts(const Account *a, const Account *b)
{
    return compare(a->share_ns, b->share_ns) ?: compare((int64_t)a->turn, (int64_t)b->turn);
}

static int compare_priority_queues(const PriorityQueue *a, const PriorityQueue *b)
{
    return compare(b->priority, a->priority) ?: compare(a->share_ns, b->share_ns) ?: compare((int64_t)a->turn, (int64_t)b->turn);
}

static int compare_jobs(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return compare((int64_t)((const Job *)a)->spec.id, (int64_t)((const Job *)b)->spec.id);
}

/* Intrusive trees, since a node that one thread allocated and another freed would cost each job
 * more than all the rest of this file. */
/* NOLINTBEGIN(clang-analyzer-core.NullDereference): it cannot see the trees' invariants */
RB_GENERATE_INTERNAL(AccountTree, Account, place, compare_accounts, G_GNUC_UNUSED static)
RB_GENERATE_INTERNAL(PriorityTree, PriorityQueue, place, compare_priority_queues,
                     G_GNUC_UNUSED static)
/* NOLINTEND(clang-analyzer-core.NullDereference) */

void queue_init(Queue *queue)
{
    *queue = (Queue){0};
}

void queue_clear(Queue *queue)
{
    g_assert(queue->length == 0 && RB_EMPTY(&queue->accounts));
}

void entity_init(SchedEntity *entity, Account *account, uint64_t domain)
{
    *entity = (SchedEntity){.account = account,
                            .domain = domain,
                            .usual_priority_queue = g_new0(PriorityQueue, 1),
                            .other_priority_queues = g_hash_table_new(NULL, NULL)};
}

void entity_clear(SchedEntity *entity)
{
    g_assert(!entity->usual_priority_queue->entity &&
             g_hash_table_size(entity->other_priority_queues) == 0);
    g_hash_table_unref(entity->other_priority_queues);
    g_free(entity->usual_priority_queue);
}

static PriorityQueue *find_priority_queue(const SchedEntity *entity, int32_t priority)
{
    if (entity->usual_priority_queue->entity && entity->usual_priority_queue->priority == priority)
        return entity->usual_priority_queue;
    return g_hash_table_lookup(entity->other_priority_queues, GINT_TO_POINTER(priority));
}

static void place_account(Queue *queue, Account *account)
{
    account->turn = ++queue->turns;
    RB_INSERT(AccountTree, &queue->accounts, account);
}

static void place_priority_queue(Queue *queue, PriorityQueue *priority_queue)
{
    priority_queue->share_ns = priority_queue->entity->share_ns;
    priority_queue->turn = ++queue->turns;
    RB_INSERT(PriorityTree, &priority_queue->entity->account->priority_queues, priority_queue);
}

static PriorityQueue *open_priority_queue(Queue *queue, SchedEntity *entity, int32_t priority)
{
    PriorityQueue *priority_queue = find_priority_queue(entity, priority);
    Account *account = entity->account;

    if (priority_queue)
        return priority_queue;
    if (RB_EMPTY(&account->priority_queues)) {
        account->share_ns = MAX(account->share_ns, queue->floor_ns);
        place_account(queue, account);
        account->domain = entity->domain;
        account->has_other_domains = false;
    }
    account->has_other_domains |= account->domain != entity->domain;
    entity->share_ns = MAX(entity->share_ns, account->floor_ns);
    priority_queue = entity->usual_priority_queue;
    if (priority_queue->entity)
        g_hash_table_insert(entity->other_priority_queues, GINT_TO_POINTER(priority),
                            priority_queue = g_new(PriorityQueue, 1));
    *priority_queue = (PriorityQueue){.entity = entity, .priority = priority};
    place_priority_queue(queue, priority_queue);
    return priority_queue;
}

static void close_priority_queue(Queue *queue, PriorityQueue *priority_queue)
{
    SchedEntity *entity = g_steal_pointer(&priority_queue->entity);
    Account *account = entity->account;

    RB_REMOVE(PriorityTree, &account->priority_queues, priority_queue);
    if (RB_EMPTY(&account->priority_queues))
        RB_REMOVE(AccountTree, &queue->accounts, account);
    if (priority_queue != entity->usual_priority_queue) {
        g_hash_table_remove(entity->other_priority_queues,
                            GINT_TO_POINTER(priority_queue->priority));
        g_free(priority_queue);
    }
}

static void count_wanting(Queue *queue, GpuMask gpus, int change)
{
    for (; gpus; gpus &= gpus - 1) {
        unsigned gpu = __builtin_ctzll(gpus);

        queue->affinity_queues_wanting[gpu] += change;
        queue->wanted = (queue->wanted & ~gpu_bit(gpu)) |
                        (queue->affinity_queues_wanting[gpu] ? gpu_bit(gpu) : 0);
    }
}

static AffinityQueue *open_affinity_queue(Queue *queue, PriorityQueue *priority_queue, GpuMask gpus)
{
    AffinityQueue *affinity_queue;

    list_for_each(affinity_queue, &priority_queue->affinity_queues) {
        if (affinity_queue->gpus == gpus)
            return affinity_queue;
    }
    affinity_queue = priority_queue->usual_affinity_queue.priority_queue
                         ? g_new(AffinityQueue, 1)
                         : &priority_queue->usual_affinity_queue;
    *affinity_queue = (AffinityQueue){.priority_queue = priority_queue, .gpus = gpus};
    list_append(&priority_queue->affinity_queues, &affinity_queue->link, affinity_queue);
    count_wanting(queue, gpus, +1);
    return affinity_queue;
}

static void close_affinity_queue(Queue *queue, AffinityQueue *affinity_queue)
{
    PriorityQueue *priority_queue = g_steal_pointer(&affinity_queue->priority_queue);

    count_wanting(queue, affinity_queue->gpus, -1);
    g_queue_unlink(&priority_queue->affinity_queues, &affinity_queue->link);
    if (affinity_queue != &priority_queue->usual_affinity_queue)
        g_free(affinity_queue);
    if (priority_queue->affinity_queues.length == 0)
        close_priority_queue(queue, priority_queue);
}

void queue_push(Queue *queue, Job *job)
{
    AffinityQueue *affinity_queue = open_affinity_queue(
        queue, open_priority_queue(queue, job->spec.entity, job->spec.record->priority), job->gpus);
    const Job *last = affinity_queue->in_order.tail ? affinity_queue->in_order.tail->data : NULL;

    if (!last || last->spec.id < job->spec.id) {
        list_append(&affinity_queue->in_order, &job->link, job);
    } else {
        affinity_queue->late = affinity_queue->late ?: g_sequence_new(NULL);
        job->late_place = g_sequence_insert_sorted(affinity_queue->late, job, compare_jobs, NULL);
    }
    job->affinity_queue = affinity_queue;
    queue->length++;
}

void queue_remove(Queue *queue, Job *job)
{
    AffinityQueue *affinity_queue = g_steal_pointer(&job->affinity_queue);

    if (job->late_place) {
        g_clear_pointer(&job->late_place, g_sequence_remove);
        if (g_sequence_is_empty(affinity_queue->late))
            g_clear_pointer(&affinity_queue->late, g_sequence_free);
    } else {
        g_queue_unlink(&affinity_queue->in_order, &job->link);
    }
    if (affinity_queue->in_order.length == 0 && !affinity_queue->late)
        close_affinity_queue(queue, affinity_queue);
    queue->length--;
}

static Job *older(Job *a, Job *b)
{
    return !a || (b && b->spec.id < a->spec.id) ? b : a;
}

static Job *oldest_from(const AffinityQueue *affinity_queue, uint64_t id)
{
    const GList *link = affinity_queue->in_order.head;

    while (link && ((Job *)link->data)->spec.id < id)
        link = link->next;

    Job *oldest = link ? link->data : NULL;
    if (!affinity_queue->late)
        return oldest;
    for (GSequenceIter *place = g_sequence_get_begin_iter(affinity_queue->late);
         !g_sequence_iter_is_end(place); place = g_sequence_iter_next(place)) {
        if (((Job *)g_sequence_get(place))->spec.id >= id)
            return older(oldest, g_sequence_get(place));
    }
    return oldest;
}

static Job *oldest_for(const PriorityQueue *priority_queue, unsigned gpu, uint64_t from_id)
{
    Job *oldest = NULL;
    const AffinityQueue *affinity_queue;

    list_for_each(affinity_queue, &priority_queue->affinity_queues) {
        if (affinity_queue->gpus & gpu_bit(gpu))
            oldest = older(oldest, oldest_from(affinity_queue, from_id));
    }
    return oldest;
}

/* A floor never falls, so it leaves out estimates, which may be taken back. */
static void raise_floors(Queue *queue, const SchedEntity *entity)
{
    Account *account = entity->account;

    queue->floor_ns = MAX(queue->floor_ns, account->share_ns - account->estimated_ns);
    account->floor_ns = MAX(account->floor_ns, entity->share_ns - entity->estimated_ns);
}

Job *queue_offer(Queue *queue, unsigned gpu, OfferAnswer (*answer)(Job *job, void *data),
                 void *data)
{
    Account *account;
    PriorityQueue *priority_queue;

    if (!(queue->wanted & gpu_bit(gpu)))
        return NULL;
    RB_FOREACH(account, AccountTree, &queue->accounts) {
        RB_FOREACH(priority_queue, PriorityTree, &account->priority_queues) {
            Job *job = NULL;
            OfferAnswer answered;

            do {
                job = oldest_for(priority_queue, gpu, job ? job->spec.id + 1 : 0);
                answered = job ? answer(job, data) : OFFER_PASS;
            } while (answered == OFFER_SKIP);
            if (answered == OFFER_STOP)
                return NULL;
            if (answered == OFFER_PASS_DOMAIN && !account->has_other_domains)
                break;
            if (answered == OFFER_TAKE) {
                raise_floors(queue, priority_queue->entity);
                queue_remove(queue, job);
                return job;
            }
        }
    }
    return NULL;
}

/* In its tree, where its key can then change in place. */
#define IS_ALONE(node) (!RB_PARENT(node, place) && !RB_LEFT(node, place) && !RB_RIGHT(node, place))

static void charge(Queue *queue, SchedEntity *entity, int32_t priority, int64_t gpu_ns)
{
    PriorityQueue *priority_queue = find_priority_queue(entity, priority);
    Account *account = entity->account;

    entity->share_ns += gpu_ns;
    account->share_ns += gpu_ns;
    if (priority_queue && IS_ALONE(priority_queue)) {
        priority_queue->share_ns = entity->share_ns;
    } else if (priority_queue) {
        RB_REMOVE(PriorityTree, &account->priority_queues, priority_queue);
        place_priority_queue(queue, priority_queue);
    }
    if (!RB_EMPTY(&account->priority_queues) && !IS_ALONE(account)) {
        RB_REMOVE(AccountTree, &queue->accounts, account);
        place_account(queue, account);
    }
}

void queue_charge_estimate(Queue *queue, SchedEntity *entity, int32_t priority, int64_t estimate_ns)
{
    entity->estimated_ns += estimate_ns;
    entity->account->estimated_ns += estimate_ns;
    charge(queue, entity, priority, estimate_ns);
}

void queue_settle(Queue *queue, SchedEntity *entity, int32_t priority, int64_t estimate_ns,
                  int64_t gpu_ns)
{
    entity->estimated_ns -= estimate_ns;
    entity->account->estimated_ns -= estimate_ns;
    charge(queue, entity, priority, gpu_ns - estimate_ns);
}
