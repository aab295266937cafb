/* The state that processes share through GPUQ_SIM_STATE: who holds each GPU's memory, and the
 * counters of injected faults. Any thread may call these functions. */
#pragma once

#include "protocol/nvml.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_DEVICES = 64,
    MAX_FAULT_RULES = 32,
};

/* Memory that lives, and is counted, for as long as any process has the descriptor or a mapping. */
typedef struct {
    int fd;
    int device;
    uint64_t offset, size;
} Holding;

/* The first call opens the file, or makes a private one. Says on stderr why it cannot. */
bool ledger_open(void);

/* Makes the GPU this process's for as long as it lives, unless another has done so. */
bool ledger_claim(int device);

bool ledger_charge(int device, uint64_t bytes, uint64_t capacity);
void ledger_refund(int device, uint64_t bytes);
uint64_t ledger_used(int device);
/* Returns how many there are, which may be more than `room`. Exported memory is nobody's. */
unsigned ledger_list_processes(int device, NvmlProcess *processes, unsigned room);

bool ledger_create_holding(Holding *holding, int device, uint64_t bytes, uint64_t capacity);
/* Describes the holding behind a descriptor, which stays the caller's. */
bool ledger_read_holding(Holding *holding, int fd);
/* Takes back what belonged to processes and descriptors that are gone. */
void ledger_sweep(void);

_Atomic uint64_t *ledger_fault_counter(int rule);
