/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/run/watcher.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/claim/background.h"
#include "tools/claim/tag.h"
#include "tools/common/report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define LOCK_HOLDER_FD STDIN_FILENO
/* Reading cards gets one part in this many of a core, within these bounds. */
#define READ_SHARE 300
#define SHORTEST_PERIOD (500 * GW_MS)
#define LONGEST_PERIOD (5 * GW_SECOND)
#define MOST_WARNINGS 16

struct watcher {
    struct gpu_set host;
    uint64_t claimed;
    int64_t tag;
    const char *line;
    bool job_ended;
    bool lacks_stderr;
    pid_t warned[MOST_WARNINGS];
    int warnings;
};

void watcher_command(const struct claimant *claimant, char *const *job,
                     struct watcher_command *command)
{
    const struct gpu_set *gpu_set = &claimant->gpu_set;

    *command = (struct watcher_command){
        .words = {command->name, command->vendor, command->tag, command->cards, command->line.text},
        .name = WATCHER_NAME,
        .line = card_line_any(AT_FDCWD, job)};
    snprintf(command->vendor, sizeof command->vendor, "%s",
             gw_memory_name(gpu_set->cards[0].info.device.kind));
    snprintf(command->tag, sizeof command->tag, "%" PRId64, claimant->tag);
    char *end = command->cards;
    for (int i = 0; i < gpu_set->count; i++)
        if (claimant->cards & card_bit(i))
            end = stpcpy(stpcpy(end, gpu_set->cards[i].id), ",");
}

/* ---- Warnings ---- */

static void replace_stderr(const char *path)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK);

    if (fd >= 0 && fd != STDERR_FILENO) {
        dup2(fd, STDERR_FILENO);
        close(fd);
    }
}

/* The reader of a pipe waits for its last writer, which must not be this process. */
static void note_end_of_job(struct watcher *watcher)
{
    struct stat info;

    watcher->job_ended = true;
    watcher->lacks_stderr =
        fstat(STDERR_FILENO, &info) || S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode);
    if (watcher->lacks_stderr)
        replace_stderr("/dev/null");
}

/* In the process's own script, which has the last word on the variable. */
static struct card_line own_line(pid_t pid)
{
    char text[4096];
    char *words[16] = {NULL};
    char folder[32];

    size_t length = process_file(pid, "cmdline", text, sizeof text);
    for (size_t at = 0, i = 0; at < length && i + 1 < GW_COUNT(words); at += strlen(text + at) + 1)
        words[i++] = text + at;
    snprintf(folder, sizeof folder, "/proc/%d/cwd", (int)pid);
    int fd = open(folder, O_RDONLY | O_DIRECTORY);
    struct card_line line = card_line_any(fd, words);
    if (fd >= 0)
        close(fd);
    return line;
}

static void warn_once(struct watcher *watcher, pid_t pid, int card)
{
    char command[96];
    char path[32];

    for (int i = 0; i < watcher->warnings; i++)
        if (watcher->warned[i] == pid)
            return;
    if (watcher->warnings == MOST_WARNINGS)
        return;
    watcher->warned[watcher->warnings++] = pid;

    struct card_line own = own_line(pid);
    const char *line = own.text[0] ? own.text : watcher->line;
    process_command(pid, command, sizeof command);
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)pid);
    if (watcher->lacks_stderr)
        replace_stderr(path);
    report_message("process %d (%s) is on %s, but this job has claimed only %s, and others may be "
                   "given that GPU or have it now; take the visible-devices variable out of %s",
                   (int)pid, command, gpu_set_names(&watcher->host, card_bit(card)).text,
                   gpu_set_names(&watcher->host, watcher->claimed).text,
                   *line ? line : "the script or program that sets it");
    if (watcher->lacks_stderr)
        replace_stderr("/dev/null");
}

/* ---- Readings ---- */

static void tell_lock_holder(enum card_use use)
{
    send(LOCK_HOLDER_FD, &(char){(char)use}, 1, MSG_NOSIGNAL);
}

static void read_card(struct watcher *watcher, int place)
{
    struct gw_card *card = &watcher->host.cards[place];
    bool is_claimed = watcher->claimed & card_bit(place);
    struct gw_card_users users;
    struct gw_card_memory memory;
    bool by_job = false;

    gw_card_users(card, &users);
    bool by_unknown = is_claimed && users.count == 0 && gw_card_memory(card, &memory) == 0 &&
                      !card_is_empty(memory);
    for (int i = 0; i < users.count; i++) {
        pid_t pid = users.at[i].pid <= INT_MAX ? (pid_t)users.at[i].pid : 0;
        if (pid == 0 || process_has_ended(pid, 0))
            by_unknown = true;
        else if (tag_of(pid) == watcher->tag && is_claimed)
            by_job = true;
        else if (tag_of(pid) == watcher->tag)
            warn_once(watcher, pid, place);
    }
    if (is_claimed && watcher->job_ended && (by_job || by_unknown))
        tell_lock_holder(by_job ? USE_BY_JOB : USE_BY_UNKNOWN);
}

static int find_cards(struct watcher *watcher, const char *vendor, const char *ids)
{
    char id[GW_CARD_ID_SIZE];
    enum gw_memory kind;

    if (!gw_memory_named(vendor, strlen(vendor), &kind) || kind <= GW_MEMORY_HOST ||
        gpu_set_open_host(kind, &watcher->host))
        return STATUS_FAILED;
    while (gw_next_selector(&ids, id))
        for (int i = 0; i < watcher->host.count; i++)
            if (strcmp(watcher->host.cards[i].id, id) == 0)
                watcher->claimed |= card_bit(i);
    return watcher->claimed ? STATUS_OK : STATUS_FAILED;
}

int watcher_main(char *const *operands)
{
    static struct watcher watcher;

    for (int i = 0; i < WATCHER_OPERANDS; i++)
        if (!operands[i])
            return MISUSE(WATCHER_NAME " is only for gpuwire run to start");
    prctl(PR_SET_NAME, WATCHER_NAME);
    /* Or a driver's file could get the number of a stream that the lock holder has closed. */
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_WRONLY) != fd)
            return STATUS_FAILED;
    watcher.tag = strtoll(operands[WATCHER_TAG], NULL, 10);
    watcher.line = operands[WATCHER_LINE];
    if (!watcher.tag || find_cards(&watcher, operands[WATCHER_VENDOR], operands[WATCHER_CARDS]))
        return STATUS_FAILED;

    for (;;) {
        int64_t before = gw_cpu_time();
        for (int i = 0; i < watcher.host.count; i++)
            read_card(&watcher, i);
        int64_t period = GW_MIN((gw_cpu_time() - before) * READ_SHARE, LONGEST_PERIOD);
        struct pollfd end = {.fd = watcher.job_ended ? -1 : LOCK_HOLDER_FD, .events = POLLIN};
        if (poll(&end, 1, (int)(GW_MAX(period, SHORTEST_PERIOD) / GW_MS)) > 0)
            note_end_of_job(&watcher);
    }
}
