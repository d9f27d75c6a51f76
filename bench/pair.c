/* SPDX-License-Identifier: Apache-2.0 */
#include "pair.h"

#include "tools/common/report.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

void give_up(const char *cause)
{
    exit(report_finish(FAIL("%s", cause)));
}

void check(int result)
{
    if (result < 0)
        give_up(gw_last_error());
}

void *allocate_zeroed(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    require(memory, "out of memory");
    return memory;
}

pid_t fork_pair(int type, int *other)
{
    int ends[2];

    require(socketpair(AF_UNIX, type, 0, ends) == 0, "no socket pair");
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    *other = ends[child != 0];
    close(ends[child == 0]);
    return child;
}
