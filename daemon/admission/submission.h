/* A job on the side of whoever waits for it: from the record that a client sent to the result that
 * it is given. It belongs to the loop thread. */
#pragma once

#include "daemon/admission/client.h"

/* Is given the submission once it has ended, perhaps at once, and frees it in the end. */
typedef void (*SubmissionDone)(Submission *submission);

struct Submission {
    Job job;
    Asset *few_assets[5]; /* the job's assets, unless it may have more */
    GList wait_link;      /* among the server's incoming, or a module's waiters */
    Module *awaited;
    Client *client;
    uint64_t tag;
    /* In its connection's submissions, and after it has ended its owner's to use. It changes as
     * its neighbours come and go, and so is kept away from all that a worker touches. */
    GList link;
    Charge count, bytes;
    Timer queue_limit;
    /* While it is in the backlog. If it ends there, `is_deferred` is cleared at once, and `waiter`
     * later, without the scheduler's lock. */
    struct Waiter *waiter;
    bool is_deferred;
    bool is_short; /* the scheduler has it, though no room could be made for its buffers */
    bool has_demand;
    uint8_t demand_gpu, load_gpu; /* see space.h and load.h */
    int64_t load_ns;
    int64_t ended_ns;
    SubmissionDone done;
    void *data;
    uint32_t block_bytes; /* if not 0, it is from recycler_take(), with its record after it */
};

void submission_free(Submission *submission);
/* Counts its buffers on `demand_gpu` and in its user's quota, or takes them out. */
void submission_set_demand(Submission *submission, bool has_demand);
/* The first kernel that it launches, for people to know it by. */
const char *submission_kernel(const Submission *submission);
/* For a job that needs too much device memory: says so if part of that is for checking or timing
 * it. Returns false. */
bool submission_explain_size(const Submission *submission, GError **error);
void submission_stages(const Submission *submission, uint64_t *stage_ns);
