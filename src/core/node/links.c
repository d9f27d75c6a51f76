/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/links.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/own_address.h"
#include "net/socket.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHORTEST_PAUSE (20 * GW_MS)
/* For a link that has never worked, and most likely never will. */
#define SHORTEST_TRIAL_PAUSE GW_SECOND
#define LONGEST_TRIAL_PAUSE (256 * GW_SECOND)

void gw_links_write_offer(struct gw_writer *message, int control_fd, bool every_nic)
{
    uint8_t record[3 + GW_MAX_NICS * (4 + sizeof(struct in6_addr))];
    struct gw_writer offer = gw_writer(record, sizeof record);
    union gw_endpoint reached = gw_socket_address(control_fd);
    struct gw_nic nics[GW_MAX_NICS];
    int count = gw_endpoint_is_loopback(&reached) ? 0 : gw_nics_list(&reached, nics);

    count = every_nic ? count : GW_MIN(count, 1);
    gw_write_u16(&offer, (uint16_t)gw_endpoint_port(&reached));
    gw_write_u8(&offer, (uint8_t)count);
    for (int i = 0; i < count; i++) {
        size_t size;
        const void *bytes = gw_address_bytes(&nics[i].address, &size);
        gw_write_blob(&offer, bytes, size);
    }
    gw_write_blob(message, record, (size_t)(offer.at - record));
}

/*
 * Gives 0 unless the first is what was dialled. Otherwise a NAT, a proxy or a tunnel lies between
 * the hosts, and the peer's addresses could be anybody's here.
 */
static int read_addresses(struct gw_reader *offer, const union gw_endpoint *dialled,
                          union gw_endpoint *theirs)
{
    bool direct = gw_read_u16(offer) == gw_endpoint_port(dialled);
    int count = gw_read_u8(offer);

    count = GW_MIN(count, GW_MAX_NICS);
    for (int i = 0; i < count && direct; i++) {
        size_t size;
        size_t offered;
        const void *bytes = gw_read_blob(offer, &offered);
        theirs[i] = *dialled;
        void *address = gw_address_bytes(&theirs[i], &size);
        if ((direct = offered == size))
            memcpy(address, bytes, size);
    }
    return direct && count && gw_same_host_address(theirs, dialled) ? count : 0;
}

/* Hosts often have the same address on a bridge for their containers, which leads nowhere else. */
static bool is_among(const union gw_endpoint *address, const struct gw_nic *nics, int count)
{
    for (int i = 0; i < count; i++)
        if (gw_same_host_address(address, &nics[i].address))
            return true;
    return false;
}

static int by_likelihood(const void *first, const void *second)
{
    const struct gw_link *a = first;
    const struct gw_link *b = second;

    return a->same_subnet != b->same_subnet   ? b->same_subnet - a->same_subnet
           : a->common_bits != b->common_bits ? b->common_bits - a->common_bits
           : a->ours != b->ours               ? a->ours - b->ours
                                              : a->theirs - b->theirs;
}

static void add_link(struct gw_links *links, int ours, int theirs)
{
    int bits = gw_common_bits(&links->ours[ours].address, &links->theirs[theirs]);
    bool same_subnet = bits >= links->ours[ours].prefix;

    /* Within a subnet the NICs pair up in the order of their hosts' lists. */
    links->at[links->count++] = (struct gw_link){.ours = (uint8_t)ours,
                                                 .theirs = (uint8_t)theirs,
                                                 .common_bits = same_subnet ? 0 : (uint8_t)bits,
                                                 .same_subnet = same_subnet};
    links->has_spare |= same_subnet;
}

int gw_links_read_offer(struct gw_reader *message, int control_fd, const struct gw_nic *from,
                        const union gw_endpoint *to, struct gw_links **links)
{
    union gw_endpoint source = gw_socket_address(control_fd);
    struct gw_reader offer = gw_read_record(message);
    struct gw_links found = {.count = 1};

    int theirs = read_addresses(&offer, to, found.theirs);
    int ours = theirs ? gw_nics_list(&source, found.ours) : 0;
    int usable = is_among(to, found.ours, ours) ? 0 : from->name[0] ? GW_MIN(ours, 1) : ours;
    struct gw_links *made = malloc(sizeof *made + (size_t)(usable * theirs + 1) * sizeof *made->at);
    if (!made)
        return gw_fail_memory();
    *made = found;
    made->at[0] = (struct gw_link){.worked = true};
    for (int i = 0; i < usable; i++)
        for (int k = i == 0; k < theirs; k++)
            if (!is_among(&made->theirs[k], made->ours, ours))
                add_link(made, i, k);
    qsort(made->at + 1, (size_t)made->count - 1, sizeof *made->at, by_likelihood);
    made->dialled_from = *from;
    made->theirs[0] = *to;
    *links = made;
    return 0;
}

static const struct gw_nic *source_of(const struct gw_links *links, const struct gw_link *link)
{
    return link == links->at ? &links->dialled_from : &links->ours[link->ours];
}

int gw_link_connect(const struct gw_links *links, const struct gw_link *link, int *fd)
{
    return gw_socket_connect(&links->theirs[link->theirs], source_of(links, link), fd);
}

void gw_link_works(struct gw_links *links, struct gw_link *link)
{
    if (!link->worked)
        link->pause = 0;
    link->worked = true;
    link->due = 0;
    links->has_spare |= link != links->at;
}

void gw_link_failed(struct gw_link *link, bool under_traffic)
{
    int64_t shortest = link->worked ? SHORTEST_PAUSE : SHORTEST_TRIAL_PAUSE;
    int64_t longest = link->worked && !under_traffic ? GW_LONGEST_LINK_PAUSE : LONGEST_TRIAL_PAUSE;
    int64_t now = gw_now();

    /* Several sockets find one fault. */
    if (link->due > now)
        return;
    link->pause = GW_MIN(GW_MAX(4 * link->pause, shortest), longest);
    link->due = now + link->pause;
}

const char *gw_link_text(const struct gw_links *links, const struct gw_link *link, char *text)
{
    const char *name = links->ours[link->ours].name;
    struct gw_host_port to;

    gw_endpoint_describe(&links->theirs[link->theirs], &to);
    gw_address_format(&to, text);
    if (name[0])
        snprintf(text + strlen(text), sizeof " from " + IF_NAMESIZE, " from %s", name);
    return text;
}
