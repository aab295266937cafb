#include "client/lib/compile/attempt.h"

#include "client/lib/compile/fatbin.h"
#include "client/lib/compile/files.h"
#include "client/lib/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The replies so far. */
typedef struct {
    Fields first;       /* the first that was built */
    Fields parts;       /* each target that was built, and its image */
    Fields failure;     /* the one to tell of */
    char left_out[256]; /* the targets that were not built */
} Replies;

static bool have_same_symbols(const Fields *a, const Fields *b)
{
    Field other = {0};

    FOR_FIELDS(symbol, a, TAG_SYMBOL)
        if (!fields_next(b, TAG_SYMBOL, &other) || strcmp(symbol.data, other.data) != 0)
            return false;
    return true;
}

/* The symbol of an extern "C" kernel does not say what its parameters are. */
static bool have_same_c_kernels(const Fields *a, const Fields *b)
{
    FOR_FIELDS(kernel, a, TAG_C_KERNEL) {
        FOR_FIELDS(other, b, TAG_C_KERNEL) {
            Field type = kernel, other_type = other;

            if (strcmp(kernel.data, other.data) == 0 && fields_next(a, TAG_TYPE, &type) &&
                fields_next(b, TAG_TYPE, &other_type) && strcmp(type.data, other_type.data) != 0)
                return false;
        }
    }
    return true;
}

static void add_pairs(Fields *to, const Fields *from, Tag first_tag, Tag second_tag)
{
    FOR_FIELDS(first, from, first_tag) {
        Field second = first;

        fields_add_text(to, first_tag, first.data);
        if (fields_next(from, second_tag, &second))
            fields_add_text(to, second_tag, second.data);
    }
}

static void note_reply(Attempt *attempt, Replies *replies, Target target, Fields *reply)
{
    Outcome outcome = fields_number(reply, TAG_OUTCOME);

    if (outcome == OUTCOME_BUILT && attempt->built &&
        !(have_same_symbols(&replies->first, reply) &&
          have_same_c_kernels(&replies->first, reply))) {
        outcome = OUTCOME_HOPELESS;
        fields_clear(reply);
        fields_add_text(reply, TAG_LOG, "a name has another type there than on the other GPUs\n");
    }
    if (outcome == OUTCOME_BUILT) {
        fields_add_each(&replies->parts, reply, TAG_TARGET);
        fields_add_each(&replies->parts, reply, TAG_IMAGE);
        if (attempt->built++ == 0)
            fields_add_all(&replies->first, reply);
    } else {
        size_t used = strlen(replies->left_out);

        snprintf(replies->left_out + used, sizeof replies->left_out - used, "%ssm_%u",
                 used ? ", " : "", target.sm);
        if (attempt->outcome == OUTCOME_BUILT || attempt->outcome == OUTCOME_HOPELESS) {
            attempt->outcome = outcome;
            fields_clear(&replies->failure);
            fields_add_each(&replies->failure, reply, TAG_LOG);
        }
    }
    add_pairs(&attempt->product, reply, TAG_DEPENDENCY, TAG_STAMP);
}

static void add_log(Attempt *attempt, const Replies *replies)
{
    const char *warnings = fields_text(&replies->first, TAG_LOG);
    const char *errors = fields_text(&replies->failure, TAG_LOG);
    char *log;

    if (attempt->outcome == OUTCOME_BUILT || !attempt->built) {
        fields_add_text(&attempt->product, TAG_LOG, attempt->built ? warnings : errors);
    } else if (asprintf(&log,
                        "%swarning: it did not compile for %s, so only the other GPUs run it:\n%s",
                        warnings, replies->left_out, errors) >= 0) {
        fields_add_text(&attempt->product, TAG_LOG, log);
        free(log);
    } else {
        attempt->product.failed = true;
    }
}

static gpuq_status ask_for_each_target(Attempt *attempt, Wait *wait, const Fields *common,
                                       const Fields *targets)
{
    gpuq_status status = GPUQ_OK;
    Replies replies = {0};

    for (Field target = {0}; status == GPUQ_OK && fields_next(targets, TAG_TARGET, &target);) {
        Fields request = {0}, reply = {0};

        fields_add_all(&request, common);
        fields_add(&request, TAG_TARGET, target.data, target.size_bytes);
        status = helpers_ask(wait, &request, &reply);
        if (status == GPUQ_OK)
            note_reply(attempt, &replies, fields_target(&request), &reply);
        fields_clear(&request);
        fields_clear(&reply);
    }

    add_log(attempt, &replies);
    fields_add_each(&attempt->product, &replies.first, TAG_SYMBOL);
    add_pairs(&attempt->product, &replies.first, TAG_C_KERNEL, TAG_TYPE);
    /* A GPU that the source refuses to compile for must not run what was made for an older one. */
    bool has_left_out = attempt->built > 0 && replies.left_out[0];
    if (attempt->built > 1 || has_left_out)
        fatbin_pack(&attempt->product, &replies.parts, has_left_out);
    else
        fields_add_each(&attempt->product, &replies.first, TAG_IMAGE);
    attempt->product.failed |= replies.parts.failed;
    fields_clear(&replies.first);
    fields_clear(&replies.parts);
    fields_clear(&replies.failure);
    return status == GPUQ_OK && attempt->product.failed ? error_no_memory() : status;
}

/* It is made here, so that it is removed even if the helper has to be killed. */
static gpuq_status make_scratch(char scratch[PATH_MAX])
{
    const char *given = secure_getenv("TMPDIR");
    /* nvcc passes its files' names through a shell, and splits them at commas. */
    bool is_usable = given && given[0] == '/' && !strpbrk(given, " \t\n,\"'`$\\");
    const char *parent = is_usable ? given : "/tmp";

    if (path_format(scratch, "%s/gpuq-XXXXXX", parent) && mkdtemp(scratch))
        return GPUQ_OK;
    return error_from_errno("cannot make a directory for nvcc in %s", parent);
}

gpuq_status attempt_make(Attempt *attempt, Wait *wait, Task task, const char *compiler,
                         const Fields *source, const Fields *targets)
{
    char scratch[PATH_MAX] = "";
    Fields common = {0};

    *attempt = (Attempt){.outcome = OUTCOME_BUILT};
    if (task != TASK_NVRTC && make_scratch(scratch) != GPUQ_OK)
        return GPUQ_SYSTEM_ERROR;
    fields_add_all(&common, source);
    fields_add_number(&common, TAG_TASK, task);
    fields_add_text(&common, TAG_COMPILER, compiler);
    fields_add_text(&common, TAG_SCRATCH, scratch);

    gpuq_status status = ask_for_each_target(attempt, wait, &common, targets);
    if (scratch[0])
        path_remove_tree(scratch);
    fields_clear(&common);
    return status;
}
