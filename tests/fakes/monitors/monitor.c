/* SPDX-License-Identifier: Apache-2.0 */
#include "monitors/monitor.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "gpu/core.h"

static bool started;

int monitor_start(void)
{
    int error = fake_setting("FAKE_MONITOR_ERROR", 0, INT_MAX);
    started = error == 0;
    return error;
}

bool monitor_started(void)
{
    return started;
}

bool monitor_lost(int physical)
{
    const char *folder = getenv("FAKE_GPU_STATE");
    char path[PATH_MAX];

    if (!folder)
        return false;
    snprintf(path, sizeof path, "%s/lost.%d", folder, physical);
    return access(path, F_OK) == 0;
}

int monitor_at_address(const char *address)
{
    for (int physical = 0; physical < fake_card_count(); physical++) {
        struct fake_card card = fake_card(VENDOR, physical);
        if (strcasecmp(address, card.pci_address) == 0)
            return physical;
    }
    return -1;
}

unsigned monitor_users(int physical, struct fake_user users[MONITOR_MAX_USERS])
{
    if (fake_setting("FAKE_HIDDEN_PIDS", 0, 1))
        return 0;
    size_t count = fake_card_users(VENDOR, physical, users, MONITOR_MAX_USERS);
    if (count > MONITOR_MAX_USERS)
        fake_abort("more than %d processes use a card", MONITOR_MAX_USERS);
    for (size_t i = 0; i < count && fake_setting("FAKE_ODD_PIDS", 0, 1); i++)
        users[i] = (struct fake_user){.pid = -1 - (int)i, .bytes = UINT64_MAX};
    return (unsigned)count;
}

unsigned monitor_health(int physical, const char *setting, int sound)
{
    return (unsigned)(physical == fake_card_count() - 1 ? fake_setting(setting, sound, INT_MAX)
                                                        : sound);
}

unsigned monitor_percent(int physical)
{
    return fake_card_users(VENDOR, physical, NULL, 0) ? 40 : 0;
}

unsigned monitor_watts(int physical)
{
    return monitor_percent(physical) ? 200 : 60;
}
