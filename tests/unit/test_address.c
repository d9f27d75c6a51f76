/* SPDX-License-Identifier: Apache-2.0 */
/* Addresses as people write them. Nothing here opens a socket or asks a name server. */
#include "unit.h"

#include "base/address.h"

static void assert_parses(const char *text, const char *host, int port)
{
    struct gw_host_port address;
    if (gw_address_parse(text, &address))
        fail_msg("%s", gw_error());
    assert_string_equal(address.host, host);
    assert_int_equal(address.port, port);
}

static void assert_refused(const char *text, const char *reason)
{
    struct gw_host_port address = {"before", 1};
    if (gw_address_parse(text, &address) != -EINVAL)
        fail_msg("\"%s\" was not refused", text);
    assert_error_has(reason);
    assert_printable(gw_error());
    assert_string_equal(address.host, "before");
    assert_int_equal(address.port, 1);
}

TEST(every_form_is_read)
{
    assert_parses("", "", -1);
    assert_parses("node-1.example_a", "node-1.example_a", -1);
    assert_parses("node:20886", "node", 20886);
    assert_parses(":0", "", 0);
    assert_parses("192.0.2.1:65535", "192.0.2.1", 65535);
    assert_parses("::", "::", -1);
    assert_parses("2001:db8::1:80", "2001:db8::1:80", -1);
    assert_parses("[::1]", "::1", -1);
    assert_parses("[fe80::1%eth0]:7", "fe80::1%eth0", 7);
    assert_parses(" \tnode:007\r\n", "node", 7);
}

TEST(each_fault_is_named)
{
    static const char *const ports[] = {"a:",     "a:65536",   "a:-1",   "a:+1",
                                        "a: 1",   "a:1x",      "a:0x10", "a:4294967297",
                                        "[::1]:", "[::1]:1:2", "tcp://a"};
    static const char *const brackets[] = {"[", "[]", "[]:1", "[::1", "[::1]1", "[::1]]"};
    static const char *const characters[] = {"a b", "a/b", "a]", "a@b:1", "\x1b[2J", "n\xc3\xb6"};

    assert_refused("20999", "is a port with no colon");
    for (size_t i = 0; i < GW_COUNT(ports); i++)
        assert_refused(ports[i], "has a port");
    for (size_t i = 0; i < GW_COUNT(brackets); i++)
        assert_refused(brackets[i], "has brackets");
    for (size_t i = 0; i < GW_COUNT(characters); i++)
        assert_refused(characters[i], "has a character");
    assert_error_has("n\xc3\xb6");
    assert_refused("192.0.2.1:1:2", "not an IPv6 address");
    assert_refused("[node]:1", "not an IPv6 address");
}

TEST(the_longest_host_fits_and_a_longer_one_is_refused)
{
    struct gw_host_port longest = {.port = 65535};
    char text[4 * GW_ADDRESS_SIZE] = "";

    memset(longest.host, 'a', GW_HOST_SIZE - 1);
    longest.host[0] = longest.host[1] = ':';
    longest.host[2] = '%';
    gw_address_format(&longest, text);
    assert_parses(text, longest.host, 65535);
    memset(text, 0, sizeof text);
    for (size_t length = 1; length < sizeof text; length++) {
        text[length - 1] = 'a';
        if (length < GW_HOST_SIZE)
            assert_parses(text, text, -1);
        else
            assert_refused(text, "too long");
    }
}

TEST(garbage_is_refused_or_survives_a_round_trip)
{
    static const char alphabet[] = "[]:::a1.% \n\xff";
    struct fenced memory = fenced_new(16);
    int accepted = 0;

    for (int round = 0; round < 50000; round++) {
        char text[GW_ADDRESS_SIZE];
        struct gw_host_port address;
        size_t length = draw_below(10);
        for (size_t i = 0; i < length; i++)
            text[i] = alphabet[draw_below(sizeof alphabet - 1)];
        text[length] = '\0';
        if (gw_address_parse(at_fence(memory, text, length + 1), &address)) {
            assert_refused(text, "the address");
            continue;
        }
        accepted++;
        address.port = GW_MAX(address.port, 0);
        gw_address_format(&address, text);
        assert_parses(text, address.host, address.port);
    }
    assert_in_range(accepted, 1000, 49000);
}

static void assert_described(const char *text, const char *described)
{
    struct gw_host_port address;
    struct gw_endpoints endpoints;
    char shown[GW_ADDRESS_SIZE];

    assert_int_equal(gw_address_parse(text, &address), 0);
    assert_int_equal(gw_address_resolve(&address, true, &endpoints), 0);
    assert_int_equal(endpoints.count, 1);
    gw_endpoint_describe(&endpoints.at[0], &address);
    gw_address_format(&address, shown);
    assert_string_equal(shown, described);
}

TEST(numbers_resolve_and_names_wait)
{
    struct gw_endpoints endpoints;
    assert_described("192.0.2.1:258", "192.0.2.1:258");
    assert_described("[2001:DB8:0::1]:258", "[2001:db8::1]:258");
    assert_described("[::ffff:192.0.2.1]:258", "192.0.2.1:258");
    assert_int_equal(gw_address_resolve(&(struct gw_host_port){"localhost", 1}, true, &endpoints),
                     -EHOSTUNREACH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_is_read),
        cmocka_unit_test(each_fault_is_named),
        cmocka_unit_test(the_longest_host_fits_and_a_longer_one_is_refused),
        cmocka_unit_test(garbage_is_refused_or_survives_a_round_trip),
        cmocka_unit_test(numbers_resolve_and_names_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
