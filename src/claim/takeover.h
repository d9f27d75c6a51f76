/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Taking cards from one's own holds. The new claim is published first, so the cards are never free.
 * It asks through its record rather than by a signal, which would not reach into a container.
 */
#ifndef GW_CLAIM_TAKEOVER_H
#define GW_CLAIM_TAKEOVER_H

#include "claim/survey.h"

/* Returns once no hold has any card of the claim. -EINTR after a signal. */
int takeover_complete(struct claimant *claimant);

/* Ends the user's holds on the cards of the deck, and sets `cards` to those. It may be none. */
int takeover_release(struct claimant *claimant);

#endif
