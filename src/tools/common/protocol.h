/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What ping and bench ask of serve. Each question and each answer is one JSON object in one
 * notification. Every question carries "protocol"; any answer may be {"error": TEXT} instead.
 *
 *   {"ask": "scratch", "bytes": N}   {"name": NAME}    a zeroed buffer, in place of the last one
 *   {"ask": "show", "bytes": N}      {}                log the text at the start of the buffer
 *   {"ask": "usage"}                 {"cpu_ns": N, "peak_rss_bytes": N}
 */
#ifndef GW_TOOLS_COMMON_PROTOCOL_H
#define GW_TOOLS_COMMON_PROTOCOL_H

#include <gpuwire.h>
#include <jansson.h>

#define PROTOCOL_VERSION 1

/* Consumes the message. Gives a negative errno, as gw_notify does. */
static inline int protocol_send(gw_peer *peer, json_t *message, uint64_t tag, gw_request **request)
{
    char text[4096];
    struct gw_transfer_options options = {.size = sizeof options, .tag = tag};

    size_t length = json_dumpb(message, text, sizeof text, JSON_COMPACT);
    json_decref(message);
    return gw_notify(peer, text, length <= sizeof text ? length : 0, &options, request);
}

/* NULL for a notification that is not JSON. */
static inline json_t *protocol_read(const struct gw_event *event)
{
    return json_loadb(event->data, event->length, 0, NULL);
}

#endif
