/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/connector.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/thread.h"
#include "core/node/node.h"
#include "core/staging/staging.h"
#include "transports/rma/ports.h"
#include "transports/rma/verbs/queue_pair.h"

#include <stdlib.h>

/* Else a peer that offers rails and takes them back could start any number of threads. */
#define MOST_ABANDONED 256

struct gw_connector {
    struct gw_verbs *verbs;
    struct gw_qp *qp;
    struct gw_qp_address peer;
    struct gw_saved_status saved;
    /* Under the lock. */
    struct gw_task *done; /* NULL once abandoned */
    bool finished;
};

static void discard(struct gw_connector *connector)
{
    gw_qp_close(connector->qp);
    free(connector);
}

static void *run(void *argument)
{
    struct gw_connector *connector = argument;
    struct gw_verbs *verbs = connector->verbs;
    gw_node *node = verbs->node;

    gw_status_save(&connector->saved, gw_qp_connect(connector->qp, &connector->peer));
    gw_lock(node);
    connector->finished = true;
    if (connector->done) {
        gw_loop_post(&verbs->loop, connector->done);
    } else {
        gw_unlock(node);
        discard(connector);
        gw_lock(node);
        verbs->abandoned_connectors--;
        gw_announce_locked(node);
    }
    gw_unlock(node);
    return NULL;
}

int gw_connector_start(struct gw_verbs *verbs, struct gw_qp *qp, const struct gw_qp_address *peer,
                       struct gw_task *done, struct gw_connector **connector)
{
    pthread_t thread;

    gw_lock(verbs->node);
    bool crowded = verbs->abandoned_connectors >= MOST_ABANDONED;
    gw_unlock(verbs->node);
    if (crowded)
        return gw_fail(-EAGAIN, "too many queue pairs are still being connected");
    struct gw_connector *made = malloc(sizeof *made);
    if (!made)
        return gw_fail_memory();
    *made = (struct gw_connector){.verbs = verbs, .qp = qp, .peer = *peer, .done = done};
    int status = gw_thread_start("gw-rail", run, made, &thread);
    if (status) {
        free(made);
        return status;
    }
    pthread_detach(thread);
    *connector = made;
    return 0;
}

int gw_connector_finish(struct gw_connector *connector, struct gw_qp **qp)
{
    int status = gw_status_restore(&connector->saved);
    *qp = connector->qp;
    free(connector);
    return status;
}

void gw_connector_abandon(struct gw_connector *connector)
{
    struct gw_verbs *verbs = connector->verbs;

    gw_lock(verbs->node);
    bool finished = connector->finished;
    gw_loop_cancel(&verbs->loop, connector->done);
    connector->done = NULL;
    verbs->abandoned_connectors += !finished;
    gw_unlock(verbs->node);
    if (finished)
        discard(connector);
}

void gw_connectors_drain(struct gw_verbs *verbs)
{
    gw_lock(verbs->node);
    while (verbs->abandoned_connectors)
        gw_condition_wait(&verbs->node->changed, &verbs->node->lock, GW_NEVER);
    gw_unlock(verbs->node);
}
