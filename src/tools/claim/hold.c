/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/hold.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tools/claim/lock_holder.h"
#include "tools/claim/process.h"
#include "tools/claim/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_PERIOD (100 * GW_MS)
#define START_PERIOD (5 * GW_MS)
/* For starting and letting go. After that the lock holder ends a hold that is stopped or stuck. */
#define OVERTIME (60 * GW_SECOND)
#define KILL_DELAY (5 * GW_SECOND)

/* Shared by all the processes. Each writes only its own card's part. */
struct board {
    atomic_bool stop;
    atomic_int allocated;
    struct part {
        struct gw_saved_status outcome;
        struct duty duty;
        bool finished;
        atomic_bool yield; /* set by the leader */
    } parts[GW_MAX_DEVICES];
};

/* The first process leads: it keeps the time and the claim. It has a card only if that is all. */
struct worker {
    struct claimant *claimant;
    const struct hold *hold;
    struct board *board;
    int card; /* or -1 */
    bool leads;
    pid_t children[GW_MAX_DEVICES];
    uint64_t kept; /* the cards that have not been yielded */
    int64_t yielded_at[GW_MAX_DEVICES];
    int64_t next_look;
    int64_t started;
    int64_t deadline;
    struct gw_saved_status outcome;
};

/* None ends before it is told to, unless it crashes or is killed. */
static bool has_lost_child(const struct worker *worker)
{
    siginfo_t child = {0};

    for (int i = 0; worker->leads && i < GW_MAX_DEVICES && !child.si_pid; i++)
        if (worker->children[i] > 0)
            waitid(P_PID, (id_t)worker->children[i], &child, WEXITED | WNOHANG | WNOWAIT);
    return child.si_pid;
}

static void update_claim(struct worker *leader, json_t *fields)
{
    gw_status_save(&leader->outcome, entry_update(&leader->claimant->claim, fields));
    if (leader->outcome.status)
        leader->board->stop = true;
}

/* A card leaves the claim only once its process has ended, which frees its memory and context. */
static void yield_cards(struct worker *leader)
{
    struct claimant *claimant = leader->claimant;
    uint64_t cards = scan_takeovers(claimant) & leader->kept;

    leader->next_look = gw_now() + LOOK_PERIOD;
    if (!cards)
        return;
    leader->hold->yielding(claimant, cards);
    leader->kept &= ~cards;
    if (!leader->kept) {
        leader->board->stop = true;
        return;
    }
    for (int i = 0; i < claimant->gpu_set.count; i++)
        if (cards & card_bit(i))
            leader->board->parts[i].yield = true;
    for (int i = 0; i < claimant->gpu_set.count; i++) {
        if (cards & card_bit(i)) {
            process_collect(leader->children[i]);
            leader->children[i] = 0;
            leader->yielded_at[i] = gw_now();
        }
    }
    update_claim(leader,
                 json_pack("{so si}", "cards", gpu_set_ids(&claimant->gpu_set, leader->kept),
                           "count", card_count(leader->kept)));
}

static bool is_yielded(const struct worker *worker)
{
    return worker->card >= 0 && worker->board->parts[worker->card].yield;
}

static bool should_stop(struct worker *worker)
{
    if (signals_caught() || gw_now() >= worker->deadline || has_lost_child(worker))
        worker->board->stop = true;
    if (worker->started && !worker->board->stop && gw_now() >= worker->next_look)
        yield_cards(worker);
    return worker->board->stop || is_yielded(worker);
}

static void start_clock(struct worker *leader)
{
    while (leader->board->allocated < card_count(leader->kept)) {
        if (should_stop(leader))
            return;
        signals_nap(START_PERIOD);
    }
    /* Only now can a job tell how much of each card's memory is this hold's. */
    update_claim(leader, json_pack("{sb}", "hold", true));
    leader->hold->holding(leader->claimant, leader->hold);
    leader->started = gw_now();
    leader->deadline = leader->started + leader->hold->time_ns;
}

static int stay(struct worker *worker, struct gw_load *load)
{
    struct duty *duty = &worker->board->parts[worker->card].duty;
    int status = 0;

    worker->board->allocated++;
    if (worker->leads)
        start_clock(worker);
    duty->fraction = worker->hold->load;
    while (status == 0 && !should_stop(worker)) {
        int64_t left = GW_MIN(load ? duty->due : GW_NEVER, worker->deadline) - gw_now();
        if (left > 0)
            signals_nap(GW_MIN(left, LOOK_PERIOD));
        else if (load)
            status = duty_burst(duty, load);
    }
    return status;
}

static int occupy(struct worker *worker)
{
    const struct gw_device_info *claimed = &worker->claimant->gpu_set.cards[worker->card].info;
    struct gw_device device = {claimed->device.kind, 0};
    struct gw_device_info info = {.size = sizeof info};
    struct gw_load *load = NULL;
    void *memory = NULL;

    int status = gpu_set_show_only(&worker->claimant->gpu_set, card_bit(worker->card));
    if (status == 0)
        status = gw_device_info(device, &info);
    if (status == 0 && strcasecmp(info.pci_address, claimed->pci_address) != 0)
        status = gw_fail(-ENODEV, "the runtime gave the card at %s instead", info.pci_address);
    if (status == 0)
        status = gw_alloc(device, worker->hold->bytes, &memory);
    if (status == 0 && worker->hold->load > 0 && (status = gw_load_open(device, &load)))
        status = gw_fail(status, "cannot start the load: %s", gw_error());
    if (status == 0)
        status = stay(worker, load);

    struct gw_saved_status outcome;
    gw_status_save(&outcome, status);
    if (load)
        gw_load_close(load);
    if (memory)
        gw_free(device, memory);
    return gw_status_restore(&outcome);
}

static void work(struct worker *worker)
{
    struct part *part = &worker->board->parts[worker->card];

    gw_status_save(&part->outcome, occupy(worker));
    part->finished = true;
    if (!is_yielded(worker))
        worker->board->stop = true;
}

static void lead(struct worker *leader)
{
    start_clock(leader);
    while (!should_stop(leader))
        signals_nap(GW_MIN(leader->deadline - gw_now(), LOOK_PERIOD));
}

static int start_worker(struct worker worker, int card, pid_t *child)
{
    pid_t leader = getpid();

    *child = fork();
    if (*child != 0)
        return *child < 0 ? gw_fail_system("cannot start a process") : 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    worker.card = card;
    if (getppid() == leader)
        work(&worker);
    _exit(0);
}

static int first_failure(const struct claimant *claimant, const struct board *board)
{
    for (int i = 0; i < claimant->gpu_set.count; i++) {
        const struct part *part = &board->parts[i];
        if (claimant->cards & card_bit(i) && (part->outcome.status || !part->finished))
            return gw_fail(-EIO, "%s: %s", gpu_set_names(&claimant->gpu_set, card_bit(i)).text,
                           part->finished ? part->outcome.message : "its process died");
    }
    return 0;
}

int hold_cards(struct claimant *claimant, const struct hold *hold, struct hold_result *result)
{
    bool alone = card_count(claimant->cards) == 1;
    struct worker worker = {claimant, hold, .card = alone ? __builtin_ctzll(claimant->cards) : -1,
                            .kept = claimant->cards, .deadline = GW_NEVER};
    struct lock_holder_task task = {
        .pid = getpid(), .limit_ns = hold->time_ns + OVERTIME, .grace_ns = KILL_DELAY};

    *result = (struct hold_result){.held_ns = 0};
    signal(SIGCHLD, SIG_DFL);
    int status = lock_holder_start(claimant, &task);
    if (status)
        return status;
    struct board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        return gw_fail_memory();
    worker.board = board;

    for (int i = 0; !alone && i < claimant->gpu_set.count && status == 0; i++)
        if (claimant->cards & card_bit(i))
            status = start_worker(worker, i, &worker.children[i]);
    worker.leads = true;
    if (status == 0 && alone)
        work(&worker);
    else if (status == 0)
        lead(&worker);
    board->stop = true;
    result->held_ns = worker.started ? GW_MIN(gw_now(), worker.deadline) - worker.started : 0;
    for (int i = 0; i < claimant->gpu_set.count; i++) {
        if (worker.children[i] > 0)
            process_collect(worker.children[i]);
        result->card_held_ns[i] =
            worker.yielded_at[i] ? worker.yielded_at[i] - worker.started : result->held_ns;
        result->duties[i] = board->parts[i].duty;
    }
    if (status == 0)
        status = first_failure(claimant, board);
    if (status == 0)
        status = gw_status_restore(&worker.outcome);
    munmap(board, sizeof *board);
    return status;
}
