/* SPDX-License-Identifier: Apache-2.0 */
/* Loaded environment modules: two versions of one package, and a toolkit ahead of the driver. */
#include "base/numbers.h"
#include "tools/doctor/checks.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"

/* Folders that sites sort their modules into. */
static const char *const categories[] = {"apps",   "compiler", "compilers", "core", "devel",
                                         "lang",   "lib",      "libraries", "libs", "mpi",
                                         "system", "tools",    "toolchain", NULL};
/* These carry a version in their name, as gcc5 and cuda10.2 do; hdf5 and libxml2 do not. */
static const char *const numbered[] = {"clang", "cuda",   "cudnn", "dtk", "gcc", "llvm",
                                       "nccl",  "python", "rocm",  "ucx", NULL};
/* Whatever follows these names tells how they were built. */
static const char *const mpis[] = {"hpcx", "mpich", "mvapich", "openmpi", NULL};
/* Packages may be filed under these, as in gcc/9.2/openmpi/4.0. */
static const char *const compilers[] = {"clang", "gcc", "intel", "llvm", "nvhpc", "pgi", NULL};
static const char *const aliases[] = {"current", "default", "latest", "stable", NULL};

struct module {
    char *name;
    char package[128];
    size_t stem; /* the part of the name that tells its version */
    size_t order;
};

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

static bool is_version(const char *part)
{
    /* A dot hides a module from the list of those available. */
    return isdigit((unsigned char)part[part[0] == 'v' || part[0] == '.']) ||
           is_among(part, aliases);
}

/* Whether a word such as gcc9 or cuda10.2 says what something was built with. */
static bool is_build_tool(const char *word)
{
    struct page name = path_of("%.*s", (int)strspn(word, LETTERS), word);
    return is_among(name.text, compilers) || strcmp(name.text, "cuda") == 0;
}

/* Cuts the version off a name such as gcc5, hdf5_18 or hdf5-1.12-gcc-9. True if there was one. */
static bool cut_version(char *part)
{
    size_t letters = strspn(part, LETTERS);
    char after = part[letters];
    const char *tail = part + letters + strspn(part + letters, DIGITS ".");
    /* python3-numpy is no Python, but nccl2-cuda10.2 is an NCCL. */
    bool number_ends_name = isdigit((unsigned char)after) &&
                            (!*tail || is_version(tail + 1) || is_build_tool(tail + 1) ||
                             strcmp(tail + 1, "toolkit") == 0);

    part[letters] = '\0';
    if (is_among(part, mpis) || (number_ends_name && is_among(part, numbered)))
        return false;
    part[letters] = after;
    for (char *at = part; *at; at++) {
        /* After an underscore only a number that ends the name: intel_2020_mkl is no Intel. */
        bool separates = *at == '-' || *at == '@' || (*at == '_' && !at[strspn(at, DIGITS "._")]);
        if (at > part && separates && isdigit((unsigned char)at[1])) {
            *at = '\0';
            return true;
        }
    }
    return false;
}

/*
 * What two modules have in common if they are of one package. Gives the length of the name without
 * what is only filed under that version, as cuDNN is in cuda/10.1/cudnn/7.6.
 */
static size_t name_package(const char *name, char *package, size_t size)
{
    struct page lower = path_of("%s", name);
    bool past_version = false;
    char *rest;

    for (char *at = lower.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    package[0] = '\0';
    for (char *part = strtok_r(lower.text, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (package[0] && is_version(part)) {
            past_version = true;
            continue;
        }
        if (is_among(package, mpis) && (!past_version || is_build_tool(part)))
            continue;
        if (past_version && !is_among(package, compilers))
            return (size_t)(part - lower.text) - 1;
        if (past_version)
            package[0] = '\0';
        if (package[0] ? strcmp(part, "toolkit") == 0
                       : is_among(part, categories) && rest && *rest && !is_version(rest))
            continue;
        past_version = cut_version(part);
        size_t used = strlen(package);
        snprintf(package + used, size - used, "%s%s", used ? "/" : "", part);
    }
    return strlen(name);
}

static int by_package(const void *left, const void *right)
{
    const struct module *a = left;
    const struct module *b = right;
    int order = strcmp(a->package, b->package);
    return order ? order : (a->order > b->order) - (a->order < b->order);
}

static bool is_same_version(const struct module *a, const struct module *b)
{
    return a->stem == b->stem && memcmp(a->name, b->name, a->stem) == 0;
}

/* Of the modules of one package. False if they are all of one version. */
static bool report_versions(const struct module *first, const struct module *last)
{
    char names[FINDING_TEXT_SIZE] = "";
    char others[FINDING_TEXT_SIZE] = "";
    int versions = 0;

    for (const struct module *at = first; at <= last; at++) {
        const struct module *earliest = first;
        while (!is_same_version(earliest, at))
            earliest++;
        versions += earliest == at;
        doctor_append(names, ", ", "%s", at->name);
        if (!is_same_version(at, last))
            doctor_append(others, " ", "%s", doctor_quote(at->name).text);
    }
    if (versions == 1)
        return false;
    doctor_saw(LEVEL_WARNING, "modules.versions", "%d versions of %s are loaded at once: %s",
               versions, last->package, names);
    doctor_cost("Commands come from one version and libraries perhaps from another: builds fail, "
                "programs crash at start, and ranks miss each other.");
    doctor_fix("module unload %s  # keeps the one loaded last", others);
    return true;
}

void examine_modules(struct checks *checks)
{
    const char *list = getenv("LOADEDMODULES");
    struct page name;
    size_t count = 0;
    bool sound = true;

    (void)checks;
    for (const char *at = list; colon_list_next(&at, &name);)
        count++;
    if (!list || count == 0) {
        doctor_saw(LEVEL_OK, "modules", "none is loaded");
        return;
    }
    struct module *modules = calloc(count, sizeof *modules);
    char *names = strdup(list);
    if (!modules || !names)
        abort(); /* ends only this step, which is then reported */
    char *rest;
    for (size_t i = 0; i < count; i++) {
        modules[i] = (struct module){.name = strtok_r(i ? NULL : names, ":", &rest), .order = i};
        modules[i].stem =
            name_package(modules[i].name, modules[i].package, sizeof modules[i].package);
    }
    qsort(modules, count, sizeof *modules, by_package);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(modules[end].package, modules[first].package) == 0)
            end++;
        sound &= !report_versions(&modules[first], &modules[end - 1]);
    }
    if (sound)
        doctor_saw(LEVEL_OK, "modules", "%zu loaded, and no package twice", count);
    free(names);
    free(modules);
}

/* ---- The CUDA toolkit ---- */

#define FIRST_WITH_MINOR_COMPATIBILITY 11

/* The first number in a text, if it is a MAJOR.MINOR that could be CUDA's; else 0. */
static int read_version(const char *text)
{
    char *end;
    long major = strtol(text + strcspn(text, DIGITS), &end, 10);

    if (major >= 100 || end[0] != '.' || !isdigit((unsigned char)end[1]))
        return 0;
    return (int)(major * 1000 + GW_MIN(strtol(end + 1, NULL, 10), 99) * 10);
}

/*
 * The version that follows "cuda" in a module's name, or 0. Other numbers there are a compiler's,
 * the driver's in cuda/11.8.0_520.61.05, or that of NVIDIA's SDK in cudatoolkit/23.9_12.2.
 */
static int version_in_name(const char *name)
{
    const char *at = strcasestr(name, "cuda") + strlen("cuda");
    int version = 0;

    while (version == 0 && *at) {
        at += strspn(at, "/-@v");
        if (strncasecmp(at, "toolkit", strlen("toolkit")) == 0) {
            at += strlen("toolkit");
            continue;
        }
        struct page numbers = path_of("%.*s", (int)strspn(at, DIGITS "._"), at);
        const char *second = strchr(numbers.text, '_');
        if (!numbers.text[0])
            break;
        version =
            second && read_version(second) ? read_version(second) : read_version(numbers.text);
        at += strlen(numbers.text);
    }
    return version;
}

static int version_at(const char *root)
{
    struct page rest;

    if (text_file_find(path_of("%s/include/cuda.h", root).text, "#define CUDA_VERSION ", &rest))
        return (int)GW_MIN(strtoul(rest.text, NULL, 10), 99990);
    if (text_file_find(path_of("%s/version.json", root).text, "\"version\"", &rest) ||
        text_file_find(path_of("%s/version.txt", root).text, "CUDA Version", &rest))
        return read_version(rest.text);
    return 0;
}

/* The toolkit that a build would use: nvcc's, else the one that a variable names. */
static int find_toolkit(struct page *root)
{
    static const char *const variables[] = {"CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"};
    int version = 0;

    for (const char *list = getenv("PATH"); colon_list_next(&list, root);) {
        if (path_exists(root->text, "nvcc")) {
            *root = path_resolve(root->text, "nvcc");
            path_ascend(root);
            if (path_ascend(root))
                version = version_at(root->text);
            break;
        }
    }
    for (size_t i = 0; version == 0 && i < GW_COUNT(variables); i++) {
        const char *value = getenv(variables[i]);
        *root = path_of("%s", value ? value : "");
        if (root->text[0])
            version = version_at(root->text);
    }
    return version;
}

/* True if the toolkit is too new, and the caller is to give the fix. */
static bool judge_toolkit(const char *where, int toolkit, int driver)
{
    if (toolkit <= driver) {
        doctor_saw(LEVEL_OK, "modules.toolkit", "CUDA %d.%d (%s) suits the driver",
                   CUDA_MAJOR(toolkit), CUDA_MINOR(toolkit), where);
        return false;
    }
    bool starts = CUDA_MAJOR(toolkit) == CUDA_MAJOR(driver) &&
                  CUDA_MAJOR(driver) >= FIRST_WITH_MINOR_COMPATIBILITY;
    doctor_saw(starts ? LEVEL_WARNING : LEVEL_FAULT, "modules.toolkit",
               "the toolkit is CUDA %d.%d (%s), but the driver goes only up to %d.%d",
               CUDA_MAJOR(toolkit), CUDA_MINOR(toolkit), where, CUDA_MAJOR(driver),
               CUDA_MINOR(driver));
    doctor_cost("%s gpuwire itself needs no toolkit.",
                starts
                    ? "Programs built with it start, but their PTX and newer calls fail."
                    : "Programs built with it stop with \"CUDA driver version is insufficient\".");
    return true;
}

void examine_toolkit(struct checks *checks)
{
    const int driver = checks->cuda_version;
    struct page name;
    char package[sizeof((struct module){0}).package];
    struct page root;

    if (driver == 0)
        return;
    int in_use = find_toolkit(&root);
    for (const char *list = getenv("LOADEDMODULES"); colon_list_next(&list, &name);) {
        name_package(name.text, package, sizeof package);
        bool is_cuda = strcmp(package, "cuda") == 0 || strcmp(package, "cudatoolkit") == 0;
        int version = is_cuda ? version_in_name(name.text) : 0;
        if (version == 0)
            continue;
        if (version == in_use)
            in_use = 0;
        if (judge_toolkit(path_of("module %s", name.text).text, version, driver))
            doctor_fix("module unload %s  # then load CUDA %d.%d or older",
                       doctor_quote(name.text).text, CUDA_MAJOR(driver), CUDA_MINOR(driver));
    }
    if (in_use && judge_toolkit(root.text, in_use, driver))
        doctor_fix("export CUDA_HOME=/usr/local/cuda-%d.%d; export PATH=$CUDA_HOME/bin:$PATH  # or "
                   "wherever an older toolkit is; else update the driver",
                   CUDA_MAJOR(driver), CUDA_MINOR(driver));
}
