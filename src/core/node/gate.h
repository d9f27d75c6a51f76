/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A path is inside a gate for as long as a system call, device copy or NIC may touch the memory
 * behind it. Closing the gate and waiting for it to empty never depends on what a peer's CPU does.
 */
#ifndef GW_CORE_NODE_GATE_H
#define GW_CORE_NODE_GATE_H

#include <stdatomic.h>
#include <stdbool.h>

struct gw_gate {
    atomic_uint state; /* twice the number inside, plus one once closed */
    /* Called by the last one to leave a closed gate, with no lock held. */
    void (*emptied)(struct gw_gate *gate);
};

static inline bool gw_gate_enter(struct gw_gate *gate)
{
    unsigned state = atomic_load(&gate->state);
    while (!(state & 1))
        if (atomic_compare_exchange_weak(&gate->state, &state, state + 2))
            return true;
    return false;
}

static inline void gw_gate_leave(struct gw_gate *gate)
{
    if (atomic_fetch_sub(&gate->state, 2) == 3)
        gate->emptied(gate);
}

static inline void gw_gate_close(struct gw_gate *gate)
{
    atomic_fetch_or(&gate->state, 1);
}

static inline bool gw_gate_is_closed(struct gw_gate *gate)
{
    return atomic_load(&gate->state) & 1;
}

static inline bool gw_gate_is_empty(struct gw_gate *gate)
{
    return atomic_load(&gate->state) < 2;
}

#endif
