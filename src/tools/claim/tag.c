/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/tag.h"

#include "base/numbers.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define LARGEST (UINT64_C(1) << 53) /* exact for any reader of JSON */
#define ROW "Max file locks"

int64_t tag_make(void)
{
    struct rlimit limit;
    uint64_t random;

    if (getrlimit(RLIMIT_LOCKS, &limit) || limit.rlim_max < 2 ||
        RAND_bytes((unsigned char *)&random, sizeof random) != 1)
        return 0;
    return (int64_t)(1 + random % (GW_MIN(limit.rlim_max, LARGEST) - 1));
}

void tag_set(int64_t tag)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_LOCKS, &limit))
        return;
    limit.rlim_cur = tag ? (rlim_t)tag : limit.rlim_max;
    setrlimit(RLIMIT_LOCKS, &limit);
}

int64_t tag_of(pid_t pid)
{
    char limits[2048];

    const char *row =
        process_file(pid, "limits", limits, sizeof limits) ? strstr(limits, ROW) : NULL;
    return row ? strtoll(row + strlen(ROW), NULL, 10) : 0;
}

bool tag_is_on(pid_t pid)
{
    /* All but one in two million tags are larger, and nobody sets a limit so high. */
    int64_t tag = tag_of(pid);
    return tag > UINT32_MAX && (uint64_t)tag < LARGEST;
}

static bool has_tag(pid_t pid, const void *tag)
{
    struct process process;
    return tag_of(pid) == *(const int64_t *)tag && process_read(pid, &process);
}

struct pids tag_processes(int64_t tag)
{
    return tag ? process_select(has_tag, &tag) : (struct pids){NULL, 0};
}
