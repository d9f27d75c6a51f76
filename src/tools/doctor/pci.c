/* SPDX-License-Identifier: Apache-2.0 */
/* The PCI bus between GPUs and network cards: windows, link widths, ACS and the IOMMU. */
#include "tools/doctor/pci.h"

#include "base/numbers.h"
#include "base/quantity.h"
#include "memory/vendor/pci.h"
#include "tools/doctor/checks.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BARS 6
#define PLAIN_CONFIG_SIZE 256
#define EXTENDED_CONFIG_SIZE 4096
/* Old kernel headers lack these. */
#define ACS_CAPABILITY 0x0d
#define ACS_CONTROL 6
#define ACS_REDIRECTS 0x2c /* request redirect, completion redirect and egress control */

struct card {
    const char *name;
    const struct checks_gpu *gpu; /* NULL for a network card */
    struct page folder;
};

struct cards {
    struct card all[CHECKS_MAX_GPUS + CHECKS_MAX_PORTS];
    int count;
};

bool pci_is_device(const char *folder)
{
    const char *name = path_last(folder);
    return isxdigit((unsigned char)name[0]) && strchr(name, ':') && path_exists(folder, "class");
}

int pci_class(const char *folder)
{
    return (int)(GW_MAX(sysfs_number(folder, "class"), 0) >> 8 & 0xffff);
}

struct page pci_driver(const char *folder)
{
    return path_of("%s", path_last(path_resolve(folder, "driver").text));
}

bool pci_is_set_aside(const char *folder)
{
    struct page driver = pci_driver(folder);

    if (!driver.text[0])
        return path_exists(folder, "physfn");
    return strstr(driver.text, "vfio") || strcmp(driver.text, "pci-stub") == 0;
}

static void add_card(struct cards *cards, const char *name, const char *address,
                     const struct checks_gpu *gpu)
{
    /* Drivers write capitals, and some a domain of eight digits. */
    char *rest;
    unsigned long domain = strtoul(address, &rest, 16);
    struct page plain = path_of("%04lx%s", domain, rest);
    for (char *at = plain.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);

    struct page folder = path_resolve(PCI_DEVICES, plain.text);
    for (int i = 0; i < cards->count; i++)
        if (strcmp(cards->all[i].folder.text, folder.text) == 0)
            return;
    if (folder.text[0])
        cards->all[cards->count++] = (struct card){name, gpu, folder};
    else if (gpu)
        doctor_saw(LEVEL_NOTE, "pci.hidden",
                   "%s is not in " PCI_DEVICES ", so its place is unknown", name);
}

/* ---- One card ---- */

static uint64_t largest_bar(const char *folder)
{
    struct page table = sysfs_text(folder, "resource");
    char *at = table.text;
    uint64_t largest = 0;

    for (int bar = 0; bar < BARS; bar++) {
        uint64_t first = strtoull(at, &at, 16);
        uint64_t last = strtoull(at, &at, 16);
        uint64_t flags = strtoull(at, &at, 16);
        if (flags && last > first)
            largest = GW_MAX(largest, last - first + 1);
    }
    return largest;
}

static void judge_bar(const struct checks *checks, const struct card *card)
{
    uint64_t bar = largest_bar(card->folder.text);
    uint64_t memory = card->gpu->info.total_bytes;

    if (bar == 0)
        return;
    if (bar >= memory) {
        doctor_saw(LEVEL_OK, "pci.bar", "%s has a BAR of %s, which covers its memory", card->name,
                   gw_format_size(bar).text);
        return;
    }
    doctor_saw(checks->port_count ? LEVEL_WARNING : LEVEL_NOTE, "pci.bar",
               "%s has a BAR of %s for %s of memory", card->name, gw_format_size(bar).text,
               gw_format_size(memory).text);
    doctor_cost("All processes together can register less than %s of it for RDMA. The rest is "
                "staged through host memory.",
                gw_format_size(bar).text);
    doctor_fix("sudo lspci -vv -s %s | grep -A 4 'Resizable BAR'  # if it lists a larger size, "
               "turn on Resizable BAR and Above 4G Decoding in the firmware",
               doctor_quote(path_last(card->folder.text)).text);
}

/* AMD's GPUs lie behind two bridges of their own, and only the outer one has the slot's link. */
static struct page slot_end(const struct card *card)
{
    struct page end = card->folder;

    for (struct page above = end;
         path_ascend(&above) && sysfs_number(above.text, "vendor") == GW_PCI_AMD;)
        end = above;
    return end;
}

void pci_report_narrow(const char *name, const char *address, int lanes, int most)
{
    doctor_saw(LEVEL_WARNING, "pci.width", "%s runs on %d of its %d PCIe lanes", name, lanes, most);
    doctor_cost("It gets at most %d%% of its PCIe bandwidth.", 100 * lanes / most);
    doctor_fix("sudo lspci -vv -s %s | grep -E 'LnkCap|LnkSta'  # reseat the card, or move it to a "
               "wider slot",
               doctor_quote(address).text);
}

/* The speed is not judged, as an idle GPU lowers it. */
static void judge_width(const struct card *card)
{
    struct page end = slot_end(card);
    int64_t width = sysfs_number(end.text, "current_link_width");
    int64_t most = sysfs_number(end.text, "max_link_width");

    if (width > 0 && width < most && most <= 32 && !(card->gpu && card->gpu->narrow))
        pci_report_narrow(card->name, path_last(end.text), (int)width, (int)most);
}

/* ---- The IOMMU ---- */

static void judge_iommu(const struct cards *cards)
{
    char translated[FINDING_TEXT_SIZE] = "";
    bool unknown = false;
    bool arm = false;

    for (const struct card *card = cards->all; card < cards->all + cards->count; card++) {
        struct page type = sysfs_text(card->folder.text, "iommu_group/type");
        if (strncmp(type.text, "DMA", 3) == 0)
            doctor_append(translated, ", ", "%s", card->name);
        unknown |= !type.text[0] && path_exists(card->folder.text, "iommu_group");
        arm |= strstr(path_last(path_resolve(card->folder.text, "iommu").text), "smmu") != NULL;
    }
    if (translated[0] && arm) {
        doctor_saw(LEVEL_NOTE, "pci.iommu", "Arm's IOMMU translates the addresses of %s",
                   translated);
        doctor_cost(
            "Perhaps some bandwidth. Ask the machine's maker before you change it: on Grace "
            "before Linux 6.11, CUDA does not work with iommu.passthrough=1.");
    } else if (translated[0]) {
        doctor_saw(cards->count > 1 ? LEVEL_WARNING : LEVEL_NOTE, "pci.iommu",
                   "the IOMMU translates the addresses of %s", translated);
        doctor_cost("Transfers from card to card go through the CPU's root complex, and with some "
                    "drivers fail or hang.");
        doctor_fix("%s  # then reboot; cards can then reach all of memory",
                   path_exists("/etc", "debian_version")
                       ? "sudo sed -i '/^GRUB_CMDLINE_LINUX=/s/\"$/ iommu=pt\"/' /etc/default/grub "
                         "&& sudo update-grub"
                       : "sudo grubby --update-kernel=ALL --args=iommu=pt");
    } else if (unknown) {
        doctor_saw(LEVEL_NOTE, "pci.iommu", "there is an IOMMU, but this kernel hides its mode");
        doctor_fix("grep -o iommu=pt /proc/cmdline  # without that it probably translates");
    } else {
        doctor_saw(LEVEL_OK, "pci.iommu", "no IOMMU that is visible here translates addresses");
    }
}

/* ---- Access control services ---- */

static uint32_t little_endian(const uint8_t *bytes)
{
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* 0 for a bridge without ACS; -1 if only root may read that far. */
static int acs_control(const char *bridge)
{
    uint8_t config[EXTENDED_CONFIG_SIZE + 8] = {0};

    int fd = open(path_of("%s/config", bridge).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t length = read(fd, config, EXTENDED_CONFIG_SIZE);
    close(fd);
    if (length < PLAIN_CONFIG_SIZE)
        return -1;
    /* The count ends a list that loops. */
    uint32_t at = PLAIN_CONFIG_SIZE;
    for (int i = 0; at >= PLAIN_CONFIG_SIZE && i < EXTENDED_CONFIG_SIZE / 4; i++) {
        uint32_t header = little_endian(config + at);
        if ((header & 0xffff) == ACS_CAPABILITY)
            return config[at + ACS_CONTROL];
        at = header >> 20 & 0xffc;
    }
    return 0;
}

static bool is_below(const struct card *card, const char *bridge)
{
    size_t length = strlen(bridge);
    return strncmp(card->folder.text, bridge, length) == 0 && card->folder.text[length] == '/';
}

/* Whether a GPU's traffic with another card crosses the bridge, and could turn in a switch. */
static bool is_on_shortcut(const struct cards *cards, struct page bridge)
{
    struct page top = bridge;
    bool gpu = false;
    bool other_side = false;

    for (struct page above = top; path_ascend(&above) && pci_is_device(above.text);)
        top = above;
    for (const struct card *card = cards->all; card < cards->all + cards->count; card++) {
        gpu |= card->gpu && is_below(card, top.text);
        other_side |= is_below(card, top.text) && !is_below(card, bridge.text);
    }
    return gpu && other_side;
}

static void judge_acs(const struct cards *cards)
{
    char redirecting[FINDING_TEXT_SIZE] = "";
    int bridges = 0;
    bool unreadable = false;

    for (const struct card *card = cards->all; card < cards->all + cards->count; card++) {
        for (struct page at = card->folder; path_ascend(&at) && pci_is_device(at.text);) {
            const struct card *first = cards->all;
            while (!is_below(first, at.text))
                first++;
            if (first != card || !is_on_shortcut(cards, at))
                continue;
            doctor_trying("reading the PCI bridge %s", path_last(at.text));
            int control = acs_control(at.text);
            bridges++;
            unreadable |= control < 0;
            if (control > 0 && (control & ACS_REDIRECTS))
                doctor_append(redirecting, " ", "%s", doctor_quote(path_last(at.text)).text);
        }
    }
    if (redirecting[0]) {
        doctor_saw(LEVEL_WARNING, "pci.acs", "ACS redirects traffic at the switch ports %s",
                   redirecting);
        doctor_cost("Transfers between cards on one switch make a detour through the CPU, at a "
                    "fraction of the speed.");
        doctor_fix("for port in %s; do sudo setpci -s $port ECAP_ACS+0x6.w=0:%x; done  # until the "
                   "next boot; not where cards are given to virtual machines",
                   redirecting, ACS_REDIRECTS);
    } else if (unreadable) {
        doctor_saw(LEVEL_NOTE, "pci.acs", "only root can read whether the PCI switches use ACS");
        /* sudo has a PATH of its own, without the module's folder. */
        doctor_fix("sudo \"$(command -v gpuwire)\" doctor");
    } else if (bridges) {
        doctor_saw(LEVEL_OK, "pci.acs", "ACS redirects nothing at the %d bridges between the cards",
                   bridges);
    }
}

void examine_pci(struct checks *checks)
{
    static struct cards cards;

    for (const struct checks_gpu *gpu = checks->gpus; gpu < checks->gpus + checks->gpu_count; gpu++)
        add_card(&cards, gpu->name, gpu->info.pci_address, gpu);
    bool has_gpu = cards.count > 0;
    for (int i = 0; i < checks->port_count; i++)
        add_card(&cards, checks->ports[i].device, checks->ports[i].pci_address, NULL);
    for (const struct card *card = cards.all; card < cards.all + cards.count; card++) {
        if (card->gpu)
            judge_bar(checks, card);
        judge_width(card);
    }
    if (has_gpu) {
        judge_acs(&cards);
        judge_iommu(&cards);
    }
}
