/* SPDX-License-Identifier: Apache-2.0 */
/* What is special to libfabric, on its tcp provider: refusals, leases, and its effect on the host.
 */
#include "support.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LENGTH (48 * KIB) /* fits the kernel's socket buffers */

enum { FIRST = 0x22, FAILED = 0x33, LATER = 0x44 };

static void assert_provider_refused(const char *provider, uint64_t flags, const char *cause)
{
    gw_node *node = NULL;

    setenv("FI_PROVIDER", provider, 1);
    assert_refused_naming(gw_open(OPTIONS(.transport = GW_TRANSPORT_FABRIC, .flags = flags), &node),
                          -ENODEV, cause);
    assert_null(node);
}

static void tcp_provider_is_refused_without_plaintext(void)
{
    assert_provider_refused("tcp", 0, "plaintext");
}

static void shm_provider_is_refused(void)
{
    assert_provider_refused("shm", GW_PLAINTEXT, "signal handlers");
}

static void udp_provider_is_refused(void)
{
    assert_provider_refused("udp", GW_PLAINTEXT, "not known to stop a failed write");
}

static void misspelt_provider_is_named(void)
{
    assert_provider_refused("eefa", GW_PLAINTEXT, "FI_PROVIDER is \"eefa\"");
}

static void misspelt_device_is_named(void)
{
    gw_node *node;

    assert_refused_naming(gw_open(test_options(OPTIONS(.rdma_devices = "lo,nic9")), &node), -ENODEV,
                          "nic9");
}

static void software_provider_is_neither_chosen_nor_loaded_unasked(void)
{
    const struct gw_options *options = OPTIONS(.flags = GW_NO_LOCAL | GW_PLAINTEXT);
    struct side *user = side_on(node_open_as_given(options), buffer_new(HOST, LENGTH));

    user = side_join(user, side_on(node_open_as_given(options), buffer_new(HOST, LENGTH)));
    assert_int_not_equal(peer_info(user->peer).transport, GW_TRANSPORT_FABRIC);
    assert_null(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD));

    gw_peer *peer;
    assert_refused_naming(gw_connect(node_open(NULL), node_listen(user->node), NULL, &peer),
                          -EPROTONOSUPPORT, "no transport in common");
}

static const char *environment(void)
{
    const char *all = "";

    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "FI_", 3) == 0 || strncmp(*entry, "IPATH_", 6) == 0)
            all = text("%s %s", all, *entry);
    return all;
}

static void environment_is_left_as_it_was(void)
{
    setenv("FI_UNIVERSE_SIZE", "16", 1);
    const char *before = environment();

    assert_usable(link_new(LENGTH, NULL));
    assert_string_equal(environment(), before);
}

static void end_holder(void *pid)
{
    kill(*(pid_t *)pid, SIGKILL);
    waitpid(*(pid_t *)pid, NULL, 0);
}

/* libfabric's sockets lack FD_CLOEXEC, so any child process keeps them open. */
static void fork_holder(void)
{
    pid_t *pid = scratch(sizeof *pid);

    require((*pid = fork()) >= 0);
    if (*pid == 0) {
        die_with_parent();
        for (;;)
            pause();
    }
    defer(UNBLOCK, end_holder, pid);
}

/*
 * The failed put's bytes wait whole in the owner's socket, and another peer keeps the owner
 * polling. In the last round, closing the user's endpoint does not close its sockets.
 */
static void failed_put_never_lands_once_its_owner_runs_again(void)
{
    struct child *owner = child_new(HOST, 2 * LENGTH, 1);
    struct side *user = side_connect(side_new(HOST, 2 * LENGTH, NULL), owner->address);
    struct side *other = side_connect(side_new(HOST, 2 * LENGTH, NULL), owner->address);

    for (int round = 0; round < 3; round++) {
        buffer_fill(user->buffer, FIRST);
        buffer_fill(other->buffer, LATER);
        assert_ends(start_all(PUT, user, NULL), 0);
        buffer_fill(user->buffer, FAILED);
        if (round == 2)
            fork_holder();
        /* A call into the provider that has begun may finish: only later writes wait for it. */
        nap_ms(SETTLE_MS);
        child_stop(owner);
        assert_ends(start(PUT, user, 0, LENGTH, TRANSFER(.timeout_ms = SHORT_MS)), -ETIMEDOUT);
        gw_request *later = start(PUT, other, LENGTH, LENGTH, NULL);
        child_resume(owner);
        assert_ends(later, 0);
        nap_ms(SETTLE_MS);
        assert_int_equal(child_count(owner, FAILED), 0);
        assert_int_equal(child_count(owner, LATER), LENGTH);
    }
    assert_ends(start_all(PUT, user, NULL), 0);
    assert_int_equal(child_count(owner, FAILED), 2 * LENGTH);
}

static void rail_works_again_after_its_lease_has_run_out(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct gw_rail_info rail = {.size = sizeof rail};

    assert_usable(user);
    nap_ms(1200);
    assert_usable(user->other);
    assert_ok(gw_rail_info(user->peer, 0, &rail));
    assert_string_equal(rail.device, "lo");
    assert_true(rail.up && rail.bytes > 0);
    assert_int_equal(rail.failures, 0);
}

/* The provider's sockets are those of this process that are not on the owner's listening port. */
static void cut_the_providers_sockets(const struct ids *before, int control_port)
{
    const struct ids *now = descriptors();

    for (size_t i = 0; i < now->count; i++) {
        struct sockaddr_in ours = {0}, theirs = {0};
        socklen_t size = sizeof ours;
        if (!ids_have(before, now->id[i]) &&
            getpeername(now->id[i], (struct sockaddr *)&theirs, &size) == 0 &&
            theirs.sin_family == AF_INET &&
            getsockname(now->id[i], (struct sockaddr *)&ours, &size) == 0 &&
            ntohs(ours.sin_port) != control_port && ntohs(theirs.sin_port) != control_port)
            shutdown(now->id[i], SHUT_RDWR);
    }
}

static void transfer_outlives_the_providers_connection(void)
{
    const struct ids *before = descriptors();
    struct side *user = link_new(8 * MIB, NULL);

    for (int round = 0; round < 4; round++) {
        enum op op = round % 2 ? GET : PUT;
        buffer_randomise(op == PUT ? user->buffer : user->other->buffer);
        model(op, user, 0, 8 * MIB);
        gw_request *request = start_all(op, user, NULL);
        cut_the_providers_sockets(before, port_of(gw_address(user->other->node)));
        assert_ends(request, 0);
        assert_buffers(user);
    }
}

/* Small transfers too, which the provider would copy through a buffer of its own. */
static void pages_that_have_gone_fail_the_request_and_not_the_owner(void)
{
    uint8_t *pages = map_pages(LENGTH);
    struct side *user = side_join(side_new(HOST, LENGTH, NULL),
                                  side_on(node_open(NULL), buffer_over(HOST, pages, LENGTH)));

    assert_usable(user);
    require(mprotect(pages, LENGTH, PROT_NONE) == 0);
    for (enum op op = PUT; op <= GET; op++) {
        int status = gw_wait(start(op, user, 0, 16, TRANSFER(.timeout_ms = SHORT_MS)), PATIENCE_MS);
        assert_true(status == -EIO || status == -ETIMEDOUT);
    }
    require(mprotect(pages, LENGTH, PROT_READ | PROT_WRITE) == 0);
}

static void page_of_ours_that_has_gone_fails_no_other_request(void)
{
    uint8_t *pages = map_pages(LENGTH);
    struct side *user = link_new(LENGTH, NULL), *broken = side_copy(user);

    broken->region = register_buffer(user->node, buffer_over(HOST, pages, LENGTH));
    assert_usable(user);
    require(mprotect(pages, LENGTH, PROT_NONE) == 0);
    for (int round = 0; round < 3; round++) {
        gw_request *bad = start(PUT, broken, 0, 16, NULL);
        assert_moves(PUT, user, SEGMENT(16, 16, LENGTH - 16), 1);
        assert_ends(bad, -EIO);
    }
    require(mprotect(pages, LENGTH, PROT_READ | PROT_WRITE) == 0);
}

static const struct test tests[] = {
    TEST(tcp_provider_is_refused_without_plaintext),
    TEST(shm_provider_is_refused, .needs = OWN_PROCESS),
    TEST(udp_provider_is_refused, .needs = OWN_PROCESS),
    TEST(misspelt_provider_is_named, .needs = OWN_PROCESS),
    TEST(misspelt_device_is_named),
    TEST(software_provider_is_neither_chosen_nor_loaded_unasked, .needs = OWN_PROCESS),
    TEST(environment_is_left_as_it_was, .needs = OWN_PROCESS),
    TEST(failed_put_never_lands_once_its_owner_runs_again),
    TEST(rail_works_again_after_its_lease_has_run_out),
    TEST(transfer_outlives_the_providers_connection),
    TEST(pages_that_have_gone_fail_the_request_and_not_the_owner, .needs = OWN_PROCESS),
    TEST(page_of_ours_that_has_gone_fails_no_other_request, .needs = OWN_PROCESS),
};
TEST_MAIN(tests, "fabric")
