/* What the cases that are graphs of jobs share: the kernels of graphs.cu. */
#pragma once

#include "tests/bench/bench.h"

gpuq_client *graphs_open_client(gpuq_module **module);
CUmodule graphs_open_context(void);
/* Submits the job and lets go of it. A failure shows in the residents that it writes. */
void graphs_submit(gpuq_job *job);
