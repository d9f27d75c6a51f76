/* SPDX-License-Identifier: Apache-2.0 */
/* One vendor's cards that this process may use. A set of them is a mask of their places here. */
#ifndef GW_TOOLS_CLAIM_GPU_SET_H
#define GW_TOOLS_CLAIM_GPU_SET_H

#include "memory/monitor.h"

#include <jansson.h>

struct gpu_set {
    int count;
    bool in_pci_order; /* its selectors are numbers that need CUDA_DEVICE_ORDER=PCI_BUS_ID */
    struct gw_card cards[GW_MAX_DEVICES];
};

/*
 * The runtime is started in a child, so this process stays clear of it. -ENODEV: it has no cards.
 */
int gpu_set_open(enum gw_memory kind, struct gpu_set *gpu_set);

/* The same for all the host's cards, whatever list is inherited, numbered as nvidia-smi does. */
int gpu_set_open_host(enum gw_memory kind, struct gpu_set *gpu_set);

/*
 * The cards of a list such as "0,2", "1-3", "rocm:0", "all", or UUIDs and PCI addresses, in its
 * order. They are the first vendor's that has any, unless the list names one. NULL gives all.
 */
int gpu_set_choose(const char *list, struct gpu_set *gpu_set);

/* Sets the environment so that a runtime started from now on sees only those cards. */
int gpu_set_show_only(const struct gpu_set *gpu_set, uint64_t cards);

static inline uint64_t card_bit(int card)
{
    return UINT64_C(1) << card;
}

static inline int card_count(uint64_t cards)
{
    return __builtin_popcountll(cards);
}

static inline uint64_t gpu_set_all(const struct gpu_set *gpu_set)
{
    return gpu_set->count ? UINT64_MAX >> (64 - gpu_set->count) : 0;
}

/* "cuda:0,2". */
struct gpu_set_text {
    char text[16 + 3 * GW_MAX_DEVICES];
};
struct gpu_set_text gpu_set_names(const struct gpu_set *gpu_set, uint64_t cards);

/* As records list them. */
json_t *gpu_set_ids(const struct gpu_set *gpu_set, uint64_t cards);

/* Whether so little is used that it can be the driver's own. */
bool card_is_empty(struct gw_card_memory memory);

#endif
