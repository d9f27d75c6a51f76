/* SPDX-License-Identifier: Apache-2.0 */
/* The options that ask for GPUs. */
#include "tools/cli/run.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/common/report.h"

#include <stdlib.h>
#include <string.h>

#define MAX_DAYS 366
#define LEAST_LOAD 0.01

struct request asked = {.wait_ns = GW_NEVER, .time_ns = GW_NEVER, .grace_ns = 120 * GW_SECOND};
bool asked_by_gg;

static int value_long_time(const struct option *option, const char *text)
{
    uint64_t ms;
    if (value_read_time(option, text, option->least, MAX_DAYS, &ms))
        return STATUS_USAGE;
    *(int64_t *)option->to = (int64_t)ms * GW_MS;
    return STATUS_OK;
}

/* Users of GrabGPU or nvidia-smi mean GiB or MiB, and would get a full card. */
static int value_memory(const struct option *option, const char *text)
{
    if (value_size(option, text))
        return STATUS_USAGE;
    if (asked.need.memory < GW_MIB && !strpbrk(text, "bBkKmMgGtTpPeE"))
        return MISUSE("%s %s has no unit: write %sG or %sM", option->name, text, text, text);
    return STATUS_OK;
}

const struct option option_count = {'n', "--count",     "COUNT", value_number, &asked.need.count,
                                    1,   GW_MAX_DEVICES};
const struct option option_gpus = {0, "--gpus", "LIST", value_name, &asked.gpus, 0, 0};
const struct option option_memory = {0, "--memory", "SIZE", value_memory, &asked.need.memory, 0, 0};
const struct option option_wait = {0, "--wait", "TIME", value_long_time, &asked.wait_ns, 0, 0};
const struct option option_time = {0, "--time", "TIME", value_long_time, &asked.time_ns, 1, 0};
const struct option option_grace = {0, "--grace", "TIME", value_long_time, &asked.grace_ns, 0, 0};

int value_fraction(const struct option *option, const char *text)
{
    char *end;
    double fraction = strtod(text, &end);
    bool is_number = end != text && (size_t)(end - text) == strspn(text, "0123456789.");

    if (*end == '%') {
        fraction /= 100;
        end++;
    }
    if (!is_number || *end || fraction > 1 || (fraction > 0 && fraction < LEAST_LOAD))
        return MISUSE("%s takes 0, or a fraction from %g to 1 such as 0.5 or 50%%, not '%s'",
                      option->name, LEAST_LOAD, text);
    *(double *)option->to = fraction;
    return STATUS_OK;
}
