/* SPDX-License-Identifier: Apache-2.0 */
/* What ranks and workers tell each other, as docs/protocol.md lists it. */
#ifndef GW_SYNC_MESSAGE_H
#define GW_SYNC_MESSAGE_H

#include "base/address.h"
#include "base/codec.h"
#include "base/error.h"
#include "gpuwire.h"

/* A rank keeps the deltas of at most so many versions. */
#define GW_DELTA_SLOTS 32
#define GW_NO_DELTA UINT64_MAX
#define GW_MOST_TALLIES 256
#define GW_NOT_PULLING 255

enum gw_sync_type {
    GW_SYNC_RANK = 1, /* from a rank to rank 0 */
    GW_SYNC_MANIFEST,
    GW_SYNC_STATE,
    GW_SYNC_ORDERS, /* and back */
    GW_SYNC_WORKER, /* from a worker to rank 0 */
    GW_SYNC_STATUS,
    GW_SYNC_REPORT,
    GW_SYNC_NEWS, /* and back */
    GW_SYNC_SOURCE,
    GW_SYNC_ANSWER,
    GW_SYNC_FOLLOW, /* from a worker to a relay */
    GW_SYNC_OFFER,  /* and back */
    GW_SYNC_ALIVE,
    GW_SYNC_END,
};

struct gw_sync_message {
    struct gw_writer writer;
    uint8_t bytes[GW_MAX_NOTIFICATION];
};

struct gw_writer *gw_sync_start(struct gw_sync_message *message, enum gw_sync_type type);

static inline size_t gw_sync_size(const struct gw_sync_message *message)
{
    return (size_t)(message->writer.at - message->bytes);
}

/* A peer that has stopped reading is cut off, so no message is lost unnoticed. */
void gw_sync_send(gw_peer *peer, const struct gw_sync_message *message);
/* A message of one number. */
void gw_sync_send_number(gw_peer *peer, enum gw_sync_type type, uint64_t number);

void gw_sync_write_address(struct gw_writer *writer, const struct gw_host_port *address);
void gw_sync_read_address(struct gw_reader *reader, struct gw_host_port *address);

/* Structs that are all 64-bit numbers go as such. */
void gw_sync_write_numbers(struct gw_writer *writer, const void *numbers, size_t size);
void gw_sync_read_numbers(struct gw_reader *reader, void *numbers, size_t size);

/* Of one rank, or of them all. */
struct gw_versions {
    uint64_t since;  /* the first version with today's manifest */
    uint64_t base;   /* the deltas of this and earlier versions are gone */
    uint64_t latest; /* 0 for none */
    uint64_t keep;   /* that stays readable when later ones are published; 0 for none */
    uint64_t bytes;
    uint64_t from_files;
    uint64_t delta_bytes[GW_DELTA_SLOTS]; /* of a rank: GW_NO_DELTA if it was too large */
};

struct gw_rank_state {
    uint64_t id;
    uint64_t regions;
    uint64_t tiles;
    uint64_t begun; /* the version that the snapshot has, or is about to */
    struct gw_versions versions;
};

struct gw_news {
    uint64_t epoch; /* of the publisher, whose successor counts from 1 again */
    uint64_t catalog;
    uint64_t begun;   /* by any rank */
    uint64_t laggard; /* a rank that has only the latest version */
    struct gw_versions versions;
};

struct gw_orders {
    uint64_t keep;
    uint64_t lost_rank; /* 0 for none */
    uint64_t lowest;    /* version that a connected worker holds */
    struct {
        uint64_t version;
        uint64_t workers; /* that have pulled it or a later one, whether or not they have gone */
    } tallies[GW_MOST_TALLIES];
};

struct gw_worker_status {
    uint64_t epoch;
    uint64_t held;
    uint64_t wanted; /* asks that a version from this on be kept; 0 for none */
    uint64_t percent;
    uint64_t question; /* unless it is 0, an answer follows */
    uint64_t confirms; /* it has read files, and asks whether they are unchanged */
};

/* ---- Regions ---- */

enum gw_sync_region {
    GW_STAMP_REGION, /* a rank's has its deltas' indices too */
    GW_DELTA_REGION,
    GW_KEPT_REGION,
    GW_DATA_REGION, /* a snapshot, a relay's buffer, or the catalog. Further files follow */
};

const char *gw_sync_region_format(char *text, size_t size, uint64_t id, uint32_t number);
#define GW_SYNC_REGION(id, number) gw_sync_region_format((char[48]){0}, 48, (id), (number))

/*
 * Memory is overwritten whoever reads it. Its owner changes the stamp first, and a reader fetches
 * the stamp last, so it learns what it may have read.
 */
struct gw_stamp {
    uint64_t begun;  /* the newest version that any byte of the snapshot may have */
    uint64_t kept;   /* the version in GW_KEPT_REGION */
    uint64_t oldest; /* intact delta of a rank, or position of a relay's buffer */
    uint64_t check;  /* tells a read that crossed a write */
};

void gw_stamp_set(struct gw_stamp *exposed, struct gw_stamp stamp);
bool gw_stamp_is_whole(const struct gw_stamp *stamp);

/* Of a version's index in a rank's GW_STAMP_REGION: where each tile's delta starts, in words. */
static inline uint64_t gw_index_offset(uint64_t tiles, uint64_t version)
{
    return sizeof(struct gw_stamp) + version % GW_DELTA_SLOTS * (tiles + 1) * sizeof(uint32_t);
}

#endif
