/* SPDX-License-Identifier: Apache-2.0 */
#include "net/socket.h"

#include "base/descriptors.h"
#include "base/error.h"

#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SILENCE_SECONDS 20
/* Well under the minutes after which a NAT or a firewall forgets an idle connection. */
#define KEEP_ALIVE_SECONDS 15
#define PROBE_SECONDS 5
#define DEAD_AFTER_SECONDS 45

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

static int open_socket(int family)
{
    return GW_CLOSED_ON_FORK(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static void set_connection_options(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEP_ALIVE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT,
               (DEAD_AFTER_SECONDS - KEEP_ALIVE_SECONDS) / PROBE_SECONDS);
}

static int close_with(int fd, int status)
{
    gw_fd_close(fd);
    return status;
}

static int listen_at(const union gw_endpoint *endpoint, int *fd, union gw_endpoint *bound)
{
    int made = open_socket(endpoint->any.sa_family);
    if (made < 0)
        return gw_fail_system("socket");
    set_option(made, SOL_SOCKET, SO_REUSEADDR, 1);
    /* Ours always speak first. Silent ones wait in the kernel, and take no place here. */
    set_option(made, IPPROTO_TCP, TCP_DEFER_ACCEPT, SILENCE_SECONDS);
    if (endpoint->any.sa_family == AF_INET6)
        set_option(made, IPPROTO_IPV6, IPV6_V6ONLY, 0);

    socklen_t size = sizeof *bound;
    if (bind(made, &endpoint->any, gw_endpoint_size(endpoint)) || listen(made, 4096) ||
        getsockname(made, &bound->any, &size))
        return close_with(made, gw_fail_system("bind"));
    *fd = made;
    return 0;
}

int gw_socket_listen(const union gw_endpoint *endpoint, int port, int *fd, union gw_endpoint *bound)
{
    union gw_endpoint at = endpoint ? *endpoint : (union gw_endpoint){.v6.sin6_family = AF_INET6};

    gw_endpoint_set_port(&at, port);
    int status = listen_at(&at, fd, bound);
    if (!endpoint && (status == -EAFNOSUPPORT || status == -EADDRNOTAVAIL)) {
        at = (union gw_endpoint){.v4.sin_family = AF_INET};
        gw_endpoint_set_port(&at, port);
        status = listen_at(&at, fd, bound);
    }
    return status;
}

int gw_socket_accept(int listener, int *fd, union gw_endpoint *from)
{
    int made;
    do {
        socklen_t size = sizeof *from;
        made =
            GW_CLOSED_ON_FORK(accept4(listener, &from->any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    } while (made < 0 && (errno == ECONNABORTED || errno == EINTR));
    if (made < 0)
        return gw_fail_system("accept");
    set_connection_options(made);
    *fd = made;
    return 0;
}

static int bind_source(int fd, int family, const struct gw_endpoints *sources)
{
    for (int i = 0; i < sources->count; i++) {
        const union gw_endpoint *source = &sources->at[i];
        if (source->any.sa_family == family)
            return bind(fd, &source->any, gw_endpoint_size(source)) ? gw_fail_system("bind") : 0;
    }
    if (sources->count)
        return gw_fail(-ENETUNREACH, "the chosen interface has no IPv%d address",
                       family == AF_INET ? 4 : 6);
    return 0;
}

int gw_socket_connect(const union gw_endpoint *to, const struct gw_endpoints *sources, int *fd)
{
    int made = open_socket(to->any.sa_family);
    if (made < 0)
        return errno == EMFILE ? gw_fail_no_descriptors() : gw_fail_system("socket");
    set_connection_options(made);
    int status = bind_source(made, to->any.sa_family, sources);
    if (status)
        return close_with(made, status);
    if (connect(made, &to->any, gw_endpoint_size(to)) && errno != EINPROGRESS)
        return close_with(made, gw_fail_system("connect"));
    *fd = made;
    return 0;
}

int gw_socket_connected(int fd)
{
    int error = 0;
    socklen_t size = sizeof error;
    union gw_endpoint peer;

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error) {
        errno = error;
        return gw_fail_system("connect");
    }
    size = sizeof peer;
    return getpeername(fd, &peer.any, &size) ? -EINPROGRESS : 0;
}

size_t gw_socket_room(int fd)
{
    int capacity = 0;
    int queued = 0;

    getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &capacity, &(socklen_t){sizeof capacity});
    ioctl(fd, TIOCOUTQ, &queued);
    return capacity > queued ? (size_t)(capacity - queued) : 0;
}

void gw_socket_limit_retries(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, DEAD_AFTER_SECONDS * 1000);
}

bool gw_socket_is_silent(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    return (info.tcpi_retransmits || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv > DEAD_AFTER_SECONDS * 1000;
}

void gw_socket_close(int fd)
{
    shutdown(fd, SHUT_RDWR);
    gw_fd_close(fd);
}
