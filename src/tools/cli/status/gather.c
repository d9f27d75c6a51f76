/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/status.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/claim/tag.h"
#include "tools/cli/run.h"
#include "tools/common/report.h"

#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static json_t *text(const char *foreign)
{
    return json_string(escape_string(foreign ? foreign : "").text);
}

static json_t *number_if(bool known, json_int_t number)
{
    return known ? json_integer(number) : json_null();
}

static json_t *user_name(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);
    char number[16];

    snprintf(number, sizeof number, "%u", (unsigned)uid);
    return text(user ? user->pw_name : number);
}

/* ---- Cards ---- */

/* Null where /proc hides it. */
static json_t *command_of(pid_t pid)
{
    char line[256];
    return process_command(pid, line, sizeof line) ? text(line) : json_null();
}

static json_t *describe_process(struct gw_card_user user)
{
    pid_t pid = user.pid <= INT_MAX ? (pid_t)user.pid : 0;
    char path[32];
    struct stat info;

    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    /* A job's process is outside any claim until mark_processes_of finds its own. */
    bool is_tagged = tag_is_on(pid);
    return json_pack("{so so so so so sb}", "pid", number_if(pid > 0, pid), "bytes",
                     number_if(user.bytes <= INT64_MAX, (json_int_t)user.bytes), "user",
                     stat(path, &info) == 0 ? user_name(info.st_uid) : json_null(), "command",
                     command_of(pid), "outside_claim", is_tagged ? json_array() : json_null(),
                     "claim_ended", is_tagged);
}

static json_t *describe_card(struct gw_card *card)
{
    struct gw_card_memory memory = {0};
    struct gw_card_users users = {.count = 0};
    json_t *processes = json_array();

    bool sized = gw_card_memory(card, &memory) == 0;
    bool listed = sized && gw_card_users(card, &users) == 0;
    json_t *error = listed ? json_null() : text(gw_error());
    for (int i = 0; i < users.count; i++)
        json_array_append_new(processes, describe_process(users.at[i]));
    struct gw_card_activity activity = gw_card_activity(card);
    bool in_use = users.count > 0 || (sized && !card_is_empty(memory));

    json_t *fields = card_fields(card);
    json_t *readings =
        json_pack("{ss sI so so so so so s[] so}", "state",
                  in_use   ? "in use"
                  : listed ? "idle"
                           : "unreadable",
                  "total_bytes", (json_int_t)card->info.total_bytes, "used_bytes",
                  number_if(sized, (json_int_t)memory.used), "free_bytes",
                  number_if(sized, (json_int_t)memory.free), "utilisation",
                  number_if(activity.utilisation >= 0, activity.utilisation), "watts",
                  activity.watts >= 0 ? json_real(activity.watts) : json_null(), "processes",
                  processes, "claims", "error", error);
    json_object_update(fields, readings);
    json_decref(readings);
    return fields;
}

/* ---- Claims and waiters ---- */

static json_t *count_field(struct other_claim *other_claim, const char *key)
{
    json_int_t number = json_integer_value(other_claim_field(other_claim, key));
    return number_if(number > 0, number);
}

/* Where /proc hides other users' commands, so does this, whatever their records say. */
static json_t *describe_command(struct other_claim *other_claim, pid_t pid)
{
    const char *recorded = json_string_value(other_claim_field(other_claim, "command"));
    bool may_show = other_claim->file.st_uid == geteuid() ||
                    json_is_true(other_claim_field(other_claim, "hold")) ||
                    process_commands_are_public();

    return recorded && *recorded && may_show ? text(recorded) : command_of(pid);
}

static json_t *describe_end(struct other_claim *other_claim, const struct entry_name *name)
{
    json_int_t limit_ms = json_integer_value(other_claim_field(other_claim, "limit_ms"));
    return number_if(name->kind == ENTRY_CLAIM && limit_ms > 0,
                     name->arrival_ns / GW_SECOND + GW_MIN(limit_ms / 1000, INT_MAX));
}

static json_t *describe_other_claim(struct other_claim *other_claim, const struct entry_name *name)
{
    bool background = other_claim_process_has_ended(other_claim);
    pid_t named = other_claim_process(other_claim);
    pid_t pid = named || background ? named : other_claim->locker;
    json_int_t backfill_ms = json_integer_value(other_claim_field(other_claim, "backfill_ms"));
    struct process process;
    bool suspended = name->kind == ENTRY_WAIT ? other_claim_is_suspended(other_claim)
                                              : process_read(pid, &process) && process.stopped;

    /* The user is the file's owner, which nobody can forge. */
    return json_pack(
        "{so sI so sI so so so so so sb sb so s[]}", "user", user_name(other_claim->file.st_uid),
        "uid", (json_int_t)other_claim->file.st_uid, "pid", number_if(pid > 0, pid), "since",
        (json_int_t)(name->arrival_ns / GW_SECOND), "until", describe_end(other_claim, name),
        "command", describe_command(other_claim, pid), "count", count_field(other_claim, "count"),
        "memory_bytes", count_field(other_claim, "memory"), "limit_ms",
        count_field(other_claim, "limit_ms"), "suspended", suspended, "background", background,
        "backfill_ms", number_if(backfill_ms != 0, backfill_ms), "gpus");
}

/* Any user can copy a tag, so a process is shown as this claim's only if the users match too. */
static void mark_processes_of(struct other_claim *other_claim, const json_t *claim,
                              const json_t *card, bool is_claimed)
{
    const json_t *processes = json_object_get(card, "processes");
    json_int_t tag = json_integer_value(other_claim_field(other_claim, "tag"));

    for (size_t i = 0; tag && i < json_array_size(processes); i++) {
        json_t *process = json_array_get(processes, i);
        if (tag_of((pid_t)json_integer_value(json_object_get(process, "pid"))) != tag)
            continue;
        if (json_is_true(json_object_get(process, "claim_ended"))) {
            json_object_set_new(process, "claim_ended", json_false());
            json_object_set_new(process, "outside_claim", json_null());
        }
        if (!is_claimed &&
            json_equal(json_object_get(process, "user"), json_object_get(claim, "user")))
            json_object_set(process, "outside_claim", json_object_get(claim, "gpus"));
    }
}

static void add_other_claim(struct other_claim *other_claim, const struct entry_name *name,
                            json_t *cards, json_t *queue)
{
    json_t *fields = describe_other_claim(other_claim, name);

    for (size_t i = 0; i < json_array_size(cards); i++) {
        json_t *card = json_array_get(cards, i);
        bool is_wanted =
            other_claim_wants(other_claim, json_string_value(json_object_get(card, "id")));
        mark_processes_of(other_claim, fields, card, is_wanted);
        if (!is_wanted)
            continue;
        json_array_append(json_object_get(fields, "gpus"), json_object_get(card, "device"));
        if (name->kind == ENTRY_CLAIM) {
            json_array_append(json_object_get(card, "claims"), fields);
            json_object_set_new(card, "state", json_string("claimed"));
        }
    }
    if (name->kind == ENTRY_WAIT)
        json_array_append(queue, fields);
    json_decref(fields);
}

static int add_other_claims(json_t *cards, json_t *queue)
{
    struct folder folder;

    int status = folder_open(&folder, false);
    if (status == 0)
        status = folder_list(&folder, true);
    for (size_t i = 0; i < folder.count && (status == 0 || other_claim_is_absent(status)); i++) {
        const struct entry_name *name = &folder.listed[i].name;
        struct other_claim other_claim;
        if (name->kind == ENTRY_DRAFT)
            continue;
        status = other_claim_open(&folder, name, &other_claim);
        if (status == 0)
            add_other_claim(&other_claim, name, cards, queue);
        other_claim_close(&other_claim);
    }
    folder_close(&folder);
    return status == 0 || other_claim_is_absent(status) ? STATUS_OK : FAIL("%s", gw_error());
}

int status_gather(struct gpu_set *gpu_sets, int count, json_t *cards, json_t *queue)
{
    for (struct gpu_set *gpu_set = gpu_sets; gpu_set < gpu_sets + count; gpu_set++)
        for (int i = 0; i < gpu_set->count; i++)
            json_array_append_new(cards, describe_card(&gpu_set->cards[i]));
    return add_other_claims(cards, queue);
}
