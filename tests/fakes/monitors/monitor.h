/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the stand-in monitoring libraries share. They see every card of VENDOR, whatever is visible.
 *
 *   FAKE_MONITOR_ERROR=N   starting fails with N
 *   FAKE_ODD_PIDS=1        processes have nonsense pids and sizes
 *   FAKE_HIDDEN_PIDS=1     no process is listed, as in some containers
 *   a file lost.N in FAKE_GPU_STATE   card N cannot be read
 *
 * The last card's health; the others are sound:
 *
 *   FAKE_ECC_ERRORS=N      uncorrected ones
 *   FAKE_RETIRED=N         pages retired, or on NVIDIA's newer driver rows remapped
 *   FAKE_RETIREMENT=N      1: one of them is pending; 2: one has failed
 *   FAKE_THROTTLE=N        NVML's reasons for low clocks
 *   FAKE_PCIE_LANES=N      of 16
 *   FAKE_NVLINKS_DOWN=N    of 12
 */
#ifndef FAKE_MONITORS_MONITOR_H
#define FAKE_MONITORS_MONITOR_H

#include "gpu/card.h"

#define MONITOR_MAX_USERS 256

#define TRY(call)           \
    do {                    \
        int tried = (call); \
        if (tried)          \
            return tried;   \
    } while (0)

/* Gives FAKE_MONITOR_ERROR. */
int monitor_start(void);
bool monitor_started(void);
bool monitor_lost(int physical);

/* -1 if no card has that address. */
int monitor_at_address(const char *address);

unsigned monitor_users(int physical, struct fake_user users[MONITOR_MAX_USERS]);

/* One of the settings above for the last card, and `sound` for the others. */
unsigned monitor_health(int physical, const char *setting, int sound);

/* 40% and 200 W while a process is on the card, else 0% and 60 W. */
unsigned monitor_percent(int physical);
unsigned monitor_watts(int physical);

#endif
