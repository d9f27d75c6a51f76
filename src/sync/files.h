/* SPDX-License-Identifier: Apache-2.0 */
/* A version that workers read straight from its files. */
#ifndef GW_SYNC_FILES_H
#define GW_SYNC_FILES_H

#include "sync/agent.h"
#include "sync/catalog.h"
#include "sync/part.h"

#include <sys/stat.h>

/* Zeroed, it is closed. */
struct gw_files {
    struct gw_agent *agent;
    struct gw_rank_state state;
    struct gw_bytes manifest;
    struct gw_store stamps;
    struct gw_file {
        int fd;
        struct stat seen;
        struct gw_store store;
    } * at;
    size_t count;
};

/* Close it even after a failure. */
int gw_files_open(struct gw_files *files, struct gw_agent *agent, const int *fds, size_t count,
                  uint64_t version);
int gw_files_describe(struct gw_files *files, const struct gw_parts *parts,
                      const struct gw_file_place *places);
void gw_files_close(struct gw_files *files);

/* -ESTALE if one has been changed since it was opened. */
int gw_files_check(const struct gw_files *files);
/* The same, but first asks the server of a network file system, whose error it passes on. */
int gw_files_confirm(const struct gw_files *files);

#endif
