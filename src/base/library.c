/* SPDX-License-Identifier: Apache-2.0 */
#include "base/library.h"

#include "base/error.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_ATTEMPTS 256
#define MOST_LOADED 8
#define MOST_DEPENDENCIES 32

struct search {
    const struct gw_library *library;
    const struct gw_symbol *symbols;
    size_t count;
    struct gw_saved_status
        failure; /* the first broken library; failing that, the first foreign one */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gw_library_attempt attempts[MOST_ATTEMPTS];
static size_t attempt_count;

static void record(const struct search *search, const char *place, enum gw_library_result result,
                   const char *detail)
{
    struct gw_library_attempt made = {.result = result};
    size_t at = 0;

    const char *name = search->library->sonames[0];
    snprintf(made.library, sizeof made.library, "%.*s", (int)strcspn(name, "."), name);
    snprintf(made.place, sizeof made.place, "%s", place);
    snprintf(made.detail, sizeof made.detail, "%s", detail);
    pthread_mutex_lock(&lock);
    while (at < attempt_count && (strcmp(attempts[at].library, made.library) != 0 ||
                                  strcmp(attempts[at].place, made.place) != 0))
        at++;
    if (at < MOST_ATTEMPTS) {
        attempts[at] = made;
        attempt_count += at == attempt_count;
    }
    pthread_mutex_unlock(&lock);
}

bool gw_library_attempt(size_t index, struct gw_library_attempt *attempt)
{
    pthread_mutex_lock(&lock);
    bool exists = index < attempt_count;
    if (exists)
        *attempt = attempts[index];
    pthread_mutex_unlock(&lock);
    return exists;
}

/* Notes the present message as the reason why a library that exists was passed over. */
static bool pass_over(struct search *search, const char *place, int status)
{
    record(search, place, status == -ENODEV ? GW_LIBRARY_FOREIGN : GW_LIBRARY_BROKEN, gw_error());
    if (search->failure.status != -ELIBBAD && search->failure.status != status)
        gw_status_save(&search->failure, status);
    return false;
}

static bool refuse_to_load(struct search *search, const char *place, const char *cause)
{
    return pass_over(search, place, gw_fail(-ELIBBAD, "cannot load %s: %s", place, cause));
}

static bool try_handle(struct search *search, void *handle)
{
    struct link_map *map;
    const char *path =
        dlinfo(handle, RTLD_DI_LINKMAP, &map) ? search->library->sonames[0] : map->l_name;
    const char *why = search->library->foreign ? search->library->foreign(handle, path) : NULL;
    const struct gw_symbol *end = search->symbols + search->count;

    if (why)
        return pass_over(search, path, gw_fail(-ENODEV, "%s %s", path, why));
    for (const struct gw_symbol *at = search->symbols; at < end; at++)
        if (!at->optional && !dlsym(handle, at->name))
            return pass_over(search, path,
                             gw_fail(-ELIBBAD, "%s is too old: it lacks %s", path, at->name));
    for (const struct gw_symbol *at = search->symbols; at < end; at++) {
        void *address = dlsym(handle, at->name);
        memcpy(at->slot, &address, sizeof address);
    }
    record(search, path, GW_LIBRARY_USED, "");
    return true;
}

/* ---- Libraries that are loaded already ---- */

struct loaded {
    const char *soname;
    char *paths[MOST_LOADED];
    int count;
};

/* Python wheels bundle libfoo.so.6 as libfoo.so or libfoo-1a2b3c.so.6. */
static int collect_loaded(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct loaded *loaded = argument;
    const char *name = strrchr(object->dlpi_name, '/');
    size_t stem = strcspn(loaded->soname, ".");

    (void)size;
    if (name && strncmp(++name, loaded->soname, stem) == 0 &&
        (name[stem] == '.' || name[stem] == '-'))
        loaded->paths[loaded->count++] = strdup(object->dlpi_name);
    return loaded->count == MOST_LOADED;
}

static bool try_if_loaded(struct search *search, const char *name)
{
    void *handle = name ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return handle && try_handle(search, handle);
}

/* A second copy of a runtime would know nothing of the application's memory. */
static bool try_loaded(struct search *search)
{
    struct loaded loaded = {.soname = search->library->sonames[0]};
    bool found = false;

    for (const char *const *soname = search->library->sonames; *soname; soname++)
        if (try_if_loaded(search, *soname))
            return true;
    /* A plain name is meant exactly: another version of it may have another ABI. */
    if (search->library->sonames[1] || search->library->foreign)
        dl_iterate_phdr(collect_loaded, &loaded);
    for (int i = 0; i < loaded.count; i++) {
        found = found || try_if_loaded(search, loaded.paths[i]);
        free(loaded.paths[i]);
    }
    return found;
}

/* ---- Files ---- */

static bool find_file(const char *root, const char *folder, const char *name, char *path)
{
    bool alone = !root || folder[0] == '/';
    int length =
        snprintf(path, PATH_MAX, "%s%s%s/%s", alone ? "" : root, alone ? "" : "/", folder, name);
    return length < PATH_MAX && access(path, F_OK) == 0;
}

/* The loader's complaint starts with the bare name of a library that it could not find. */
static bool find_missing(const struct search *search, const char *root, const char *cause,
                         char *path)
{
    char name[NAME_MAX + 1];

    snprintf(name, sizeof name, "%.*s", (int)strcspn(cause, ":"), cause);
    if (!root || strchr(name, '/'))
        return false;
    for (const char *const *folder = search->library->folders; *folder; folder++)
        if (find_file(root, *folder, name, path))
            return true;
    return false;
}

/* A root that is off the loader's path may hold the library's dependencies too: those go first. */
static bool try_file(struct search *search, const char *root, const char *file)
{
    char path[PATH_MAX];
    char cause[GW_ERROR_SIZE] = "";
    const char *next = file;

    for (int step = 0; step < 2 * MOST_DEPENDENCIES; step++) {
        void *handle = dlopen(next, RTLD_NOW | RTLD_LOCAL);
        if (handle && next == file)
            return try_handle(search, handle);
        if (!handle)
            snprintf(cause, sizeof cause, "%s", dlerror());
        if (!handle && !find_missing(search, root, cause, path))
            break;
        next = handle ? file : path;
    }
    return refuse_to_load(search, file, cause);
}

static bool try_folder(struct search *search, const char *root, const char *folder, bool *held)
{
    char path[PATH_MAX];

    for (const char *const *soname = search->library->sonames; *soname; soname++) {
        if (!find_file(root, folder, *soname, path))
            continue;
        *held = true;
        if (try_file(search, root, path))
            return true;
    }
    return false;
}

/* The loader stops at the first file of a name, and a usable one may lie behind it. */
static bool try_rest_of_path(struct search *search)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo size;
    bool found = false;
    bool held;

    if (dlinfo(program, RTLD_DI_SERINFOSIZE, &size))
        return false;
    Dl_serinfo *folders = malloc(size.dls_size);
    if (folders && dlinfo(program, RTLD_DI_SERINFOSIZE, folders) == 0 &&
        dlinfo(program, RTLD_DI_SERINFO, folders) == 0) {
        const Dl_serpath *first = folders->dls_serpath;
        for (const Dl_serpath *at = first; at < first + folders->dls_cnt && !found; at++)
            found = try_folder(search, NULL, at->dls_name, &held);
    }
    free(folders);
    return found;
}

static bool try_loaders_path(struct search *search)
{
    for (const char *const *soname = search->library->sonames; *soname; soname++) {
        void *handle = dlopen(*soname, RTLD_NOW | RTLD_LOCAL);
        if (handle && try_handle(search, handle))
            return true;
        if (handle)
            continue;
        /* The loader gives the full path of a file that it found, and the bare name otherwise. */
        const char *cause = dlerror();
        if (cause && strncmp(cause, *soname, strlen(*soname)) != 0)
            refuse_to_load(search, *soname, cause);
        else
            record(search, *soname, GW_LIBRARY_ABSENT, "not on the loader's path");
    }
    /* Only a choice between vendors goes on: a broken library that comes first is to be fixed. */
    return search->failure.status == -ENODEV && try_rest_of_path(search);
}

static bool try_root(struct search *search, const char *root, const char *place)
{
    bool held = false;

    if (access(root, F_OK)) {
        record(search, place, GW_LIBRARY_ABSENT, "no such folder");
        return false;
    }
    for (const char *const *folder = search->library->folders; *folder; folder++)
        if (try_folder(search, root, *folder, &held))
            return true;
    if (!held)
        record(search, place, GW_LIBRARY_ABSENT, "not in this folder");
    return false;
}

static bool try_variable(struct search *search, const char *variable)
{
    const char *root = secure_getenv(variable);
    char place[PATH_MAX];

    if (!root || !*root) {
        record(search, variable, GW_LIBRARY_ABSENT, "not set");
        return false;
    }
    snprintf(place, sizeof place, "%s=%s", variable, root);
    return try_root(search, root, place);
}

static int newest_first(const void *a, const void *b)
{
    return strverscmp(*(char *const *)b, *(char *const *)a);
}

static bool try_pattern(struct search *search, const char *pattern)
{
    glob_t roots;
    bool found = false;

    if (glob(pattern, GLOB_NOSORT | GLOB_NOCHECK, NULL, &roots))
        return false;
    qsort(roots.gl_pathv, roots.gl_pathc, sizeof *roots.gl_pathv, newest_first);
    for (size_t i = 0; i < roots.gl_pathc && !found; i++)
        found = try_root(search, roots.gl_pathv[i], roots.gl_pathv[i]);
    globfree(&roots);
    return found;
}

int gw_library_find(const struct gw_library *library, const struct gw_symbol *symbols, size_t count)
{
    struct search search = {.library = library, .symbols = symbols, .count = count};

    if (try_loaded(&search) || try_loaders_path(&search))
        return 0;
    for (const char *const *variable = library->variables; *variable; variable++)
        if (try_variable(&search, *variable))
            return 0;
    for (const char *const *pattern = library->roots; *pattern; pattern++)
        if (try_pattern(&search, *pattern))
            return 0;
    if (search.failure.status)
        return gw_status_restore(&search.failure);
    /* Of several names, the part that they share. */
    const char *name = library->sonames[0];
    int length = (int)(library->sonames[1] ? strcspn(name, ".") : strlen(name));
    return gw_fail(-ENODEV, "%.*s is not installed", length, name);
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

static int find_loaded(struct search search, unsigned long long *loads)
{
    unsigned long long before = *loads;

    dl_iterate_phdr(count_loads, loads);
    return *loads != before && try_loaded(&search) ? 0 : -ENODEV;
}

int gw_library_find_once(struct gw_binding *binding, const struct gw_library *library,
                         const struct gw_symbol *symbols, size_t count, bool load)
{
    int status = 0;

    if (binding->bound)
        return 0;
    pthread_mutex_lock(&binding->lock);
    if (!binding->bound)
        status = load ? gw_library_find(library, symbols, count)
                      : find_loaded((struct search){library, symbols, count, {0}}, &binding->loads);
    binding->bound = status == 0;
    pthread_mutex_unlock(&binding->lock);
    return status;
}

int gw_library_bind(const char *soname, const struct gw_symbol *symbols, size_t count)
{
    return gw_library_find(&(struct gw_library){.sonames = {soname}}, symbols, count);
}
