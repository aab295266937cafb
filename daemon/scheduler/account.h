/* What each user holds, against that user's quotas and the whole daemon's limits. The loop thread
 * makes and charges accounts. */
#pragma once

#include "protocol/spin.h"

#include <bsd/sys/tree.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum {
    RESOURCE_CONNECTIONS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_HANDLES, /* modules and residents */
    RESOURCE_JOBS,
    RESOURCE_QUEUED_BYTES,
    RESOURCE_PINNED_BYTES,
    RESOURCE_RESIDENT_BYTES,
    RESOURCE_STORED_BYTES,
    RESOURCE_SPILLED_BYTES,
    RESOURCE_COUNT
} Resource;

typedef struct {
    const uint64_t *limits; /* one for each Resource */
    uint64_t used[RESOURCE_COUNT];
} Budget;

/* An account lasts as long as the daemon, so that reconnecting gains nothing. */
typedef struct Account {
    uid_t uid;

    /* The loop thread's. */
    Budget budget;
    Budget *machine;
    uint64_t quotas[RESOURCE_COUNT]; /* what `budget` is held to, if they are its user's own */
    uint64_t max_timeout_ms;         /* 0: none */
    struct Asset *doorbell;          /* while a connection holds it */
    char apart[CACHE_APART_BYTES];

    /* Under the scheduler's lock. 0 means the policy's. */
    uint64_t most_executors, most_device_bytes;

    /* The queue's, under the scheduler's lock. */
    int64_t share_ns; /* GPU time, but never far behind the others', so that idling saves up none */
    int64_t estimated_ns; /* the part of that which is for jobs in flight */
    int64_t floor_ns;     /* the settled share of its connection that was last served */
    uint64_t turn;        /* among equal shares, the earlier goes first */
    RB_HEAD(PriorityTree, PriorityQueue) priority_queues;
    RB_ENTRY(Account) place; /* in the queue, while it has priority queues */
    uint64_t domain;         /* of those priority queues, */
    bool has_other_domains;  /* unless they are of several */
    uint64_t gpu_ns;
    uint64_t device_bytes; /* its residents, and its jobs in flight */
} Account;

Account *account_new(uid_t uid, const uint64_t *quotas, Budget *machine);
void account_free(Account *account);

/* A charge lives in the thing that it pays for. A zeroed one is empty. */
typedef struct {
    Account *account;
    Resource resource;
    uint64_t amount;
} Charge;

/* Fails as `too_large` if `amount` could never be granted, and as `busy` if it cannot be now. */
bool account_charge(Account *account, Resource resource, uint64_t amount, Charge *charge,
                    GError **error);
/* Fails in the same way, but never for nothing, and charges nothing. */
bool account_has_room(const Account *account, Resource resource, uint64_t amount, GError **error);
/* Fails only as `too_large`, and charges nothing. */
bool account_could_grant(const Account *account, Resource resource, uint64_t amount,
                         GError **error);
/* For what is there already, and so cannot be refused. */
void account_impose(Account *account, Resource resource, uint64_t amount, Charge *charge);
void charge_refund(Charge *charge);
