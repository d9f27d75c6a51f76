/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Taking cards from one's own holds. The new claim is published first, so the cards are never free.
 * It asks through its record rather than by a signal, which would not reach into a container.
 */
#ifndef GW_TOOLS_CLAIM_TAKEOVER_H
#define GW_TOOLS_CLAIM_TAKEOVER_H

#include "base/clock.h"
#include "tools/claim/scan.h"

/* A job that ends sooner, as after a typo, leaves the cards that it took over claimed. */
#define TAKEOVER_SHORT_JOB (60 * GW_SECOND)

/* Returns once no hold has any card of the claim. -EINTR after a signal. */
int takeover_complete(struct claimant *claimant);

/*
 * For the lock holder of a short job: makes the claim a hold with no memory, on the cards that were
 * taken over. False if there are none, or the hold's time is up.
 */
bool takeover_revert(struct claimant *claimant);

/* Keeps that hold until its time is up, a signal comes, or no card is left. */
void takeover_keep_reverted(struct claimant *claimant);

/*
 * Ends the user's holds on the cards of the GPU set, and sets `cards` to those. It may be none.
 * Holds that wait for any of those cards leave the queue, and are added to `queued`.
 */
int takeover_release(struct claimant *claimant, int *queued);

#endif
