/* SPDX-License-Identifier: Apache-2.0 */
/*
 * OpenSSL frees its state in an exit handler, while a node that was never closed still has threads.
 * So every call into OpenSSL is bracketed, and an earlier exit handler shuts further calls out.
 */
#ifndef GW_NET_OPENSSL_H
#define GW_NET_OPENSSL_H

/* Gives -ESHUTDOWN once the process is exiting. Calls may nest. */
int gw_openssl_enter(void);
/* Passes `status` through. */
int gw_openssl_leave(int status);

#define GW_WITH_OPENSSL(call) (gw_openssl_enter() ? -ESHUTDOWN : gw_openssl_leave(call))

/* Gives `status`, with OpenSSL's reason added to the error message. */
int gw_fail_openssl(int status, const char *what);

#endif
