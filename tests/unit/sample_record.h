/* A sound record with one of everything. */
#pragma once

#include "protocol/record.h"

typedef struct {
    Record head;
    uint64_t module;
    RecordBuffer temporary, resident, verdict;

    RecordStep launch;
    Relocation address, tensor_map;
    uint32_t argument_sizes[2];
    char kernel[8];
    char arguments[8 + TENSOR_MAP_BYTES];

    RecordStep copy;
    Relocation to, from;
    char no_name[8];

    RecordStep symbol;
    Relocation value;
    char variable[8];

    char label[8];
} Sample;

#define SAMPLE_SPAN(first, next) (offsetof(Sample, next) - offsetof(Sample, first))

static const Sample SAMPLE = {
    .head = {.version = RECORD_VERSION,
             .size_bytes = sizeof(Sample),
             .timeout_ms = 1,
             .device = -1,
             .module_count = 1,
             .buffer_count = 3,
             .step_count = 3},
    .temporary = {.size_bytes = 64,
                  .source = {.region = 1, .size_bytes = 64},
                  .destination = {.region = 1, .size_bytes = 64}},
    .resident = {.kind = BUFFER_RESIDENT,
                 .access = ACCESS_WRITE,
                 .size_bytes = 64,
                 .resident = 2,
                 .source = {.region = 1, .buffer_offset = 32, .size_bytes = 32}},
    .verdict = {.kind = BUFFER_VERDICT,
                .status = STATUS_CHECK_FAILED,
                .label_offset = offsetof(Sample, label),
                .size_bytes = 8},
    .launch = {.size_bytes = SAMPLE_SPAN(launch, copy),
               .name_bytes = 7,
               .grid = {4, 1, 1},
               .block = {1, 1, 1},
               .cluster = {2, 1, 1},
               .relocation_count = 2,
               .argument_count = 2},
    .address = {.buffer_offset = 64},
    .tensor_map = {.at = 8, .kind = RELOCATE_TENSOR_MAP},
    .argument_sizes = {8, TENSOR_MAP_BYTES},
    .kernel = "example",
    .copy = {.size_bytes = SAMPLE_SPAN(copy, symbol),
             .kind = STEP_COPY,
             .relocation_count = 2,
             .copy_bytes = 32},
    .to = {.buffer_offset = 32},
    .symbol = {.size_bytes = SAMPLE_SPAN(symbol, label),
               .kind = STEP_SYMBOL,
               .name_bytes = 7,
               .relocation_count = 1,
               .copy_bytes = 64},
    .variable = "weights",
    .label = "unequal",
};
