#include "daemon/executor/chain.h"

#define MAX_GRAPHS 384
#define MAX_GRAPHS_OF_A_LENGTH 20
#define REMEMBERED_ARGUMENT_BYTES 128

/* What a graph's node was last set to. `function` is NULL if that is not known. */
typedef struct {
    CUgraphNode handle;
    ChainNode node;
    char arguments[REMEMBERED_ARGUMENT_BYTES];
} GraphNode;

typedef struct {
    CUgraph graph; /* its nodes name those of `exec`, so it has to be kept */
    CUgraphExec exec;
    unsigned length;
    GraphNode nodes[];
} Graph;

typedef struct {
    Graph *idle[MAX_GRAPHS_OF_A_LENGTH];
    unsigned idle_count, count;
    bool seen; /* building a graph is worth it only for a length that recurs */
} Shelf;

struct Chains {
    Context *context;
    Shelf shelves[CHAIN_MAX_NODES + 1];
    unsigned graph_count;

    CUstream stream;
    GPtrArray *used;
    ChainNode pending[CHAIN_MAX_NODES];
    unsigned pending_count;
    void *pointers[RECORD_MAX_ARGUMENTS];
};

Chains *chains_new(Context *context)
{
    Chains *chains = g_new0(Chains, 1);

    chains->context = context;
    return chains;
}

static void graph_free(Chains *chains, Graph *graph)
{
    if (graph->exec)
        cu.GraphExecDestroy(graph->exec);
    if (graph->graph)
        cu.GraphDestroy(graph->graph);
    chains->shelves[graph->length].count--;
    chains->graph_count--;
    g_free(graph);
}

void chains_forget(Chains *chains)
{
    for (Shelf *shelf = chains->shelves; shelf <= &chains->shelves[CHAIN_MAX_NODES]; shelf++) {
        while (shelf->idle_count > 0)
            graph_free(chains, shelf->idle[--shelf->idle_count]);
        shelf->seen = false;
    }
}

void chains_free(Chains *chains)
{
    chains_forget(chains);
    g_free(chains);
}

/* Fills `chains->pointers`, and returns the arguments' total size. */
static size_t point_at_arguments(Chains *chains, const ChainNode *node)
{
    size_t offset = 0;

    for (uint32_t i = 0; i < node->argument_count; i++) {
        chains->pointers[i] = node->arguments + offset;
        offset += node->argument_sizes[i];
    }
    return offset;
}

static CUDA_KERNEL_NODE_PARAMS node_parameters(Chains *chains, const ChainNode *node)
{
    return (CUDA_KERNEL_NODE_PARAMS){.func = node->function,
                                     .gridDimX = node->grid[0],
                                     .gridDimY = node->grid[1],
                                     .gridDimZ = node->grid[2],
                                     .blockDimX = node->block[0],
                                     .blockDimY = node->block[1],
                                     .blockDimZ = node->block[2],
                                     .sharedMemBytes = node->shared_bytes,
                                     .kernelParams =
                                         node->argument_count ? chains->pointers : NULL};
}

static CUresult launch_plainly(Chains *chains, const ChainNode *node, CUlaunchAttribute *attributes,
                               unsigned attribute_count)
{
    CUlaunchConfig config = {node->grid[0],  node->grid[1],  node->grid[2],      node->block[0],
                             node->block[1], node->block[2], node->shared_bytes, chains->stream,
                             attributes,     attribute_count};

    point_at_arguments(chains, node);
    return cu.LaunchKernelEx(&config, node->function,
                             node->argument_count ? chains->pointers : NULL, NULL);
}

static CUresult build(Chains *chains, Graph *graph)
{
    CUresult result = cu.GraphCreate(&graph->graph, 0);

    for (unsigned i = 0; i < graph->length && result == CUDA_SUCCESS; i++) {
        CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(chains, &chains->pending[i]);

        point_at_arguments(chains, &chains->pending[i]);
        result =
            cu.GraphAddKernelNode(&graph->nodes[i].handle, graph->graph,
                                  i ? &graph->nodes[i - 1].handle : NULL, i ? 1 : 0, &parameters);
    }
    return result ?: cu.GraphInstantiateWithFlags(&graph->exec, graph->graph, 0);
}

static CUresult rewrite(Chains *chains, Graph *graph, GraphNode *old, const ChainNode *node)
{
    size_t size_bytes = point_at_arguments(chains, node);

    if (memcmp(&old->node, node, offsetof(ChainNode, argument_sizes)) == 0 &&
        memcmp(old->arguments, node->arguments, size_bytes) == 0)
        return CUDA_SUCCESS;

    old->node = *node;
    if (size_bytes <= sizeof old->arguments)
        memcpy(old->arguments, node->arguments, size_bytes);
    else
        old->node.function = NULL;

    CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(chains, node);
    return cu.GraphExecKernelNodeSetParams(graph->exec, old->handle, &parameters);
}

/* Returns a graph of the pending launches, or NULL if they are better made one by one. */
static Graph *take_graph(Chains *chains)
{
    unsigned length = chains->pending_count;
    Shelf *shelf = &chains->shelves[length];
    CUresult result = CUDA_SUCCESS;
    Graph *graph;

    if (shelf->idle_count > 0) {
        graph = shelf->idle[--shelf->idle_count];
        for (unsigned i = 0; i < length; i++)
            result = result ?: rewrite(chains, graph, &graph->nodes[i], &chains->pending[i]);
    } else if (shelf->seen && shelf->count < MAX_GRAPHS_OF_A_LENGTH &&
               chains->graph_count < MAX_GRAPHS) {
        graph = g_malloc0(sizeof *graph + length * sizeof(GraphNode));
        graph->length = length;
        shelf->count++;
        chains->graph_count++;
        result = build(chains, graph);
    } else {
        shelf->seen = length > 1;
        return NULL;
    }
    if (context_attempt(chains->context, result, STATUS_BUSY, "cannot make a graph", NULL))
        return graph;
    graph_free(chains, graph);
    shelf->seen = false;
    return NULL;
}

void chains_begin(Chains *chains, CUstream stream, GPtrArray *used)
{
    chains->stream = stream;
    chains->used = used;
}

void chains_flush(Chains *chains)
{
    Context *context = chains->context;
    Graph *graph = chains->pending_count && !context_is_dead(context) ? take_graph(chains) : NULL;

    if (graph) {
        g_ptr_array_add(chains->used, graph);
        context_require(context, cu.GraphLaunch(graph->exec, chains->stream), "cuGraphLaunch");
    }
    for (unsigned i = 0; !graph && i < chains->pending_count && !context_is_dead(context); i++)
        context_require(context, launch_plainly(chains, &chains->pending[i], NULL, 0),
                        "cuLaunchKernelEx");
    chains->pending_count = 0;
}

void chains_add(Chains *chains, const ChainNode *node)
{
    if (chains->pending_count == CHAIN_MAX_NODES)
        chains_flush(chains);
    chains->pending[chains->pending_count++] = *node;
}

void chains_release(Chains *chains, GPtrArray *used)
{
    for (guint i = used->len; i-- > 0;) {
        Graph *graph = used->pdata[i];
        Shelf *shelf = &chains->shelves[graph->length];

        shelf->idle[shelf->idle_count++] = graph;
    }
    g_ptr_array_set_size(used, 0);
}

CUresult chains_launch(Chains *chains, const ChainNode *node, CUlaunchAttribute *attributes,
                       unsigned attribute_count)
{
    chains_flush(chains);
    if (context_is_dead(chains->context))
        return CUDA_ERROR_ILLEGAL_STATE;
    return launch_plainly(chains, node, attributes, attribute_count);
}
