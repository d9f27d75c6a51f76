/* SPDX-License-Identifier: Apache-2.0 */
/* Cards as the whole host knows them, and what all processes do with them. Opens no context. */
#ifndef GW_MEMORY_MONITOR_H
#define GW_MEMORY_MONITOR_H

#include "memory/memory.h"

#define GW_CARD_ID_SIZE 96
#define GW_MAX_CARD_USERS 512

/* A GPU, or a MIG instance. */
struct gw_card {
    struct gw_device_info info;     /* its index is its place among the visible cards */
    char id[GW_CARD_ID_SIZE];       /* the same in every process and container of the host */
    char selector[GW_CARD_ID_SIZE]; /* its name in the vendor's visible-devices variable */
    int monitor_index;              /* of a whole NVIDIA GPU: its number in NVML, or -1 */
    bool found;                     /* by this process's monitor, under `handle` */
    uintptr_t handle;
};

/* Without what the driver keeps for itself. */
struct gw_card_memory {
    uint64_t free;
    uint64_t used;
};

struct gw_card_users {
    int count;
    struct gw_card_user {
        uint32_t pid;   /* as the driver says: maybe of another PID namespace, or nonsense */
        uint64_t bytes; /* UINT64_MAX if it does not say */
    } at[GW_MAX_CARD_USERS];
};

/* Each is negative if the card does not say. */
struct gw_card_activity {
    int utilisation; /* percent */
    double watts;
};

enum gw_throttle {
    GW_THROTTLE_POWER_CAP = 1,
    GW_THROTTLE_HEAT = 2,
    GW_THROTTLE_POWER_BRAKE = 4, /* the power supply asks for it */
    GW_THROTTLE_HARDWARE = 8,    /* the card's own protection, for either of the last two causes */
};

/* Of a whole card. Each is negative if the card does not say. */
struct gw_card_health {
    int64_t uncorrected_errors; /* of ECC, since the driver was loaded */
    int retired_pages;
    int remapped_rows;      /* what newer cards have in place of retired pages */
    int retirement_pending; /* 1 if bad memory stays in use until a reset */
    int retirement_failed;  /* 1 if it could not be taken out of use */
    int throttle;           /* a set of gw_throttle */
    int pcie_lanes;
    int most_pcie_lanes;
    int nvlinks;
    int nvlinks_up;
};

struct gw_monitor_ops {
    const char *visible;  /* the variable that lists the visible devices */
    const char *fallback; /* optional: one that the runtime reads when that is empty */

    /* Optional. Replaces the id and selector that the PCI address and the variable gave. */
    int (*identify)(struct gw_card *card);
    /* Optional. Adds visible cards that the runtime does not show all at once. */
    void (*complete)(struct gw_card *cards, int *count);

    /* Starts the vendor's monitoring library, and sets the handle. */
    int (*find)(struct gw_card *card);
    int (*memory)(const struct gw_card *card, struct gw_card_memory *memory);
    int (*users)(const struct gw_card *card, struct gw_card_users *users);
    /* Leaves alone what it cannot learn. */
    void (*activity)(const struct gw_card *card, struct gw_card_activity *activity);
    /* Optional, and likewise. */
    void (*health)(const struct gw_card *card, struct gw_card_health *health);
};

extern const struct gw_monitor_ops gw_cuda_monitor;
extern const struct gw_monitor_ops gw_hip_monitor;
extern const struct gw_monitor_ops gw_mlu_monitor;

/* Starts the runtime, and lists the visible cards. -ENODEV says why there are none. */
int gw_cards_list(enum gw_memory kind, struct gw_card cards[GW_MAX_DEVICES], int *count);

/* Sets the environment so that a runtime started from now on sees only the cards of the mask. */
int gw_cards_show_only(const struct gw_card *cards, uint64_t mask);

/* These do not start the runtime, so the card may be from another process's list. */
int gw_card_memory(struct gw_card *card, struct gw_card_memory *memory);
int gw_card_users(struct gw_card *card, struct gw_card_users *users);
struct gw_card_activity gw_card_activity(struct gw_card *card);

/* Fails only if the monitoring library does not start, or does not know the card. */
int gw_card_health(const struct gw_device_info *info, struct gw_card_health *health);

/* Takes the next entry off a list such as "0, 2". False at its end, or if `*list` is NULL. */
bool gw_next_selector(const char **list, char selector[GW_CARD_ID_SIZE]);

#endif
