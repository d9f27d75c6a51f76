/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire release: end one's own holds. */
#include "claim/takeover.h"
#include "cli/report.h"
#include "cli/run.h"

static int release_deck(struct claimant *claimant, json_t *released)
{
    int status = takeover_release(claimant);
    if (status || !claimant->cards)
        return status;
    report_text("released %s\n", deck_names(&claimant->deck, claimant->cards).text);
    for (int i = 0; i < claimant->deck.count; i++)
        if (claimant->cards & card_bit(i))
            json_array_append_new(released, card_fields(&claimant->deck.cards[i]));
    return 0;
}

static int release_all(struct claimant *claimant, json_t *released)
{
    for (enum gw_memory kind = GW_MEMORY_HOST + 1; gw_memory_name(kind); kind++) {
        int status = deck_open(kind, &claimant->deck);
        if (status == 0)
            status = release_deck(claimant, released);
        if (status && status != -ENODEV)
            return status;
    }
    return 0;
}

static int run(const struct options *options)
{
    struct claimant claimant = {.folder.fd = -1};
    json_t *released = json_array();

    (void)options;
    int status = asked.gpus ? deck_choose(asked.gpus, &claimant.deck) : 0;
    if (status == 0)
        status = (asked.gpus ? release_deck : release_all)(&claimant, released);
    size_t count = json_array_size(released);
    report_fields(json_pack("{so}", "gpus", released));
    if (status)
        return FAIL("%s", gw_error());
    if (count == 0)
        return FAIL("you have no hold on %s; 'gpuwire status' shows who has what, and the pid of "
                    "each job and waiter",
                    asked.gpus ? deck_names(&claimant.deck, deck_all(&claimant.deck)).text
                               : "any GPU that this process sees");
    return STATUS_OK;
}

const struct command release_command = {
    .name = "release",
    .summary = "end your own holds",
    .description =
        "Ends your holds, and returns once their memory is free. It never ends a job, or another\n"
        "user's hold. To use a held GPU, give 'gpuwire run' the job: it takes the hold over.\n",
    .options =
        (const struct option_use[]){
            {&option_gpus, "only these; the others stay held (default: all)"},
            {NULL, NULL},
        },
    .run = run,
};
