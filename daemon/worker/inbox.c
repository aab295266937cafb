#include "daemon/worker/inbox.h"

#include "daemon/scheduler/inflight.h"
#include "daemon/scheduler/reports.h"
#include "protocol/frame.h"

#include <unistd.h>

static void copy_reports(ExecutorProxy *proxy)
{
    RingMessage message;
    RingRead read;

    while ((read = ring_next(&proxy->reports, &message)) == RING_MESSAGE) {
        if (proxy->inbox->len % 16 == 0)
            ring_prefetch(&proxy->reports, RING_PREFETCH_BYTES);

        InboxEntry entry = {.parsed = {.kind = message.type, .size_bytes = message.size_bytes},
                            .offset = proxy->inbox_bytes->len,
                            .fd = -1};

        /* The ring pads each message further than this. */
        g_byte_array_append(proxy->inbox_bytes, message.data, round_up(message.size_bytes, 8));
        g_array_append_val(proxy->inbox, entry);
    }
    ring_release(&proxy->reports);
    proxy->is_garbled = read == RING_CORRUPT;
}

static int receive_descriptor(const ExecutorProxy *proxy)
{
    int fds[FRAME_MAX_FDS];
    size_t count = 0;

    frame_receive(proxy->socket, &(char){0}, 1, fds, &count);
    while (count > 1)
        close(fds[--count]);
    return count == 1 ? fds[0] : -1;
}

/* Only this worker changes what is read of the state here. */
static bool comes_with_output(const ExecutorState *state, const ParsedReport *parsed)
{
    /* A sanitizer's output is taken once it is gone, as is that of most executors that die. */
    if (!state->exclusive || !parsed->report || executor_kind_sanitizer(state->kind))
        return false;
    if (parsed->kind == REPORT_DYING)
        return state->kind == EXECUTOR_TRIAL && parsed->report->value == DEATH_FAULT;
    return parsed->kind >= REPORT_ENDED && !*parsed->log;
}

/* So that the lock is not held while it crosses. Only this worker changes the slots. */
static void prefetch_job(const ExecutorState *state, uint32_t slot)
{
    if (state->by_slot[slot])
        prefetch(state->by_slot[slot], sizeof(Job));
}

void inbox_fetch(ExecutorProxy *proxy)
{
    if (!proxy_has_reports(proxy))
        return;
    copy_reports(proxy);
    for (guint i = 0; i < proxy->inbox->len; i++) {
        InboxEntry *entry = &g_array_index(proxy->inbox, InboxEntry, i);
        ParsedReport *parsed = &entry->parsed;

        if (!report_parse(parsed, parsed->kind, proxy->inbox_bytes->data + entry->offset,
                          parsed->size_bytes)) {
            g_array_set_size(proxy->inbox, i);
            proxy->is_garbled = true;
            break;
        }
        if (parsed->report)
            prefetch_job(proxy->state, parsed->report->slot);
        if (parsed->kind == REPORT_CHUNK) {
            entry->fd = receive_descriptor(proxy);
        } else if (comes_with_output(proxy->state, parsed)) {
            entry->output = proxy_take_output(
                proxy, parsed->kind == REPORT_SETTLED ? parsed->report->value : UINT64_MAX);
        }
    }
}

/* Returns whether the report made sense. */
static bool deliver(ExecutorProxy *proxy, InboxEntry *entry, int64_t now_ns)
{
    const ParsedReport *parsed = &entry->parsed;
    ExecutorState *state = proxy->state;

    if (parsed->kind == REPORT_CHUNK) {
        /* Otherwise it would keep a resident in memory that no other executor can see. */
        if (entry->fd < 0 || !inflight_on_chunk(state, parsed->report->value, entry->fd))
            return false;
        entry->fd = -1;
        return true;
    }

    bool held = parsed->report && executor_kind_sanitizer(state->kind) &&
                sanitizer_hold(&proxy->held, state, parsed->kind, parsed->report, parsed->message);
    if (!held)
        report_apply(state, parsed, g_steal_pointer(&entry->output), now_ns);
    return true;
}

void inbox_deliver(ExecutorProxy *proxy, int64_t now_ns)
{
    bool makes_sense = true;

    for (guint i = 0; i < proxy->inbox->len; i++) {
        InboxEntry *entry = &g_array_index(proxy->inbox, InboxEntry, i);

        makes_sense = makes_sense &&
                      report_is_possible(proxy->state, &entry->parsed, proxy->sent_serial) &&
                      deliver(proxy, entry, now_ns);
        g_free(entry->output);
        if (entry->fd >= 0)
            close(entry->fd);
    }
    g_array_set_size(proxy->inbox, 0);
    g_byte_array_set_size(proxy->inbox_bytes, 0);
    proxy->is_garbled |= !makes_sense;
    if (proxy->is_garbled)
        report_refuse(proxy->state, now_ns);
}
