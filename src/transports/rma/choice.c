/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/choice.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "transports/rma/verbs/topology.h"

#include <limits.h>

#define STAGING_COST (2 * GW_ACROSS_PROCESSORS + 1) /* more than any two distances */
#define UNUSABLE (INT_MAX / 4)

static int cost_of_end(const struct gw_reach *reach, int port)
{
    if (reach->direct >> port & 1)
        return reach->distance[port];
    return reach->can_stage ? STAGING_COST + reach->distance[port] : UNUSABLE;
}

static int cost(const struct gw_rail *rail, const struct gw_reach *ours,
                const struct gw_reach *theirs)
{
    return GW_MIN(cost_of_end(ours, rail->port) + cost_of_end(theirs, rail->far_port), UNUSABLE);
}

/* More than UNUSABLE if no rail is up. */
static int least_cost(struct gw_verbs_conn *conn, const struct gw_reach *ours,
                      const struct gw_reach *theirs)
{
    int least = INT_MAX;

    GW_EACH (struct gw_rail, rail, &conn->connected_rails, connected_link) {
        if (rail->state == GW_RAIL_UP)
            least = GW_MIN(least, cost(rail, ours, theirs));
    }
    return least;
}

enum gw_path_class gw_best_path_class(struct gw_verbs_conn *conn, const struct gw_reach *ours,
                                      const struct gw_reach *theirs)
{
    int least = least_cost(conn, ours, theirs);

    if (least >= UNUSABLE)
        return least == UNUSABLE ? GW_CLASS_NONE : GW_CLASS_RAILS_DOWN;
    return least < STAGING_COST ? GW_CLASS_DIRECT : GW_CLASS_STAGED;
}

static int cost_if_tried(const struct gw_rail *rail, const struct gw_reach *ours,
                         const struct gw_reach *theirs, int64_t now)
{
    bool resting = rail->state == GW_RAIL_IDLE && (rail->connected_link.list || now < rail->due);
    return rail->affinity < 0 || resting ? UNUSABLE : cost(rail, ours, theirs);
}

static void want_better(struct gw_verbs_conn *conn, const struct gw_reach *ours,
                        const struct gw_reach *theirs, int least, int64_t now)
{
    int best = UNUSABLE;

    for (int i = 0; i < conn->rail_count; i++)
        best = GW_MIN(best, cost_if_tried(&conn->rails[i], ours, theirs, now));
    if (best >= GW_MIN(least, UNUSABLE))
        return;
    for (int i = 0; i < conn->rail_count; i++)
        if (cost_if_tried(&conn->rails[i], ours, theirs, now) == best)
            gw_rail_want(&conn->rails[i]);
}

struct gw_rail *gw_choose_rail(struct gw_verbs_conn *conn, const struct gw_reach *ours,
                               const struct gw_reach *theirs, uint64_t bytes)
{
    int least = least_cost(conn, ours, theirs);
    int64_t now = gw_now();
    struct gw_rail *best = NULL;
    double efficiency = 0;
    double soonest = 0;

    if (least > 0)
        want_better(conn, ours, theirs, least, now);
    GW_EACH (struct gw_rail, rail, &conn->connected_rails, connected_link) {
        efficiency = GW_MAX(efficiency, gw_rate_efficiency(&rail->rate, now));
    }
    GW_EACH (struct gw_rail, rail, &conn->connected_rails, connected_link) {
        if (rail->state != GW_RAIL_UP || least >= UNUSABLE || cost(rail, ours, theirs) != least)
            continue;
        double time = gw_rate_finish_time(&rail->rate, bytes, efficiency > 0 ? efficiency : 1,
                                          rail->posted.first != NULL, now);
        if (!best || time < soonest) {
            best = rail;
            soonest = time;
        }
    }
    return best;
}
