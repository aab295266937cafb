/* Launching a run of kernels with one driver call. Graphs that are a plain chain of N kernel nodes
 * are kept by N, and reused by rewriting the nodes that differ from last time, which costs a
 * fraction of a launch each. */
#pragma once

#include "daemon/executor/context.h"

#define CHAIN_MAX_NODES 66

typedef struct {
    CUfunction function;
    uint32_t grid[3], block[3];
    uint32_t shared_bytes;
    uint32_t argument_count;
    const uint32_t *argument_sizes;
    char *arguments; /* one after another; they must stay as they are until the flush */
} ChainNode;

typedef struct Chains Chains;

Chains *chains_new(Context *context);
/* No graph may be in flight for these two. Forget the graphs before unloading a module. */
void chains_free(Chains *chains);
void chains_forget(Chains *chains);

/* Begins a batch. The graphs that it uses are added to `used` until chains_release(). */
void chains_begin(Chains *chains, CUstream stream, GPtrArray *used);
/* The driver must have accepted a launch like this one: a failure here kills the context. */
void chains_add(Chains *chains, const ChainNode *node);
/* Launches what has been added. It must precede any other call on the stream. */
void chains_flush(Chains *chains);
void chains_release(Chains *chains, GPtrArray *used);

/* Flushes, and launches one kernel by itself. */
CUresult chains_launch(Chains *chains, const ChainNode *node, CUlaunchAttribute *attributes,
                       unsigned attribute_count);
