/* SPDX-License-Identifier: Apache-2.0 */
/* Nodes, their events, and jobs. */
#include "handle.h"

DEFINE(open)
{
    struct gw_options options = {.size = sizeof options};

    if (!PyArg_ParseTuple(arguments, "zzzzzziiiiO&iiiiO&z:Node", &options.key, &options.interface,
                          &options.advertise, &options.rdma_devices, &options.rdma_gid,
                          &options.rdma_gpudirect, &options.rdma_service_level,
                          &options.rdma_traffic_class, &options.rdma_pkey,
                          &options.rdma_queue_pairs, as_u64, &options.staging_bytes,
                          &options.transport, &options.lanes, &options.timeout_ms,
                          &options.max_requests, as_u64, &options.flags, &options.socket_dir))
        return NULL;
    struct handle *node = handle_new(NODE, NULL, NULL);
    struct call call;
    if (!node || !call_begin(&call, NULL, 0))
        return NULL;
    int status = gw_open(&options, (gw_node **)&node->pointer);
    call_end(&call);
    return handle_made(node, status);
}

DEFINE(listen)
{
    struct handle *node;
    const char *address;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&z:listen", as_node, &node, &address) ||
        !call_begin(&call, &node, 1))
        return NULL;
    int status = gw_listen(node->pointer, address);
    call_end(&call);
    return outcome(status);
}

DEFINE(address)
{
    struct handle *node;

    if (!PyArg_ParseTuple(arguments, "O&", as_node, &node) || !handle_usable(node))
        return NULL;
    return text(gw_address(node->pointer));
}

DEFINE(node_timeout)
{
    struct handle *node;
    int timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&", as_node, &node) || !handle_usable(node))
        return NULL;
    int status = gw_node_timeout(node->pointer, &timeout_ms);
    return status ? outcome(status) : PyLong_FromLong(timeout_ms);
}

DEFINE(node_secret)
{
    struct handle *node;
    const char *purpose;
    uint8_t secret[32];

    if (!PyArg_ParseTuple(arguments, "O&s:secret", as_node, &node, &purpose) ||
        !handle_usable(node))
        return NULL;
    int status = gw_node_secret(node->pointer, purpose, secret);
    return status ? outcome(status) : PyBytes_FromStringAndSize((char *)secret, sizeof secret);
}

DEFINE(counters)
{
    struct gw_counters sum = {.size = sizeof sum};
    struct handle *node;
    int transport;
    int path;

    if (!PyArg_ParseTuple(arguments, "O&ii", as_node, &node, &transport, &path) ||
        !handle_usable(node))
        return NULL;
    int status = gw_counters(node->pointer, transport, path, &sum);
    return status ? outcome(status)
                  : Py_BuildValue("KKKKK", sum.requests, sum.errors, sum.bytes, sum.retries,
                                  sum.failovers);
}

DEFINE(event_fd)
{
    struct handle *node;
    int fd;

    if (!PyArg_ParseTuple(arguments, "O&", as_node, &node) || !handle_usable(node))
        return NULL;
    int status = gw_event_fd(node->pointer, &fd);
    return status ? outcome(status) : PyLong_FromLong(fd);
}

/* Gives a new reference. `spare` becomes the handle of a peer that has come in. */
static struct handle *peer_of(const struct gw_event *event, struct handle *spare)
{
    struct handle *peer = first_child(spare->node, PEER);

    while (peer && peer->pointer != event->peer)
        peer = next_child(peer);
    if (!peer) {
        spare->pointer = event->peer;
        peer = (struct handle *)handle_made(spare, 0);
        handle_hold(peer);
    }
    Py_INCREF((PyObject *)peer);
    return peer;
}

/* False for an event that is not for the program. */
static bool describe_event(const struct gw_event *event, struct handle *spare, bool drops_done,
                           PyObject **result)
{
    if (event->type == GW_EVENT_DONE) {
        *result = Py_BuildValue("iOisyN", event->type, Py_None, 0, "", "",
                                request_reported(event->request, drops_done));
        return true;
    }
    if (!event->peer)
        return false;
    struct handle *peer = peer_of(event, spare);
    bool wanted = !peer->closed && !peer->as_peer.quiet;
    if (event->type == GW_EVENT_CONNECTED)
        peer->as_peer.quiet = false;
    if (event->type == GW_EVENT_GONE)
        handle_let_go(peer);
    if (wanted)
        *result = Py_BuildValue("iOiNy#O", event->type, peer, -event->status, text(event->error),
                                event->data ? event->data : "", (Py_ssize_t)event->length, Py_None);
    Py_DECREF((PyObject *)peer);
    return wanted;
}

/* It keeps the GIL, and waits for peers that are being freed: an event's peer must be known. */
DEFINE(next_event)
{
    struct handle *node;
    const struct gw_event *event;
    PyObject *result = NULL;
    int drops_done;

    if (!PyArg_ParseTuple(arguments, "O&p", as_node, &node, &drops_done) || !handle_usable(node))
        return NULL;
    requests_reap(node, false);
    for (bool found = false; !found;) {
        struct handle *spare = handle_usable(node) ? handle_new(PEER, node, NULL) : NULL;
        if (!spare)
            return NULL;
        int status =
            node->as_node.peers_closing ? -EAGAIN : gw_next_event(node->pointer, 0, &event);
        if (status == 0) {
            found = describe_event(event, spare, drops_done, &result);
            gw_event_free(event);
        }
        Py_DECREF((PyObject *)spare);
        if (status)
            return outcome(status == -EAGAIN ? 0 : status);
    }
    return result;
}

DEFINE(rank_info)
{
    struct gw_rank_info info = {.size = sizeof info};

    (void)arguments;
    int status = gw_rank_info(&info);
    return status
               ? outcome(status)
               : Py_BuildValue("Niii", text(info.launcher), info.rank, info.ranks, info.local_rank);
}

DEFINE(join)
{
    struct gw_job_options options = {.size = sizeof options};
    struct handle *node;
    int partial;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&zzipzii:join", as_node, &node, &options.root,
                          &options.folder, &options.timeout_ms, &partial, &options.key,
                          &options.rank, &options.ranks) ||
        !handle_usable(node))
        return NULL;
    options.flags = partial ? GW_JOIN_PARTIAL : 0;
    struct handle *job = handle_new(JOB, node, NULL);
    if (!job)
        return NULL;
    node->as_node.joining++;
    call_begin(&call, &node, 1);
    int status = gw_join(node->pointer, &options, (gw_job **)&job->pointer);
    call_end(&call);
    node->as_node.joining--;
    PyObject *result = handle_made(job, status);
    if (!node->closed)
        return result;
    Py_XDECREF(result);
    PyErr_Clear();
    handle_close(node, 0);
    handle_usable(node);
    return NULL;
}

DEFINE(rank_address)
{
    struct handle *job;
    int rank;

    if (!PyArg_ParseTuple(arguments, "O&i:address", as_job, &job, &rank) || !handle_usable(job))
        return NULL;
    return text(gw_rank_address(job->pointer, rank));
}

PyMethodDef node_functions[] = {
    FUNCTION(open),        FUNCTION(listen),       FUNCTION(address),      FUNCTION(counters),
    FUNCTION(node_secret), FUNCTION(node_timeout), FUNCTION(event_fd),     FUNCTION(next_event),
    FUNCTION(rank_info),   FUNCTION(join),         FUNCTION(rank_address), {0},
};
