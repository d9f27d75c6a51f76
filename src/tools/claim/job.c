/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/job.h"

#include "base/error.h"
#include "tools/claim/lock_holder.h"
#include "tools/claim/process.h"
#include "tools/claim/supervisor.h"
#include "tools/claim/tag.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Descriptors: drivers open some that would survive exec ---- */

static struct {
    int *fds; /* rising */
    size_t count;
    bool complete;
} inherited;

static void note_inherited(int fd, void *context)
{
    int *grown = realloc(inherited.fds, (inherited.count + 1) * sizeof *grown);

    *(bool *)context &= grown != NULL;
    if (grown) {
        inherited.fds = grown;
        inherited.fds[inherited.count++] = fd;
    }
}

static void withhold_unless_inherited(int fd, void *context)
{
    size_t *at = context;

    while (*at < inherited.count && inherited.fds[*at] < fd)
        ++*at;
    if (*at == inherited.count || inherited.fds[*at] != fd)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
}

int job_prepare(char *const *words)
{
    bool kept = true;

    inherited.complete = process_each_descriptor(note_inherited, &kept) && kept;
    return command_check(words);
}

/* ---- Starting it ---- */

static int become_job(struct claimant *claimant, char *const *words)
{
    struct sigaction on_child;
    size_t at = 0;

    if (gpu_set_show_only(&claimant->gpu_set, claimant->cards))
        return -JOB_FAILED;
    tag_set(claimant->tag);
    if (inherited.complete)
        process_each_descriptor(withhold_unless_inherited, &at);
    fcntl(claimant->claim.fd, F_SETFD, 0);
    /* If the caller blocks SIGCHLD, this drops the one that our own children left pending. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_IGN}, &on_child);
    sigaction(SIGCHLD, &on_child, NULL);
    execvp(words[0], words);
    return command_refuse(words[0], errno);
}

/* The child starts the job only once a lock holder watches it, so the claim has no gap. */
static int run_child(struct claimant *claimant, const struct job *job, struct pids strangers)
{
    sigset_t all;
    sigset_t mask;
    int go[2];
    char byte;

    if (pipe2(go, O_CLOEXEC))
        return gw_fail(-JOB_FAILED, "cannot make a pipe: %s", strerror(errno));
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask);
    pid_t child = fork();
    if (child < 0)
        return gw_fail(-JOB_FAILED, "cannot start a process: %s", strerror(errno));
    if (child == 0) {
        close(go[1]);
        if (read(go[0], &byte, 1) != 1)
            _exit(JOB_FAILED);
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
        return entry_lock(&claimant->claim, HOLDER_JOB) ? -JOB_FAILED
                                                        : become_job(claimant, job->words);
    }
    close(go[0]);
    struct lock_holder_task task = {child, job->limit_ns, job->grace_ns, getpid(), job->watcher};
    if (entry_assign(&claimant->claim, child) || lock_holder_start(claimant, &task))
        return -JOB_FAILED;
    entry_close(&claimant->claim);
    return supervise(child, strangers, go[1], job->limit_ns, job->grace_ns);
}

int job_run(struct claimant *claimant, const struct job *job)
{
    if (job->limit_ns == GW_NEVER) {
        struct lock_holder_task task = {
            .pid = getpid(), .limit_ns = GW_NEVER, .watcher = job->watcher};
        return lock_holder_start(claimant, &task) ? -JOB_FAILED : become_job(claimant, job->words);
    }
    struct pids strangers = process_descendants(getpid(), NULL);
    int status = run_child(claimant, job, strangers);
    free(strangers.at);
    return status;
}
