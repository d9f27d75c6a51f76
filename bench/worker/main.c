/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Measures gpuwire or the driver's own copies, job after job, so that a repeat costs no start-up.
 *
 *   worker gpuwire DEVICE TRANSPORT LANES
 *   worker driver
 *
 * It prints {} once it is ready, and then a JSON object for each line of its input. A line is a
 * job (see job.h), or for gpuwire {"load": true or false}, which lends the owner's load to others.
 */
#include "pair.h"
#include "tools/common/report.h"
#include "worker/copies.h"
#include "worker/initiator.h"
#include "worker/owner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reply(json_t *object)
{
    require(object && json_dumpf(object, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0,
            "cannot give the result");
    json_decref(object);
}

static enum gw_transport read_transport(const char *text)
{
    for (enum gw_transport transport = 0; gw_transport_name(transport); transport++)
        if (strcmp(gw_transport_name(transport), text) == 0)
            return transport;
    give_up("no such transport");
}

static json_t *answer(json_t *question, bool gpuwire)
{
    json_t *load = json_object_get(question, "load");
    struct job job;

    if (gpuwire && load) {
        enum order order = json_is_true(load) ? OWNER_START_LOAD : OWNER_STOP_LOAD;
        return json_pack("{sI}", "load_kernels_per_s", (json_int_t)owner_order(order, NULL, NULL));
    }
    job_read(&job, question);
    return gpuwire ? initiator_measure(&job) : copies_measure(&job);
}

int main(int argc, char **argv)
{
    bool gpuwire = argc == 5 && strcmp(argv[1], "gpuwire") == 0;
    char line[1024];

    report_configure(false, false);
    if (gpuwire)
        initiator_open(argv[2], read_transport(argv[3]), (int)strtol(argv[4], NULL, 10));
    else if (argc == 2 && strcmp(argv[1], "driver") == 0)
        copies_open();
    else
        return report_finish(MISUSE("usage: worker gpuwire DEVICE TRANSPORT LANES | driver"));

    reply(json_object());
    while (fgets(line, sizeof line, stdin)) {
        json_t *question = json_loads(line, 0, NULL);
        reply(answer(question, gpuwire));
        json_decref(question);
    }
    if (gpuwire)
        initiator_close();
    return report_finish(STATUS_OK);
}
