/* SPDX-License-Identifier: Apache-2.0 */
/* A lane changes its key after 128 GiB, which no test can wait for. */
#ifndef TESTS_WORN_KEY_H
#define TESTS_WORN_KEY_H

#include <gpuwire.h>

/* The peer's first lane, which must be idle, has this many bytes left under each of its keys. */
void wear_keys_out(gw_peer *peer, uint64_t bytes_left);

/* Changes with the key that the lane sends under. */
uint64_t key_fingerprint(gw_peer *peer);

#endif
