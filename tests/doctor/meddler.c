/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Preloaded, it has the stand-in CUDA driver give MEDDLER_ERROR from every MEDDLER_CALL. With
 * MEDDLER_COMMAND it does so only in that subcommand, and with MEDDLER_AFTER only after so many
 * calls.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void meddle(int count, char **words)
{
    const char *command = getenv("MEDDLER_COMMAND");
    const char *call = getenv("MEDDLER_CALL");
    const char *error = getenv("MEDDLER_ERROR");
    const char *after = getenv("MEDDLER_AFTER");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, "fake_fail_call") : NULL;
    void (*fail_call)(const char *, int, int, int);

    if (!call || !error || !symbol)
        abort();
    if (command && (count < 2 || strcmp(words[1], command) != 0))
        return;
    memcpy(&fail_call, &symbol, sizeof fail_call);
    fail_call(call, after ? (int)strtol(after, NULL, 10) : 0, -1, (int)strtol(error, NULL, 10));
}
