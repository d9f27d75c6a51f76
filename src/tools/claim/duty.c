/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/duty.h"

#include "base/clock.h"
#include "base/numbers.h"

/* Short beside the sixth of a second or more that drivers average over. */
#define PERIOD (20 * GW_MS)
/* A sleep can run over by about this, which would be mistaken for work. */
#define SLEEP_MARGIN (3 * GW_MS)
/* Lateness is made up for only this far, and a burst that was held up earns only so much rest. */
#define MOST_BEHIND (100 * GW_MS)
#define MOST_AHEAD GW_SECOND
#define MOST_GROWTH 4.0

int duty_burst(struct duty *duty, struct gw_load *load)
{
    double target = PERIOD * duty->fraction;
    int64_t start = gw_now();

    if (duty->checked == 0) {
        duty->started = duty->due = start;
        duty->rounds = 1;
    }
    int status = load->ops->run(load, (uint32_t)duty->rounds,
                                duty->tuned ? (int64_t)target - SLEEP_MARGIN : 0);
    int64_t end = gw_now();
    if (status == 0)
        status = load->ops->check(load);
    if (status)
        return status;

    double took = (double)GW_MAX(end - start, 1);
    double growth = GW_MIN(target / took, MOST_GROWTH);
    duty->rounds = GW_MIN(GW_MAX(duty->rounds * growth, 1), UINT32_MAX);
    duty->tuned = growth > 0.95 && growth < 1.05;
    duty->due += (int64_t)(took / duty->fraction);
    duty->due = GW_MIN(GW_MAX(duty->due, end - MOST_BEHIND), end + MOST_AHEAD);
    duty->busy_ns += end - start;
    duty->elapsed_ns = GW_MAX(duty->due, gw_now()) - duty->started;
    duty->checked++;
    return 0;
}
