/* SPDX-License-Identifier: Apache-2.0 */
/* What serve does under either protocol: its caps, its log of clients, and knowing when to end. */
#ifndef GW_TOOLS_COMMON_LENDER_H
#define GW_TOOLS_COMMON_LENDER_H

#include "tools/common/options.h"
#include "tools/common/pattern.h"

struct caps {
    uint64_t client;
    uint64_t total;
};

struct lender {
    struct gw_device device;
    struct caps caps;
    uint64_t lent; /* bytes not yet freed */
    uint64_t visitors_seen;
    bool once;
    bool has_been_asked;
    int askers_present;
    bool asker_failed;
};

/* A client. One that has asked for nothing does not count as a server's one client. */
struct visitor {
    uint64_t number;
    bool asked;
    bool failed;
};

int lender_open(struct lender *lender, const struct options *options, struct caps defaults);

/* Prints the result now, not at exit: whoever started the server waits for its address. */
int lender_announce(const struct lender *lender, const char *address);

/* A negative errno, with a message that names the cap, unless so much more may be lent. */
int lender_check(const struct lender *lender, uint64_t bytes);

void lender_admit(struct lender *lender, struct visitor *visitor, const char *address);
void lender_hear(struct lender *lender, struct visitor *visitor);
void lender_dismiss(struct lender *lender, const struct visitor *visitor, const char *why);

/* Whether a server for one client has had it, and then its exit status. */
bool lender_is_finished(const struct lender *lender);
int lender_status(const struct lender *lender);

__attribute__((format(printf, 2, 3))) void visitor_log(const struct visitor *visitor,
                                                       const char *format, ...);
void visitor_refuse(struct visitor *visitor, const char *cause);

/* Logs the start of a buffer as text, from the memory itself. Gives a negative errno. */
int visitor_show(const struct visitor *visitor, const struct buffer *buffer, uint64_t bytes);

#endif
