/* SPDX-License-Identifier: Apache-2.0 */
/* Who counts as local is found out by trying, never from names. */
#include "support.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH MIB
#define NOBODY 65534

/* Each change sets *done unless the machine does not allow it. */
static struct child *child_after(void (*change)(void *), const char *need)
{
    struct child *child = child_spawn(NULL);
    bool done = false;

    run_in(child, change, &done);
    if (!done)
        skip_test(text("needs %s", need));
    return child;
}

static struct side *side_in(struct child *child, const struct gw_options *options)
{
    return side_around(buffer_in(child, HOST, PLAIN, LENGTH), options);
}

static struct side *auto_link_to(struct child *child)
{
    struct side *user = side_in(NULL, OPTIONS());
    return side_join(user, side_in(child, OPTIONS()));
}

static void assert_local(const struct side *user)
{
    assert_int_equal(peer_info(user->peer).transport, GW_TRANSPORT_LOCAL);
    assert_string_equal(peer_info(user->peer).reason, "");
    assert_usable(user);
}

static void assert_not_local(const struct side *side, const char *why)
{
    struct outcome outcome = assert_moves(PUT, side, SEGMENT(0, 1, LENGTH / 2), 1);
    assert_int_not_equal(outcome.transport, GW_TRANSPORT_LOCAL);
    assert_mentions(outcome.reason, "not local: ");
    assert_mentions(outcome.reason, why);
}

static void assert_local_is_refused(const char *address, const char *why)
{
    gw_peer *peer;
    assert_refused_naming(gw_connect(node_open(NULL), address, NULL, &peer), -EPROTONOSUPPORT, why);
}

static void local_is_chosen_unasked(void)
{
    struct side *user = auto_link_to(child_spawn(NULL));
    assert_local(user);
    assert_local(side_join(user->other, user)->other);
}

static void either_node_can_rule_it_out(void)
{
    struct side *open = side_in(NULL, OPTIONS());
    struct side *distant = side_in(NULL, OPTIONS(.flags = GW_NO_LOCAL));
    struct side *links[] = {side_join(open, distant), side_join(distant, open)};
    gw_node *node;

    for (size_t i = 0; i < COUNT(links); i++) {
        assert_not_local(links[i], "GW_NO_LOCAL");
        assert_not_local(links[i]->other, "GW_NO_LOCAL");
    }
    assert_local_is_refused(side_listen(distant), "GW_NO_LOCAL");
    assert_refused_naming(gw_open(test_options(OPTIONS(.flags = GW_NO_LOCAL)), &node), -EINVAL,
                          "GW_NO_LOCAL");
}

static void take_another_name(void *done)
{
    static const char name[] = "somewhere-else";
    *(bool *)done = unshare(CLONE_NEWUTS) == 0 && sethostname(name, strlen(name)) == 0;
}

static void two_names_may_be_one_host(void)
{
    assert_local(auto_link_to(child_after(take_another_name, "the right to make namespaces")));
}

static void leave_the_network(void *done)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    if (unshare(CLONE_NEWNET) != 0)
        return;
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    *(bool *)done = fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &loopback) == 0;
    close(fd);
}

/* The same name, the same kernel and even a loopback address: and yet no Unix socket gets there. */
static void one_name_may_be_two_hosts(void)
{
    struct child *child = child_after(leave_the_network, "the right to make namespaces");
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct side *owner = side_in(child, options);
    const char *address = relay_address(relay_into(child->pid, side_listen(owner)));
    struct side *user = side_connect(side_in(NULL, options), address);

    user->other = owner;
    assert_not_local(user, "another network namespace");
    assert_local_is_refused(address, "another network namespace");
}

static void become_nobody(void *done)
{
    *(bool *)done = geteuid() == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0;
    die_with_parent();
}

static void another_user_gets_no_mapping(void)
{
    struct child *child = child_after(become_nobody, "root");
    struct side *user = auto_link_to(child), *back = side_join(user->other, user);

    assert_not_local(user, "another user");
    assert_not_local(user->other, "another user");
    assert_not_local(back, "another user");
    assert_not_local(back->other, "another user");
    assert_local_is_refused(side_listen(user->other), "another user");
    /* LeakSanitizer cannot look at a process that has changed its user. */
    child_kill(child);
}

/* Only a new process can enter the namespace, so that one answers from here on. */
static void hide_other_processes(void *done)
{
    if (unshare(CLONE_NEWPID) != 0)
        return;
    pid_t heir = fork();
    require(heir >= 0);
    if (heir > 0)
        _exit(exit_status(heir));
    die_with_parent();
    *(bool *)done = true;
}

static void process_that_cannot_be_seen_is_staged(void)
{
    require(goes_direct(HOST, HOST));
    struct child *child = child_after(hide_other_processes, "the right to make namespaces");
    struct side *user = auto_link_to(child);

    assert_local(user);
    assert_direct(user);
    assert_staged(user->other, "PID namespace");
    /* LeakSanitizer would look for it under the wrong number in /proc. */
    child_kill(child);
}

/* As container runtimes do. */
static void forbid_attach(void *done)
{
    *(bool *)done = forbid_system_calls(SYS_process_vm_readv, SYS_process_vm_writev);
}

static void refused_attach_is_staged(void)
{
    struct side *user = auto_link_to(child_after(forbid_attach, "seccomp"));

    assert_local(user);
    assert_staged(user->other, "cross-memory attach");
    assert_ok(gw_deregister(user->region, PATIENCE_MS));
}

static const struct test tests[] = {
    TEST(local_is_chosen_unasked),      TEST(either_node_can_rule_it_out),
    TEST(two_names_may_be_one_host),    TEST(one_name_may_be_two_hosts),
    TEST(another_user_gets_no_mapping), TEST(process_that_cannot_be_seen_is_staged),
    TEST(refused_attach_is_staged),
};
TEST_MAIN(tests, LOCAL)
