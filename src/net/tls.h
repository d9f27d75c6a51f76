/* SPDX-License-Identifier: Apache-2.0 */
/* TLS 1.3 with a pre-shared key and no certificates. */
#ifndef GW_NET_TLS_H
#define GW_NET_TLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GW_TLS_FIRST_BYTE 0x16
#define GW_TOKEN_SIZE 32

struct gw_tls;     /* a node's key */
struct gw_session; /* one connection */

int gw_tls_open(const char *key, struct gw_tls **tls);
void gw_tls_close(struct gw_tls *tls);

/* A secret that all holders of the key have, and that tells nothing about the pre-shared key. */
int gw_tls_secret(const struct gw_tls *tls, const char *purpose, uint8_t secret[GW_TOKEN_SIZE]);

int gw_random(void *bytes, size_t length);

/* The descriptor stays the caller's. Use a session only on threads that block SIGPIPE. */
int gw_session_open(struct gw_tls *tls, int fd, bool is_client, struct gw_session **session);
void gw_session_close(struct gw_session *session);

/* These give -EAGAIN when the socket has to become ready. A wrong key gives -EACCES. */
int gw_session_handshake(struct gw_session *session);
/* On the accepting side, from the client's first message on. That may have been a replay. */
bool gw_session_has_shown_key(struct gw_session *session);
/* -ENETRESET: the connection was reset, perhaps by the network and not by the peer. */
int gw_session_read(struct gw_session *session, void *bytes, size_t size, size_t *count);
int gw_session_write(struct gw_session *session, const void *bytes, size_t size, size_t *count);

/* A secret that only the two ends of this session have. */
int gw_session_secret(struct gw_session *session, uint8_t secret[GW_TOKEN_SIZE]);

/* Another from it, which differs for each number and tells nothing about the rest. */
int gw_derive_secret(const uint8_t secret[GW_TOKEN_SIZE], uint64_t number,
                     uint8_t derived[GW_TOKEN_SIZE]);
bool gw_secrets_match(const uint8_t a[GW_TOKEN_SIZE], const uint8_t b[GW_TOKEN_SIZE]);

#endif
