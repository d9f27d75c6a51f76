/* SPDX-License-Identifier: Apache-2.0 */
/* Machines whose tables and numbers are not what a first guess would be. */
#include "support.h"
#include "transports/rma/verbs/library.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <sys/stat.h>

#define HOLE "::"
#define UNREADABLE NULL

/* As a container sees them: entries of other namespaces are holes, or cannot be read. */
static const struct entry {
    const char *gid, *type;
} tables[2][6] = {
    {{"fe80::1", "IB/RoCE v1"},
     {"fe80::1", "RoCE v2"},
     {HOLE, NULL},
     {UNREADABLE, NULL},
     {"::ffff:10.1.0.1", "IB/RoCE v1"},
     {"::ffff:10.1.0.1", "RoCE v2"}},
    {{UNREADABLE, NULL},
     {HOLE, NULL},
     {"fe80::2", "RoCE v2"},
     {"fd00::2", "RoCE v2"},
     {HOLE, NULL}},
};

static __typeof__(gw_ibv.query_port) query_usual_port;

static int query_port(struct ibv_context *context, uint8_t port,
                      struct _compat_ibv_port_attr *attributes)
{
    int status = query_usual_port(context, port, attributes);
    ((struct ibv_port_attr *)attributes)->gid_tbl_len = COUNT(tables[0]);
    return status;
}

static int query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    const char *written = tables[strcmp(context->device->name, "nic1") == 0][index].gid;

    (void)port;
    return written && inet_pton(AF_INET6, written, gid) == 1 ? 0 : -1;
}

static void describe_in_sysfs(struct ibv_device *device, const struct entry *table)
{
    static const char *const levels[] = {"ports", "1", "gid_attrs", "types"};
    const char *folder = temporary_folder();

    snprintf(device->ibdev_path, sizeof device->ibdev_path, "%s", folder);
    for (size_t i = 0; i < COUNT(levels); i++) {
        folder = text("%s/%s", folder, levels[i]);
        require(mkdir(folder, 0700) == 0);
    }
    for (size_t i = 0; i < COUNT(tables[0]); i++) {
        FILE *file = table[i].type ? fopen(text("%s/%zu", folder, i), "we") : NULL;
        require(!file || (fprintf(file, "%s\n", table[i].type) > 0 && fclose(file) == 0));
    }
}

/* The devices are the fuzzers' stand-ins. */
static void each_port_finds_its_routable_gid_among_holes(void)
{
    const int expected[] = {5, 3};
    struct gw_rdma_info info = {.size = sizeof info};

    assert_ok(gw_ibv_load());
    query_usual_port = gw_ibv.query_port;
    gw_ibv.query_port = query_port;
    gw_ibv.query_gid = query_gid;
    for (int i = 0; i < 2; i++)
        describe_in_sysfs(gw_ibv.get_device_list(NULL)[i], tables[i]);

    for (int i = 0; i < 2; i++) {
        assert_ok(gw_rdma_info(i, &info));
        assert_int_equal(info.gid_index, expected[i]);
        assert_string_equal(info.gid, tables[i][expected[i]].gid);
        assert_string_equal(info.fabric, "RoCE v2");
    }
}

static struct side *side_seeing(const char *cards)
{
    const char *settings[] = {"FAKE_GPUS=2", text("CUDA_VISIBLE_DEVICES=%s", cards), NULL};
    return side_around(buffer_in(child_spawn(settings), GPU, PLAIN, 64 * KIB), test_options(NULL));
}

/* Each process calls its card number 0. The stand-in's UUIDs start with the card's true number. */
static void cards_listed_by_uuid_are_not_taken_for_their_numbers(void)
{
    struct side *second_card = side_seeing("1");

    assert_direct(side_join(side_seeing("GPU-01fafafa,GPU-00fafafa"), second_card));
    assert_staged(side_join(side_seeing("GPU-00fafafa"), second_card), "cannot map");
}

static const struct test tests[] = {
    TEST(each_port_finds_its_routable_gid_among_holes, .needs = OWN_PROCESS, .only = ONCE),
    TEST(cards_listed_by_uuid_are_not_taken_for_their_numbers, .needs = STAND_IN, .only = LOCAL),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
