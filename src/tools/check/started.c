/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/started.h"

#include "tools/check/words.h"

#include <stdlib.h>
#include <string.h>

#define MARK "GPUWIRE_CHECK_STARTED"

bool is_started_rank(void)
{
    return getenv(MARK) != NULL;
}

static int start(struct own_peer *process, const struct options *options, const char *device)
{
    struct phrase device_option = phrase("--device=%s", device);
    struct gw_device found;
    size_t count = 0;

    if (gw_device_find(device, &found) < 0)
        return FAIL("%s", gw_last_error());
    while (options->words[count])
        count++;
    char **words = calloc(count + 4, sizeof *words);
    if (!words)
        return FAIL("out of memory");
    words[0] = (char[]){"gpuwire"};
    words[1] = (char[]){"check"};
    memcpy(words + 2, options->words, count * sizeof *words);
    words[count + 2] = device_option.text; /* of two uses of an option, the later counts */
    int status = own_peer_run(process, words, (char[]){MARK "=1"});
    free(words);
    return status;
}

int started_ranks_start(struct started_ranks *ranks, const struct options *options, json_t *rpc,
                        json_t *answer)
{
    json_t *devices = json_object_get(rpc, "devices");
    json_t *ports = json_array();

    json_object_set_new(answer, "ports", ports);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *device = json_string_value(json_array_get(devices, i));
        if (!device || ranks->count == MAX_STARTED_RANKS)
            return FAIL("rank 0's request makes no sense");
        struct own_peer *process = &ranks->all[ranks->count++];
        if (start(process, options, device))
            return STATUS_FAILED;
        json_array_append_new(ports, json_string(process->endpoint.text));
    }
    return STATUS_OK;
}

void started_ranks_stop(struct started_ranks *ranks)
{
    struct escaped cause = report_take_cause();

    /* Rank 0 has reported those that ended badly. */
    while (ranks->count > 0)
        own_peer_stop(&ranks->all[--ranks->count]);
    report_take_cause();
    report_cause("%s", cause.text);
}
