/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_DEPTH 4096 /* pids that are reused during a walk could make a circle */

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    FIELD_PARENT = 4,
    FIELD_USER_TIME = 14,
    FIELD_SYSTEM_TIME = 15,
    FIELD_THREADS = 20,
    FIELD_STARTED = 22
};

static size_t read_text(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = 0;
    return length > 0 ? (size_t)length : 0;
}

const char *process_space(void)
{
    static char space[64];
    static bool known;
    char self[16] = "";
    char boot[40] = "";
    struct stat pids;

    if (!known && readlink("/proc/self", self, sizeof self - 1) > 0 &&
        strtol(self, NULL, 10) == getpid() && stat("/proc/self/ns/pid", &pids) == 0) {
        read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
        snprintf(space, sizeof space, "%.*s/%ju", (int)strcspn(boot, "\n"), boot,
                 (uintmax_t)pids.st_ino);
    }
    known = true;
    return space;
}

size_t process_file(pid_t pid, const char *name, char *text, size_t size)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return *process_space() ? read_text(path, text, size) : 0;
}

size_t process_command(pid_t pid, char *line, size_t size)
{
    size_t length = process_file(pid, "cmdline", line, size);

    while (length > 0 && !line[length - 1])
        length--;
    for (size_t i = 0; i < length; i++)
        if (!line[i])
            line[i] = ' ';
    line[length] = 0;
    return length;
}

bool process_commands_are_public(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    bool shown = false;

    /* The last mount in a place covers the earlier ones. */
    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));)
        if (strcmp(mount->mnt_dir, "/proc") == 0)
            shown = !hasmntopt(mount, "hidepid");
    if (mounts)
        endmntent(mounts);
    return shown;
}

/* False if /proc does not show it. */
static bool read_stat(pid_t pid, struct process *process, bool *lives)
{
    char text[1024];
    long long fields[FIELD_STARTED + 1];

    char *at = process_file(pid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!at || strlen(at) < 3)
        return false;
    char state = at[2];
    at += 3;
    for (int field = FIELD_PARENT; field <= FIELD_STARTED; field++)
        fields[field] = strtoll(at, &at, 10);
    *process = (struct process){(pid_t)fields[FIELD_PARENT], fields[FIELD_STARTED],
                                fields[FIELD_USER_TIME] + fields[FIELD_SYSTEM_TIME], state == 'T'};
    /* The first thread may end long before the others. */
    *lives = (state != 'Z' && state != 'X') || fields[FIELD_THREADS] > 1;
    return true;
}

bool process_read(pid_t pid, struct process *process)
{
    bool lives;
    return read_stat(pid, process, &lives) && lives;
}

bool process_has_ended(pid_t pid, int64_t started)
{
    struct process process;
    bool lives;

    if (read_stat(pid, &process, &lives))
        return !lives || (started && process.started != started);
    return kill(pid, 0) && errno == ESRCH;
}

bool process_is_within(pid_t pid, pid_t ancestor)
{
    struct process process;

    for (int depth = 0; pid != ancestor; depth++) {
        if (depth == MAX_DEPTH || pid <= 0 || !process_read(pid, &process))
            return false;
        pid = process.parent;
    }
    return true;
}

bool process_is_within_any(pid_t pid, const struct pids *ancestors)
{
    for (size_t i = 0; ancestors && i < ancestors->count; i++)
        if (process_is_within(pid, ancestors->at[i]))
            return true;
    return false;
}

/* The next entry that is a number, or -1. */
static int next_number(DIR *folder)
{
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
            return (int)strtol(entry->d_name, NULL, 10);
    return -1;
}

struct pids process_select(bool (*wanted)(pid_t pid, const void *context), const void *context)
{
    struct pids found = {NULL, 0};

    DIR *all = opendir("/proc");
    for (pid_t pid; all && (pid = next_number(all)) >= 0;) {
        if (pid == getpid() || !wanted(pid, context))
            continue;
        pid_t *grown = realloc(found.at, (found.count + 1) * sizeof *grown);
        if (!grown)
            break;
        found.at = grown;
        found.at[found.count++] = pid;
    }
    if (all)
        closedir(all);
    return found;
}

struct tree {
    pid_t root;
    const struct pids *spared;
};

static bool is_descendant(pid_t pid, const void *context)
{
    const struct tree *tree = context;
    return pid != tree->root && process_is_within(pid, tree->root) &&
           !process_is_within_any(pid, tree->spared);
}

struct pids process_descendants(pid_t root, const struct pids *spared)
{
    siginfo_t child;

    /* The walk is slow on a large machine. */
    if (root == getpid() && waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT))
        return (struct pids){NULL, 0};
    return process_select(is_descendant, &(struct tree){root, spared});
}

void process_signal_tree(pid_t root, const struct pids *spared, int signal_number)
{
    /* All are found first: the children of one that has died are no longer in the tree. */
    struct pids found = process_descendants(root, spared);

    if (root != getpid())
        kill(root, signal_number);
    for (size_t i = 0; i < found.count; i++)
        kill(found.at[i], signal_number);
    free(found.at);
}

bool process_each_descriptor(void (*visit)(int fd, void *context), void *context)
{
    DIR *all = opendir("/proc/self/fd");
    if (!all)
        return false;
    for (int fd; (fd = next_number(all)) >= 0;)
        if (fd != dirfd(all))
            visit(fd, context);
    closedir(all);
    return true;
}

int process_collect(pid_t child)
{
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}
