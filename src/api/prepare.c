/* SPDX-License-Identifier: Apache-2.0 */
/* Lists and layouts. Both are a struct gw_prepared. */
#include "base/error.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/transport.h"
#include "core/request/prepared.h"

#include <stdlib.h>

static void let_transports_prepare(struct gw_prepared *prepared)
{
    GW_EACH_TRANSPORT (ops, prepared->peer->transports) {
        if (ops->prepare)
            ops->prepare(prepared);
    }
}

static int finish_list(struct gw_prepared *prepared, gw_list **list)
{
    let_transports_prepare(prepared);
    *list = (gw_list *)prepared;
    return 0;
}

int gw_prepare_list(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                    size_t count, gw_list **list)
{
    struct gw_prepared *prepared;

    if (!list)
        return gw_fail_null("list");
    int status = gw_prepared_of_segments(local, remote, segments, count, &prepared);
    return status ? status : finish_list(prepared, list);
}

int gw_prepare_blocks(const struct gw_block *blocks, size_t count, gw_list **list)
{
    struct gw_prepared *prepared;

    if (!list)
        return gw_fail_null("list");
    int status = gw_prepared_of_blocks(blocks, count, &prepared);
    return status ? status : finish_list(prepared, list);
}

static int check_layer_count(size_t count)
{
    if (count == 0)
        return gw_fail(-EINVAL, "a layout needs at least one pair of regions");
    if (count > GW_MAX_LAYOUT_REGIONS)
        return gw_fail(-E2BIG, "%zu pairs of regions are more than the limit of %d", count,
                       GW_MAX_LAYOUT_REGIONS);
    return 0;
}

int gw_prepare_layers(const struct gw_layer *layers, size_t count, gw_layout **layout)
{
    struct gw_prepared *prepared;

    if (!layers || !layout)
        return gw_fail_null(layers ? "layout" : "layers");
    int status = check_layer_count(count);
    if (status || (status = gw_prepared_of_layers(layers, count, &prepared)))
        return status;
    let_transports_prepare(prepared);
    *layout = (gw_layout *)prepared;
    return 0;
}

int gw_prepare_layout(gw_region *const *locals, gw_remote *const *remotes, size_t count,
                      uint64_t page_size, gw_layout **layout)
{
    if (!locals || !remotes || !layout)
        return gw_fail_null(!locals ? "locals" : !remotes ? "remotes" : "layout");
    int status = page_size ? check_layer_count(count) : gw_fail(-EINVAL, "the page size is 0");
    if (status)
        return status;
    struct gw_layer *layers = malloc(count * sizeof *layers);
    if (!layers)
        return gw_fail_memory();
    for (size_t i = 0; i < count; i++)
        layers[i] =
            (struct gw_layer){{locals[i], remotes[i], .length = page_size}, page_size, page_size};
    status = gw_prepare_layers(layers, count, layout);
    free(layers);
    return status;
}

void gw_list_free(gw_list *list)
{
    gw_prepared_free((struct gw_prepared *)list);
}

void gw_layout_free(gw_layout *layout)
{
    gw_prepared_free((struct gw_prepared *)layout);
}
