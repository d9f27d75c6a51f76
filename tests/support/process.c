/* SPDX-License-Identifier: Apache-2.0 */
#include "support.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static size_t list_length(const char *const *list)
{
    size_t length = 0;
    while (list && list[length])
        length++;
    return length;
}

static char **environment_with(const char *const *settings)
{
    size_t added = list_length(settings), count = 0;
    char **result = scratch((added + list_length((const char **)environ) + 1) * sizeof *result);
    for (; count < added; count++)
        result[count] = (char *)settings[count];
    for (char **old = environ; *old; old++) {
        bool replaced = false;
        for (size_t i = 0; i < added; i++)
            replaced |= strncmp(*old, settings[i], strcspn(settings[i], "=") + 1) == 0;
        if (!replaced)
            result[count++] = *old;
    }
    return result;
}

pid_t spawn_self(const char *const *arguments, const char *const *settings, int input)
{
    size_t count = list_length(arguments);
    char **argv = scratch((count + 2) * sizeof *argv), **environment = environment_with(settings);
    posix_spawn_file_actions_t actions;
    pid_t pid;

    argv[0] = scratch(PATH_MAX);
    require(readlink("/proc/self/exe", argv[0], PATH_MAX - 1) > 0);
    memcpy(argv + 1, arguments, count * sizeof *argv);
    posix_spawn_file_actions_init(&actions);
    if (input >= 0)
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    int error = posix_spawn(&pid, argv[0], &actions, NULL, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        fail_test("cannot start %s: %s", argv[0], strerror(error));
    return pid;
}

int exit_status(pid_t pid)
{
    int status;
    require(waitpid(pid, &status, 0) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void die_with_parent(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

struct later {
    pthread_t thread;
    int (*work)(void *);
    void *item;
    int delay_ms, result;
    char error[512];
};

static void *run_later(void *object)
{
    struct later *later = object;
    nap_ms(later->delay_ms);
    later->result = later->work(later->item);
    snprintf(later->error, sizeof later->error, "%s", gw_last_error());
    return NULL;
}

static void join(void *object)
{
    struct later *later = object;
    pthread_join(later->thread, NULL);
}

static void start_thread(struct later *later, int (*work)(void *), void *item, int delay_ms)
{
    *later = (struct later){.work = work, .item = item, .delay_ms = delay_ms};
    require(pthread_create(&later->thread, NULL, run_later, later) == 0);
}

struct later *later_start(int (*work)(void *), void *item)
{
    struct later *later = scratch(sizeof *later);
    start_thread(later, work, item, SETTLE_MS);
    defer(UNBLOCK, join, later);
    return later;
}

int later_result(struct later *later)
{
    undefer(later);
    join(later);
    return later->result;
}

void run_threads(int (*work)(void *), void *items, size_t count, size_t size)
{
    struct later *threads = scratch(count * sizeof *threads);
    for (size_t i = 0; i < count; i++)
        start_thread(&threads[i], work, (char *)items + i * size, 0);
    for (size_t i = 0; i < count; i++)
        join(&threads[i]);
    for (size_t i = 0; i < count; i++) {
        if (threads[i].result != 0)
            fail_test("thread %zu gave %d; its last error: %s", i, threads[i].result,
                      threads[i].error);
    }
}

struct variable {
    const char *name, *value;
};

static void apply_variable(void *object)
{
    const struct variable *variable = object;
    if (variable->value)
        setenv(variable->name, variable->value, 1);
    else
        unsetenv(variable->name);
}

void set_variable(const char *name, const char *value)
{
    const char *old = getenv(name);
    struct variable *saved = scratch(sizeof *saved);
    *saved = (struct variable){name, old ? text("%s", old) : NULL};
    defer(FREE_MEMORY, apply_variable, saved);
    apply_variable(&(struct variable){name, value});
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static void remove_folder(void *path)
{
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *temporary_folder(void)
{
    const char *parent = getenv("TMPDIR");
    char *path = text("%s/gpuwire-test-XXXXXX", parent && *parent ? parent : P_tmpdir);
    require(mkdtemp(path));
    defer(FREE_MEMORY, remove_folder, path);
    return path;
}

static const char *capture_path;
static int real_output[2];

static void restore_at_end(void *unused)
{
    (void)unused;
    restore_output();
}

void capture_output(void)
{
    const char *path = text("%s/output", temporary_folder());
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0);
    fflush(NULL);
    for (int i = 0; i < 2; i++) {
        real_output[i] = fcntl(STDOUT_FILENO + i, F_DUPFD_CLOEXEC, 0);
        dup2(file, STDOUT_FILENO + i);
    }
    close(file);
    capture_path = path;
    defer(FREE_MEMORY, restore_at_end, NULL);
}

const char *restore_output(void)
{
    const char *path = capture_path;
    if (!path)
        return "";
    capture_path = NULL;
    fflush(NULL);
    for (int i = 0; i < 2; i++) {
        dup2(real_output[i], STDOUT_FILENO + i);
        close(real_output[i]);
    }
    return read_file(path);
}

static struct ids *list_ids(const char *path, bool of_descriptors)
{
    struct ids *ids = scratch(sizeof *ids);
    DIR *folder = opendir(path);
    require(folder);
    for (struct dirent *entry; (entry = readdir(folder)) && ids->count < COUNT(ids->id);) {
        int id = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && !(of_descriptors && id == dirfd(folder)))
            ids->id[ids->count++] = id;
    }
    closedir(folder);
    return ids;
}

struct ids *thread_ids(void)
{
    return list_ids("/proc/self/task", false);
}

struct ids *descriptors(void)
{
    return list_ids("/proc/self/fd", true);
}

bool ids_have(const struct ids *ids, int id)
{
    for (size_t i = 0; i < ids->count; i++) {
        if (ids->id[i] == id)
            return true;
    }
    return false;
}

const char *read_file(const char *path)
{
    char content[8 * KIB];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return "";
    ssize_t length = read(file, content, sizeof content);
    close(file);
    return length > 0 ? text("%.*s", (int)length, content) : "";
}

long long status_field(const char *status, const char *name)
{
    const char *label = text("\n%s:", name), *found = strstr(status, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

size_t resident_bytes(void)
{
    return (size_t)status_field(read_file("/proc/self/status"), "VmRSS") * KIB;
}

void let_children_attach(void)
{
    prctl(PR_SET_PTRACER, getpid());
}

bool machine_allows_attach(void)
{
    const long scope = strtol(read_file("/proc/sys/kernel/yama/ptrace_scope"), NULL, 10);
    char from = 1, to = 0;
    return scope <= 1 && process_vm_readv(getpid(), &(struct iovec){&to, 1}, 1,
                                          &(struct iovec){&from, 1}, 1, 0) == 1;
}

bool machine_has_rdma(void)
{
    DIR *folder = opendir("/sys/class/infiniband");
    bool found = false;
    if (!folder)
        return false;
    for (struct dirent *entry; !found && (entry = readdir(folder));)
        found = entry->d_name[0] != '.';
    closedir(folder);
    return found;
}

void limit_locked_memory(size_t bytes)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    require(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) == 0);
    require(syscall(SYS_capget, &header, sets) == 0);
    sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    require(syscall(SYS_capset, &header, sets) == 0);
}

bool forbid_system_calls(unsigned first, unsigned second)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) ==
               0;
}
