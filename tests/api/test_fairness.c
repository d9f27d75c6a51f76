/* SPDX-License-Identifier: Apache-2.0 */
/* No request, peer or region holds up another, or has work done twice. */
#include "support.h"

static struct side *connect_slowly(const struct side *user, const struct side *owner, size_t rate)
{
    struct relay *relay = relay_new(node_listen(owner->node));

    relay_limit(relay, rate);
    return side_connect(user, relay_address(relay));
}

static void small_requests_overtake_a_large_one(void)
{
    const size_t length = 256 * MIB;
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct buffer huge = {HOST, map_pages(length), .length = length}, other = huge;

    other.memory = map_pages(length);
    struct side *owner = side_on(node_open(options), &huge);
    struct side *user = connect_slowly(side_on(node_open(options), &other), owner, 32 * MIB);
    for (enum op large = PUT; large <= GET; large++) {
        gw_request *request = start_all(large, user, NULL);
        assert_ends(start(PUT, user, 0, 8, NULL), 0);
        assert_ends(start(GET, user, 0, 8, NULL), 0);
        assert_true(request_info(request).bytes_done < length / 2);
        gw_cancel(request);
        assert_ends(request, -ECANCELED);
    }
}

/* Twelve lanes share four buffers, so each loses its buffer whenever its socket is full. */
static void stalled_frames_are_not_fetched_over_and_over(void)
{
    enum { PEERS = 12 };
    const size_t length = 8 * MIB;
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct side *hub = side_new(GPU, length, options), *owner = side_new(HOST, length, options);
    gw_request *requests[PEERS];
    struct side *users[PEERS];

    for (size_t i = 0; i < PEERS; i++)
        users[i] = connect_slowly(hub, owner, 8 * MIB);
    long before = gpu_copied_bytes();
    for (size_t i = 0; i < PEERS; i++)
        requests[i] = start_all(PUT, users[i], NULL);
    for (size_t i = 0; i < PEERS; i++)
        assert_ends(requests[i], 0);
    assert_in_range(gpu_copied_bytes() - before, PEERS * length, PEERS * length * 3 / 2);
    model_transfer(PUT, hub->buffer, owner->buffer, SEGMENT(0, 0, length), 1);
    assert_buffer(owner->buffer);
}

static const struct test tests[] = {
    TEST(small_requests_overtake_a_large_one, .only = "tcp"),
    TEST(stalled_frames_are_not_fetched_over_and_over, .needs = A_GPU | STAND_IN, .only = "tcp"),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
