/* SPDX-License-Identifier: Apache-2.0 */
/* All that rank 0 knows of the ranks and their pairs. Its texts are escaped, and never NULL. */
#ifndef GW_TOOLS_CHECK_SURVEY_H
#define GW_TOOLS_CHECK_SURVEY_H

#include "base/address.h"
#include "tools/common/report.h"

#define MAX_PAIRS 262144
#define MAX_GROUPS 64
/* A group's best pairs, which are measured again alone. */
#define CONTROLS 3

enum rank_state {
    RANK_PRESENT,
    RANK_MISSING, /* it never joined */
    RANK_BROKEN,  /* it could not get its device or transport ready */
    RANK_LOST,    /* it died or stopped */
};

struct rank {
    enum rank_state state;
    const char *error;
    bool unreachable; /* it is lost because rank 0 could not connect to it */
    const char *host;
    const char *device;
    enum gw_memory kind;
    const char *gpu;     /* its PCI address; empty for host memory */
    int starter;         /* the rank that started it; -1 if the launcher did */
    const char *control; /* where rank 0 reaches it; empty if it is missing */
    const char *root;    /* where it reaches rank 0's host */
    const char *address; /* of its data node; with no host, at the one that `control` has */
    json_t *rdma;        /* its host's RDMA devices, each with whether it is usable; or NULL */
    int machine;         /* ranks that share a kernel and its network have the same */
    int node;            /* and those that share the host's name too; from 0, or -1 if unknown */
};

/* The GPUs that a host's ranks see between them. */
struct node_gpus {
    int count;
    const char *model; /* of the first rank that has one; NULL if the count may be incomplete */
};

enum pair_state { PAIR_UNTESTED, PAIR_PASSED, PAIR_FAILED };

enum span { SPAN_ONE_GPU, SPAN_ONE_HOST, SPAN_HOSTS };

/* The figures are the best of its measurements. */
struct pair {
    int from;
    int to;
    enum pair_state state;
    const char *error;
    enum gw_transport transport;
    enum gw_path path;
    const char *reason;
    double gb_per_s;
    double p50_us;
    double p99_us;
    double least_us;
    int measurements;
    double latest_gb_per_s;

    enum span span;
    int tier; /* above 0 where a host's GPUs are wired to be slower: see wiring.h */
    const struct group *group; /* NULL if it was not compared */
    bool slow;
    bool doubtful; /* it looked slow, and there was no time to make sure */
    bool slower_path;
    bool unused_rdma;
};

/* Pairs that can be compared: the same kinds of memory, the same path, as far apart. */
struct group {
    const struct pair *first;
    int tier;
    int pairs;
    struct pair *best[CONTROLS]; /* by falling throughput; NULL where there are too few */
    /* The best figures of the rounds. */
    double gb_per_s;
    double p50_us;
    double least_us;
    double upper_quartile_gb_per_s;
    double lower_quartile_gb_per_s;
    double alone_gb_per_s;      /* what the controls confirmed; 0 if they were not needed */
    const struct group *faster; /* the best path that like pairs took, if it is another */
};

struct survey {
    const char *launcher;
    uint64_t bytes;
    double min_gb_per_s; /* --min-rate, or 0 */
    bool expects_rdma;   /* no option has ruled it out */
    double seconds;
    int interruption; /* the signal that ended it early, or 0 */
    int suspended_s;  /* rank 0's longest suspension, or 0 */

    struct rank *ranks;
    int rank_count;
    int node_count;
    int machine_count;
    struct node_gpus *gpus; /* by node */
    json_t *left_out;       /* GPUs that no rank tests, each with "host" and "device" */
    int rounds;
    struct pair *pairs; /* by sender, then by receiver */
    int pair_count;
    struct group groups[MAX_GROUPS];
    int group_count;

    json_t *texts;
};

/* With the launcher's ranks. Call survey_free whatever this gives. */
int survey_open(struct survey *survey, int ranks);
void survey_free(struct survey *survey);

/* Adds a rank on the starter's host. NULL past GW_MAX_RANKS. */
struct rank *survey_add_rank(struct survey *survey, int starter, const char *device);

/* Lists the pairs of the first so many rounds, once all ranks are known. */
int survey_list_pairs(struct survey *survey, int rounds);

/* Where one rank reaches another's data node. */
struct data_address {
    char text[GW_ADDRESS_SIZE];
};
struct data_address survey_data_address(const struct survey *survey, const struct pair *pair);

/* An escaped copy that lasts as long as the survey. Equal texts give the same pointer. */
const char *survey_keep(struct survey *survey, const char *text);

/* NULL if it is not among those to test. */
struct pair *survey_find(const struct survey *survey, int from, int to);

int survey_count(const struct survey *survey, bool (*is)(const struct pair *));
bool survey_has_gpu(const struct survey *survey);
bool survey_is_sampled(const struct survey *survey);
bool survey_both_present(const struct survey *survey, const struct pair *pair);
bool survey_same_machine(const struct survey *survey, const struct pair *pair);

bool pair_passed(const struct pair *pair);
bool pair_failed(const struct pair *pair);
bool pair_is_slow(const struct pair *pair);
bool pair_is_doubtful(const struct pair *pair);
bool pair_took_slower_path(const struct pair *pair);
bool pair_left_rdma_unused(const struct pair *pair);

const char *rank_state_name(enum rank_state state);

#endif
