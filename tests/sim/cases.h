/* The differential test's one-instruction cases, made from instructions.txt. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    CASE_BLOCKS = 16,
    CASE_BLOCK_THREADS = 256,
    CASE_THREADS = CASE_BLOCKS * CASE_BLOCK_THREADS,
    CASE_INPUTS = 4,  /* a, b, c and e, in 64 bits each, for every thread. */
    CASE_RESULTS = 3, /* d, q and cell. */
};

/* Both zero for results that must agree bit for bit. */
typedef struct {
    double relative, absolute;
} Tolerance;

typedef struct {
    char *label; /* As written, with the operands' types. */
    char *text;
    char *types[CASE_INPUTS + 2]; /* Of the inputs, then d and q; NULL where unused. */
    Tolerance tolerance;
} Case;

GPtrArray *cases_parse(const char *source);

/* A module in which kernel `case_N` runs the Nth case, on arguments (inputs, results). */
char *cases_to_ptx(const GPtrArray *cases);

/* Every pair of edge values for a and b, then a mixture of edge and random values. */
void case_fill_inputs(const Case *self, uint64_t inputs[CASE_THREADS][CASE_INPUTS]);

/* The same numbers on every machine. */
uint64_t random_next(uint64_t *state);
