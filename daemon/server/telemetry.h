/* What is remembered of jobs that have ended: totals for metrics, the latest failures, and traces
 * for the connections that have asked for one. */
#pragma once

#include "daemon/server/request.h"
#include "daemon/server/ticket.h"

/* ---- telemetry.c ---------------------------------------------------------------------------- */

Telemetry *telemetry_new(void);
void telemetry_free(Telemetry *telemetry);
/* The ticket has its result and its time of ending. */
void telemetry_record(Telemetry *telemetry, const Ticket *ticket);
/* Adds the failures that `asker` may see, newest first. */
void telemetry_add_failures(const Connection *asker, cJSON *array);
bool telemetry_report(Request *request, GError **error);

/* Enough of a kernel's name for people to know it by. */
#define KERNEL_LABEL_BYTES 96

/* Copies as many whole characters as fit. */
void copy_label(char *label, size_t room_bytes, const char *text);

/* ---- trace.c -------------------------------------------------------------------------------- */

void trace_record(Server *server, const Ticket *ticket, const uint64_t *stage_ns);
/* Answers with the jobs that have ended since the connection last asked, and records until it
 * closes. */
bool trace_collect(Request *request, GError **error);
void trace_abandon(const Connection *connection);
