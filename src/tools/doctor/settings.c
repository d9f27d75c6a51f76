/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire's variables, and what a site has told NCCL or UCX of its network but not gpuwire. */
#include "base/numbers.h"
#include "base/variables.h"
#include "tools/doctor/checks.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MOST_QUEUE_PAIRS 8

struct setting {
    const char *name;
    struct page value;
    struct page file; /* empty for the environment */
};

/* Gives our value for theirs, empty if that cannot be told here. False if there is nothing to say.
 */
typedef bool translation(const struct checks *checks, const struct setting *theirs, char *ours);

/* ---- Reading ---- */

static bool read_from(struct page path, struct setting *setting)
{
    FILE *file = fopen(path.text, "re");
    char line[1024];
    char name[64];
    char value[sizeof line];

    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, " %63[A-Z_] = %1023[^\r\n]", name, value) == 2 &&
            strcmp(name, setting->name) == 0)
            *setting = (struct setting){setting->name, path_of("%s", value), path};
    if (file)
        fclose(file);
    return setting->value.text[0];
}

static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = getenv(name);

    return value && value[0] ? value : otherwise;
}

static bool is_nccls(const char *name)
{
    return strncmp(name, "NCCL_", 5) == 0;
}

/* Cloud images keep these in files, which both libraries read. */
static bool find(struct setting *setting)
{
    const char *home = variable_or("HOME", "");

    setting->value = path_of("%s", variable_or(setting->name, ""));
    if (setting->value.text[0])
        return true;
    if (!is_nccls(setting->name))
        return read_from(path_of("%s/ucx.conf", home), setting) ||
               read_from(path_of("/etc/ucx/ucx.conf"), setting);
    return read_from(
               path_of("%s", variable_or("NCCL_CONF_FILE", path_of("%s/.nccl.conf", home).text)),
               setting) ||
           read_from(path_of("/etc/nccl.conf"), setting);
}

/* ---- Their values, as ours ---- */

/* A list that starts with ^ excludes. NCCL's entries are prefixes, unless it goes on with =. */
static bool lists(const struct setting *list, const char *name, const char *port)
{
    struct page copy = list->value;
    bool excludes = copy.text[0] == '^';
    char *entries = copy.text + excludes;
    bool exact = *entries == '=' || !is_nccls(list->name);

    for (char *entry = strtok(entries, "=, "); entry; entry = strtok(NULL, "=, ")) {
        size_t length = strcspn(entry, ":");
        if (strncmp(entry, name, length) == 0 && (!exact || !name[length]) &&
            (!entry[length] || (port && strcmp(entry + length, port) == 0)))
            return !excludes;
    }
    return excludes;
}

static bool as_is(const struct checks *checks, const struct setting *theirs, char *ours)
{
    const char *value = theirs->value.text;

    (void)checks;
    doctor_append(ours, "", "%s", value);
    return strcasecmp(value, "auto") != 0 && strcmp(value, "-1") != 0;
}

static bool as_count(const struct checks *checks, const struct setting *theirs, char *ours)
{
    long count = strtol(theirs->value.text, NULL, 10);

    (void)checks;
    doctor_append(ours, "", "%ld", GW_MIN(count, MOST_QUEUE_PAIRS));
    return count > 0;
}

static bool as_ports(const struct checks *checks, const struct setting *theirs, char *ours)
{
    for (int i = 0; i < checks->port_count; i++) {
        const struct checks_port *port = &checks->ports[i];
        if (strstr(sysfs_text(port->folder.text, "state").text, "ACTIVE") &&
            lists(theirs, port->device, strrchr(port->name, ':')))
            doctor_append(ours, ",", "%s", port->name);
    }
    /* UCX's list may hold only interfaces. Its RDMA entries have a port. */
    return ours[0] || is_nccls(theirs->name) || strchr(theirs->value.text, ':');
}

static bool as_interface(const struct checks *checks, const struct setting *theirs, char *ours)
{
    struct if_nameindex *all = if_nameindex();
    struct gw_endpoints unused;

    (void)checks;
    for (const struct if_nameindex *at = all; at && at->if_name; at++)
        if (lists(theirs, at->if_name, NULL) && gw_interface_endpoints(at->if_name, &unused) == 0 &&
            (theirs->value.text[0] != '^' || strcmp(at->if_name, "lo") != 0))
            doctor_append(ours, ",", "%s", at->if_name);
    if (all)
        if_freenameindex(all);
    /* By default gpuwire uses them all, and naming one would give the others up. */
    return !strchr(ours, ',') && (ours[0] || is_nccls(theirs->name));
}

/* NCCL takes an index into a port's table of P_Keys, and gpuwire the P_Key itself. */
static bool as_pkey(const struct checks *checks, const struct setting *theirs, char *ours)
{
    long index = strtol(theirs->value.text, NULL, 0);
    struct page entry = path_of("pkeys/%ld", index);

    for (int i = 0; i < checks->port_count && !ours[0]; i++)
        if (checks->ports[i].infiniband &&
            sysfs_number(checks->ports[i].folder.text, entry.text) > 0)
            doctor_append(ours, "", "%s",
                          sysfs_text(checks->ports[i].folder.text, entry.text).text);
    return index > 0;
}

static const struct counterpart {
    const char *theirs;
    const char *ours;
    translation *translate;
    /* Without that: their values that matter, each between commas, and what ours is then. */
    const char *when;
    const char *value;
} counterparts[] = {
    {"NCCL_IB_HCA", "GPUWIRE_RDMA_DEVICES", .translate = as_ports},
    {"UCX_NET_DEVICES", "GPUWIRE_RDMA_DEVICES", .translate = as_ports},
    {"NCCL_IB_GID_INDEX", "GPUWIRE_RDMA_GID", .translate = as_is},
    {"NCCL_IB_ADDR_RANGE", "GPUWIRE_RDMA_GID", .translate = as_is},
    {"UCX_IB_GID_INDEX", "GPUWIRE_RDMA_GID", .translate = as_is},
    {"NCCL_IB_SL", "GPUWIRE_RDMA_SERVICE_LEVEL", .translate = as_is},
    {"UCX_IB_SL", "GPUWIRE_RDMA_SERVICE_LEVEL", .translate = as_is},
    {"NCCL_IB_TC", "GPUWIRE_RDMA_TRAFFIC_CLASS", .translate = as_is},
    {"UCX_IB_TRAFFIC_CLASS", "GPUWIRE_RDMA_TRAFFIC_CLASS", .translate = as_is},
    {"NCCL_IB_PKEY", "GPUWIRE_RDMA_PKEY", .translate = as_pkey},
    {"UCX_IB_PKEY", "GPUWIRE_RDMA_PKEY", .translate = as_is},
    {"NCCL_IB_QPS_PER_CONNECTION", "GPUWIRE_RDMA_QUEUE_PAIRS", .translate = as_count},
    {"UCX_IB_NUM_PATHS", "GPUWIRE_RDMA_QUEUE_PAIRS", .translate = as_count},
    {"NCCL_NET_GDR_LEVEL", "GPUWIRE_RDMA_GPUDIRECT", .when = ",0,LOC,", "off"},
    {"UCX_IB_GPU_DIRECT_RDMA", "GPUWIRE_RDMA_GPUDIRECT", .when = ",0,n,no,off,", "off"},
    {"NCCL_DMABUF_ENABLE", "GPUWIRE_RDMA_GPUDIRECT", .when = ",0,", "peer-memory"},
    {"NCCL_IB_DATA_DIRECT", "GPUWIRE_RDMA_GPUDIRECT", .when = ",0,", "dmabuf"},
    {"NCCL_IB_DISABLE", "GPUWIRE_TRANSPORT", .when = ",1,", "tcp"},
    {"NCCL_SOCKET_IFNAME", "GPUWIRE_INTERFACE", .translate = as_interface},
    {"UCX_NET_DEVICES", "GPUWIRE_INTERFACE", .translate = as_interface},
};

/* ---- Findings ---- */

static void compare(const struct checks *checks, const struct counterpart *row)
{
    struct setting theirs = {.name = row->theirs};
    char ours[FINDING_TEXT_SIZE] = "";

    if (!find(&theirs) ||
        !(row->translate ? row->translate(checks, &theirs, ours)
                         : strcasestr(row->when, path_of(",%s,", theirs.value.text).text) != NULL))
        return;
    const char *value = row->translate ? ours : row->value;
    const char *given = variable_or(row->ours, NULL);
    struct page seen = path_of("%s is %s%s%s", row->theirs, theirs.value.text,
                               theirs.file.text[0] ? " in " : "", theirs.file.text);
    if (given) {
        doctor_saw(LEVEL_OK, "settings.missing", "%s, and %s is %s", seen.text, row->ours, given);
        return;
    }
    /* The other two are often set only for NCCL's sake, and would cost gpuwire its best paths. */
    bool for_rdma = strstr(row->ours, "_RDMA_");
    doctor_saw(for_rdma && checks->port_count ? LEVEL_WARNING : LEVEL_NOTE, "settings.missing",
               "%s, but %s is not set", seen.text, row->ours);
    doctor_cost("gpuwire does not read %s's settings. If this network needs that one, transfers "
                "are slow or fail, unless the program passes the option itself.",
                is_nccls(row->theirs) ? "NCCL" : "UCX");
    if (value[0])
        doctor_fix("export %s=%s", row->ours, doctor_quote(value).text);
    else
        doctor_fix("export %s=  # fill it in: %s matches nothing on this host", row->ours,
                   row->theirs);
}

static bool has_counterpart(const char *name, size_t length)
{
    for (size_t i = 0; i < GW_COUNT(counterparts); i++)
        if (strncmp(counterparts[i].theirs, name, length) == 0 && !counterparts[i].theirs[length])
            return true;
    return false;
}

static void list_the_rest(void)
{
    char names[FINDING_TEXT_SIZE] = "";

    for (char **at = environ; *at; at++) {
        size_t length = strcspn(*at, "=");
        if ((strncmp(*at, "NCCL_IB_", 8) == 0 || strncmp(*at, "UCX_", 4) == 0) &&
            !has_counterpart(*at, length))
            doctor_append(names, ", ", "%.*s", (int)length, *at);
    }
    if (names[0])
        doctor_saw(LEVEL_NOTE, "settings.other", "gpuwire does not read %s", names);
}

static bool is_ours(const char *name, size_t length)
{
    static const char *const others[] = {
        "GPUWIRE_KEY",       "GPUWIRE_LOG",   "GPUWIRE_JOB",         "GPUWIRE_ROOT",
        "GPUWIRE_CLAIM_DIR", "GPUWIRE_SYSFS", "GPUWIRE_MLU_PEERABLE"};
    struct page whole = path_of("%.*s", (int)length, name);
    bool found = strncmp(name + strlen("GPUWIRE_"), "TEST_", 5) == 0; /* the test suite's */

    for (const struct gw_variable *variable = gw_variables; variable->name; variable++)
        found |= strcmp(variable->name, whole.text) == 0;
    for (size_t i = 0; i < GW_COUNT(others); i++)
        found |= strcmp(others[i], whole.text) == 0;
    return found;
}

/* A node refuses only those that are nearly right. */
static void list_unknown_names(void)
{
    char names[FINDING_TEXT_SIZE] = "";

    for (char **at = environ; *at; at++)
        if (strncmp(*at, "GPUWIRE_", 8) == 0 && !is_ours(*at, strcspn(*at, "=")))
            doctor_append(names, ", ", "%.*s", (int)strcspn(*at, "="), *at);
    if (!names[0])
        return;
    doctor_saw(LEVEL_WARNING, "settings.unknown", "gpuwire has no variable named %s", names);
    doctor_cost("Such a variable sets no option.");
    doctor_fix("man gpuwire  # lists the variables");
}

static void read_our_own(void)
{
    struct gw_options options = {.size = sizeof options};
    struct gw_settings settings;

    if (gw_variables_apply(&options, gw_transport_name, &settings)) {
        doctor_saw(LEVEL_FAULT, "settings.own", "%s", gw_error());
        doctor_cost("No node opens, so nothing connects.");
        doctor_fix("unset %.*s", (int)strcspn(gw_error(), " "), gw_error());
    } else if (settings.summary[0]) {
        doctor_saw(LEVEL_OK, "settings.own", "nodes are given %s", settings.summary);
    }
}

void examine_settings(struct checks *checks)
{
    read_our_own();
    list_unknown_names();
    for (size_t i = 0; i < GW_COUNT(counterparts); i++)
        compare(checks, &counterparts[i]);
    list_the_rest();
}
