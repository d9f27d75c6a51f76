/* SPDX-License-Identifier: Apache-2.0 */
/* Finding what only bash understands. dash fails or misreads such a line, and often carries on. */
#ifndef GW_TOOLS_CLAIM_BASHISM_H
#define GW_TOOLS_CLAIM_BASHISM_H

struct bashism {
    const char *name; /* such as "source"; NULL if there is none */
    int line;
};

/* The first common one outside comments, quotes and here-documents. */
struct bashism bashism_find(const char *script);

#endif
