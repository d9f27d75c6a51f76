/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/status.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "tools/claim/backfill.h"
#include "tools/cli/run.h"
#include "tools/common/report.h"

#include <stdio.h>
#include <string.h>

#define ROW "%-8s %-*s  %-12s  %10s  %10s  %4s  %5s  %s\n"
#define INDENT "         "

struct cell {
    char text[32];
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "?";
}

static json_int_t integer_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static struct cell number_cell(const json_t *object, const char *key, const char *unit)
{
    const json_t *number = json_object_get(object, key);
    struct cell cell = {"-"};

    if (json_is_number(number))
        snprintf(cell.text, sizeof cell.text, "%.0f%s", json_number_value(number), unit);
    return cell;
}

static struct gw_size_text size_cell(const json_t *object, const char *key)
{
    return json_is_integer(json_object_get(object, key))
               ? gw_format_size((uint64_t)integer_of(object, key))
               : (struct gw_size_text){"-"};
}

static struct cell date_cell(json_int_t seconds)
{
    struct cell cell = {"?"};
    struct tm local;

    if (localtime_r(&(time_t){(time_t)seconds}, &local))
        strftime(cell.text, sizeof cell.text, "%Y-%m-%d %H:%M", &local);
    return cell;
}

static struct time_text seconds_text(int64_t seconds)
{
    return time_text(GW_MIN(GW_MAX(seconds, 1), INT32_MAX) * GW_SECOND);
}

static void print_devices(const json_t *devices)
{
    for (size_t i = 0; i < json_array_size(devices); i++)
        report_text(" %s", json_string_value(json_array_get(devices, i)));
    report_text("%s\n", json_array_size(devices) ? "" : " GPUs that this process does not see");
}

static void print_end(const json_t *claim)
{
    json_int_t until = integer_of(claim, "until");
    int64_t left = until - wall_clock_ns() / GW_SECOND;

    if (!until)
        report_text(", no time limit");
    else if (left > 0)
        report_text(", until %s (%s left)", date_cell(until).text, seconds_text(left).text);
    else
        report_text(", until %s (ending)", date_cell(until).text);
}

/* "alice (pid 7) since 2025-01-31 09:00 (2h5m), no time limit: python train.py". */
static void print_claimant(const json_t *claimant, bool has_cards)
{
    json_int_t since = integer_of(claimant, "since");

    report_text("%s ", text_of(claimant, "user"));
    if (json_is_true(json_object_get(claimant, "background")))
        report_text("(in the background)");
    else
        report_text("(pid %s%s)", number_cell(claimant, "pid", "").text,
                    json_is_true(json_object_get(claimant, "suspended")) ? ", suspended" : "");
    report_text(" since %s (%s)", date_cell(since).text,
                seconds_text(wall_clock_ns() / GW_SECOND - since).text);
    if (has_cards)
        print_end(claimant);
    report_text(": %s\n", text_of(claimant, "command"));
}

static void print_card(const json_t *card, int name_width)
{
    const json_t *claims = json_object_get(card, "claims");
    const json_t *processes = json_object_get(card, "processes");

    report_text(ROW, text_of(card, "device"), name_width, text_of(card, "name"),
                text_of(card, "pci_address"), size_cell(card, "used_bytes").text,
                size_cell(card, "free_bytes").text, number_cell(card, "utilisation", "%").text,
                number_cell(card, "watts", " W").text, text_of(card, "state"));
    if (json_is_string(json_object_get(card, "error")))
        report_text(INDENT "%s\n", text_of(card, "error"));
    for (size_t i = 0; i < json_array_size(claims); i++) {
        report_text(INDENT "claimed by ");
        print_claimant(json_array_get(claims, i), true);
    }
    for (size_t i = 0; i < json_array_size(processes); i++) {
        const json_t *process = json_array_get(processes, i);
        report_text(INDENT "process %s of %s, %s: %s\n", number_cell(process, "pid", "").text,
                    text_of(process, "user"), size_cell(process, "bytes").text,
                    text_of(process, "command"));
        const json_t *claimed = json_object_get(process, "outside_claim");
        if (json_is_true(json_object_get(process, "claim_ended"))) {
            report_text(INDENT "  OUTSIDE ITS CLAIM, which has ended\n");
        } else if (json_is_array(claimed)) {
            report_text(INDENT "  OUTSIDE ITS CLAIM, which is on");
            print_devices(claimed);
        }
    }
}

static void print_waiter(const json_t *waiter, size_t place)
{
    json_int_t backfill_ms = integer_of(waiter, "backfill_ms");

    report_text("%7zu. ", place);
    print_claimant(waiter, false);
    report_text(
        INDENT "waits for %s among",
        need_text(integer_of(waiter, "count"), (uint64_t)integer_of(waiter, "memory_bytes")).text);
    print_devices(json_object_get(waiter, "gpus"));
    if (backfill_ms == BACKFILL_ANY)
        report_text(INDENT "meanwhile lets any job pass\n");
    else if (backfill_ms)
        report_text(INDENT "meanwhile lets jobs pass whose --time is at most %s\n",
                    seconds_text(backfill_ms / 1000).text);
}

void status_print(const json_t *cards, const json_t *queue)
{
    size_t name_width = strlen("NAME");

    if (json_array_size(cards) == 0) {
        report_text("No GPU is visible here; 'gpuwire devices -v' says why.\n");
        return;
    }
    for (size_t i = 0; i < json_array_size(cards); i++)
        name_width = GW_MAX(name_width, strlen(text_of(json_array_get(cards, i), "name")));
    report_text(ROW, "GPU", (int)name_width, "NAME", "PCI", "USED", "FREE", "UTIL", "POWER",
                "STATE");
    for (size_t i = 0; i < json_array_size(cards); i++)
        print_card(json_array_get(cards, i), (int)name_width);
    report_text("\n%s\n", json_array_size(queue) ? "Queue" : "Nobody is waiting.");
    for (size_t i = 0; i < json_array_size(queue); i++)
        print_waiter(json_array_get(queue, i), i + 1);
}
