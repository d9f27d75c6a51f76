/* SPDX-License-Identifier: Apache-2.0 */
/* Non-blocking TCP sockets. */
#ifndef GW_NET_SOCKET_H
#define GW_NET_SOCKET_H

#include "base/address.h"

/* With a NULL endpoint, listens on `port` of every address. `bound` gets the port chosen. */
int gw_socket_listen(const union gw_endpoint *endpoint, int port, int *fd,
                     union gw_endpoint *bound);

/* -EAGAIN when nobody is waiting. */
int gw_socket_accept(int listener, int *fd, union gw_endpoint *from);

/* Starts to connect, from one of `sources` if there are any. */
int gw_socket_connect(const union gw_endpoint *to, const struct gw_endpoints *sources, int *fd);

/* 0, -EINPROGRESS or the cause. */
int gw_socket_connected(int fd);

/* About how many more bytes the socket would take now. */
size_t gw_socket_room(int fd);

/*
 * Keep-alives find a dead path only while a connection is idle; with unacknowledged bytes the
 * kernel retries for 15 minutes. The first call cuts that short, but also ends a connection whose
 * peer has only stopped reading. The second tells the two apart.
 */
void gw_socket_limit_retries(int fd);
bool gw_socket_is_silent(int fd);

/* Ends the connection even where another process holds a copy of the descriptor. */
void gw_socket_close(int fd);

#endif
