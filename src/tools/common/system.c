/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/system.h"

#include "tools/common/report.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <time.h>

int ms_until(int64_t deadline_ns)
{
    int64_t left = deadline_ns - gw_now();
    return left > 0 ? (int)((left + GW_MS - 1) / GW_MS) : 0;
}

int64_t peak_resident_bytes(void)
{
    int64_t kib = 0;
    char line[256];

    FILE *status = fopen("/proc/self/status", "re");
    if (status) {
        while (fgets(line, sizeof line, status))
            if (strncmp(line, "VmHWM:", 6) == 0)
                kib = strtoll(line + 6, NULL, 10);
        fclose(status);
    }
    /* Second best, as it starts from the peak of the process that forked this one. */
    struct rusage usage;
    if (kib == 0 && getrusage(RUSAGE_SELF, &usage) == 0)
        kib = usage.ru_maxrss;
    return kib * 1024;
}

static sighandler_t inherited_on_broken_pipe = SIG_DFL;

void ignore_broken_pipes(void)
{
    inherited_on_broken_pipe = signal(SIGPIPE, SIG_IGN);
}

void restore_broken_pipes(void)
{
    signal(SIGPIPE, inherited_on_broken_pipe);
}

int random_bytes(void *bytes, size_t length)
{
    if (getentropy(bytes, length) < 0)
        return FAIL("cannot get random bytes: %s", strerror(errno));
    return STATUS_OK;
}

int random_token(struct token *token)
{
    unsigned char bytes[sizeof token->text / 2];

    if (random_bytes(bytes, sizeof bytes))
        return STATUS_FAILED;
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(token->text + 2 * i, 3, "%02x", bytes[i]);
    return STATUS_OK;
}
