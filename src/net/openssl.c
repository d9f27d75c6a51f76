/* SPDX-License-Identifier: Apache-2.0 */
#include "net/openssl.h"

#include "base/clock.h"
#include "base/error.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int callers;
static atomic_bool exiting;

/* The wait is bounded, since a signal handler may call exit from inside one of those calls. */
static void shut_callers_out(void)
{
    exiting = true;
    for (int64_t limit = gw_now() + 5 * GW_SECOND; callers && gw_now() < limit;)
        usleep(100);
}

static void forget_other_threads(void)
{
    callers = 0;
}

/* Exit handlers run in reverse order, so OpenSSL has to register its own first. */
static void start(void)
{
    OPENSSL_init_ssl(0, NULL);
    atexit(shut_callers_out);
    pthread_atfork(NULL, NULL, forget_other_threads);
}

int gw_openssl_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start);
    callers++;
    return exiting ? gw_openssl_leave(gw_fail(-ESHUTDOWN, "the process is exiting")) : 0;
}

int gw_openssl_leave(int status)
{
    callers--;
    return status;
}

int gw_fail_openssl(int status, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return gw_fail(status, "%s (OpenSSL: %s)", what, reason ? reason : "no cause given");
}
