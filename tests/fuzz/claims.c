/* SPDX-License-Identifier: Apache-2.0 */
#include "claims.h"

#include "fuzz.h"
#include "tools/claim/folder.h"
#include "tools/claim/process.h"
#include "tools/common/options.h"
#include "tools/common/report.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Cards are listed in this process: a child for each input would take a hundred times as long. */
#define fork() 0
#define prctl(...)
#define _exit(status)
#define dup2(from, to) close(from)
#define process_collect(child) 0
#include "tools/claim/gpu_set.c" /* NOLINT(bugprone-suspicious-include) */

static int count_cards(int *count)
{
    *count = 4;
    return 0;
}

INSTEAD_OF(const struct gw_memory_ops *, gw_memory_ops, (enum gw_memory kind))
{
    static const struct gw_memory_ops cards = {.count = count_cards};
    return kind == GW_MEMORY_HOST ? __real_gw_memory_ops(kind) : &cards;
}

INSTEAD_OF(int, gw_device_info, (struct gw_device device, struct gw_device_info *info))
{
    *info = (struct gw_device_info){.size = sizeof *info, .device = device, .name = "card"};
    snprintf(info->pci_address, sizeof info->pci_address, "0000:%d%d:00.0", device.kind,
             device.index);
    return 0;
}

static int find_nothing(struct gw_card *card)
{
    (void)card;
    return gw_fail(-ENODEV, "there is no monitor");
}

/* These take the library's places. */
const struct gw_monitor_ops gw_cuda_monitor = {"VISIBLE", .find = find_nothing};
const struct gw_monitor_ops gw_hip_monitor = {"EMPTY", "VISIBLE", .find = find_nothing};
const struct gw_monitor_ops gw_mlu_monitor = {"VISIBLE", .find = find_nothing};

void read_gpu_list(char *text)
{
    static struct gpu_set gpu_set;
    char **const real = environ;
    char *variables[] = {NULL, NULL};

    must(asprintf(&variables[0], "VISIBLE=%s", text) > 0);
    environ = variables;
    if (checked(gpu_set_choose(text, &gpu_set)) == 0)
        must(gpu_set.count >= 1 && gpu_set.count <= 4);
    environ = real;
    free(variables[0]);
}

static char folder[] = P_tmpdir "/gpuwire-fuzz-XXXXXX";

static void remove_folder(void)
{
    rmdir(folder);
}

void read_claim(char *text)
{
    static int folder_fd;
    const char *name = strsep(&text, "\n");

    if (!folder_fd) {
        must(mkdtemp(folder) && setenv("GPUWIRE_CLAIM_DIR", folder, 1) == 0);
        folder_fd = open(folder, O_RDONLY | O_DIRECTORY);
        atexit(remove_folder);
    }
    const int fd =
        strchr(name, '/') ? -1 : openat(folder_fd, name, O_RDWR | O_CREAT | O_EXCL, 0644);
    if (fd < 0)
        return;
    /* This kind of lock shows even to the process that holds it. */
    must(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    dprintf(fd, "%s", text ? text : "");
    report_configure(false, false);
    must(status_command.run(&(struct options){0}) == STATUS_OK);
    unlinkat(folder_fd, name, 0);
    close(fd);
}
