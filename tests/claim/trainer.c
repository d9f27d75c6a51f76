/* SPDX-License-Identifier: Apache-2.0 */
/*
 * trainer [ARG]...: prints its pid. At SIGUSR1 it allocates on its first GPU, and at SIGUSR2 it
 * computes for a moment; it prints a line after each. It stays until it is killed.
 */
#include <gpuwire.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
    struct gw_device device;
    sigset_t orders;
    void *memory;
    int order;

    sigemptyset(&orders);
    sigaddset(&orders, SIGUSR1);
    sigaddset(&orders, SIGUSR2);
    sigprocmask(SIG_BLOCK, &orders, NULL);
    dprintf(STDOUT_FILENO, "%d\n", (int)getpid());
    while (sigwait(&orders, &order) == 0) {
        for (clock_t start = clock(); order == SIGUSR2 && clock() - start < CLOCKS_PER_SEC / 20;)
            continue;
        if (order == SIGUSR1 &&
            (gw_device_find("gpu", &device) || gw_alloc(device, 1 << 28, &memory))) {
            fprintf(stderr, "%s\n", gw_last_error());
            return 1;
        }
        dprintf(STDOUT_FILENO, "done\n");
    }
    return 1;
}
