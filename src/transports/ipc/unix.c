/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/unix.h"

#include "base/descriptors.h"
#include "base/error.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Unlike TCP's, these buffers do not grow by themselves. The kernel caps this at wmem_max. */
#define SEND_BUFFER (1 << 20)

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(GW_UNIX_MAX_FDS * sizeof(int))];
};

static int open_socket(const uint8_t *id, enum gw_unix_kind kind, struct sockaddr_un *address,
                       socklen_t *size)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    char *at =
        stpcpy(address->sun_path + 1, kind == GW_UNIX_LANE ? "gpuwire-lane-" : "gpuwire-link-");
    for (int i = 0; i < GW_UNIX_ID_SIZE; i++)
        at += snprintf(at, 3, "%02x", id[i]);
    *size = (socklen_t)(at - (char *)address);
    int type = kind == GW_UNIX_LANE ? SOCK_STREAM : SOCK_SEQPACKET;
    return GW_CLOSED_ON_FORK(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int hand_over(int made, int status, int *fd)
{
    if (status == 0)
        *fd = made;
    else if (made >= 0)
        gw_fd_close(made);
    return status;
}

int gw_unix_listen(const uint8_t id[GW_UNIX_ID_SIZE], enum gw_unix_kind kind, int *fd)
{
    struct sockaddr_un address;
    socklen_t size;

    int made = open_socket(id, kind, &address, &size);
    if (made < 0 || bind(made, (struct sockaddr *)&address, size) || listen(made, 4096))
        return hand_over(made, gw_fail_system("cannot listen on a Unix socket"), fd);
    return hand_over(made, 0, fd);
}

int gw_unix_connect(const uint8_t id[GW_UNIX_ID_SIZE], enum gw_unix_kind kind, int *fd)
{
    struct sockaddr_un address;
    socklen_t size;

    int made = open_socket(id, kind, &address, &size);
    if (made < 0 && errno == EMFILE)
        return gw_fail_no_descriptors();
    if (made < 0 || connect(made, (struct sockaddr *)&address, size))
        return hand_over(made, gw_fail_system("cannot connect a Unix socket"), fd);
    return hand_over(made, gw_unix_admit(made), fd);
}

static struct ucred credentials(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer;
}

int gw_unix_admit(int fd)
{
    int size = SEND_BUFFER;

    if (credentials(fd).uid != geteuid())
        return gw_fail(-EACCES,
                       "the peer is another user, and a mapping may show more than a region");
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return 0;
}

pid_t gw_unix_peer_pid(int fd)
{
    return credentials(fd).pid;
}

int gw_unix_send(int fd, const void *bytes, size_t size, const int *fds, size_t fd_count)
{
    union control control = {0};
    struct iovec part = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

    if (fd_count) {
        control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(fd_count * sizeof *fds),
                                          .cmsg_level = SOL_SOCKET,
                                          .cmsg_type = SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof *fds);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
    }
    if (sendmsg(fd, &message, MSG_NOSIGNAL) >= 0)
        return 0;
    gw_error_set_system("the connection broke");
    return -ECONNRESET;
}

int gw_unix_receive(int fd, void *bytes, size_t *size, int fds[GW_UNIX_MAX_FDS], size_t *fd_count)
{
    union control control;
    struct iovec part = {bytes, *size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    ssize_t count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    /* A reset is reported once, ahead of the messages that came before it. */
    if (count < 0 && errno == ECONNRESET)
        count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EAGAIN)
        return -EAGAIN;
    if (count <= 0)
        return gw_fail_closed();
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *size = (size_t)count;
    *fd_count = header && header->cmsg_type == SCM_RIGHTS
                    ? (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds
                    : 0;
    memcpy(fds, control.bytes + CMSG_LEN(0), *fd_count * sizeof *fds);
    return 0;
}
