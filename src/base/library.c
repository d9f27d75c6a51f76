/* SPDX-License-Identifier: Apache-2.0 */
#include "base/library.h"

#include "base/error.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_ATTEMPTS 256
#define MOST_LOADED 8
#define DEEPEST_DEPENDENCY 8

struct search {
    const struct gw_library *library;
    const struct gw_symbol *symbols;
    size_t count;
    struct gw_saved_status failure; /* the first broken library, or else the first foreign one */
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
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): every library has a name */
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

/* Looks in the loader's folders from number `*next` on. Those of its cache are not among them. */
static bool find_on_path(unsigned *next, const char *name, char *path)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo size;
    Dl_serinfo *list = dlinfo(program, RTLD_DI_SERINFOSIZE, &size) ? NULL : malloc(size.dls_size);
    bool found = false;

    if (list && dlinfo(program, RTLD_DI_SERINFO, memcpy(list, &size, sizeof size)) == 0)
        for (const Dl_serpath *folders = list->dls_serpath; *next < list->dls_cnt && !found;)
            found = find_file(NULL, folders[(*next)++].dls_name, name, path);
    free(list);
    return found;
}

/* Loads nothing. With RTLD_NOLOAD it is an error only if the file is missing, or is no library. */
static bool loader_finds(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) || !dlerror() ||
           find_on_path(&(unsigned){0}, name, (char[PATH_MAX]){0});
}

#define READ_AT(fd, object, at) (pread(fd, &(object), sizeof(object), (off_t)(at)) > 0)

/* Reads an ELF file's DT_NEEDED entries from number `*next` on, into NAME_MAX + 1 bytes. */
static bool next_needed(int fd, size_t *next, char *name)
{
    ElfW(Ehdr) file = {0};
    ElfW(Shdr) table = {0}, strings = {0};
    ElfW(Dyn) entry = {0};
    bool valid = READ_AT(fd, file, 0);

    for (size_t i = 0; valid && table.sh_type != SHT_DYNAMIC; i++)
        valid = i < file.e_shnum && READ_AT(fd, table, file.e_shoff + i * sizeof table);
    while (valid && entry.d_tag != DT_NEEDED)
        valid = READ_AT(fd, entry, table.sh_offset + (*next)++ * sizeof entry) && entry.d_tag;
    return valid && READ_AT(fd, strings, file.e_shoff + table.sh_link * sizeof table) &&
           pread(fd, name, NAME_MAX, (off_t)(strings.sh_offset + entry.d_un.d_val)) > 0;
}

/* A root that is off the loader's path may hold the library's dependencies too: those go first. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited */
static void *load_file(const char *root, const char *const *folders, const char *file, int depth)
{
    char name[NAME_MAX + 1] = "", path[PATH_MAX];
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    bool loaded = true;

    if (handle || !root || depth == DEEPEST_DEPENDENCY)
        return handle;
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    for (size_t next = 0; loaded && next_needed(fd, &next, name);)
        for (const char *const *folder = folders; *folder && loaded; folder++)
            if (find_file(root, *folder, name, path) && !loader_finds(name))
                loaded = load_file(root, folders, path, depth + 1);
    if (fd >= 0)
        close(fd);
    return loaded ? dlopen(file, RTLD_NOW | RTLD_LOCAL) : NULL;
}

static bool try_file(struct search *search, const char *root, const char *file)
{
    void *handle = load_file(root, search->library->folders, file, 0);
    if (handle)
        return try_handle(search, handle);
    const char *cause = dlerror();
    return pass_over(search, file, gw_fail(-ELIBBAD, "cannot load %s: %s", file, cause));
}

static bool try_loaders_path(struct search *search)
{
    const char *const *sonames = search->library->sonames;
    char path[PATH_MAX];

    for (const char *const *soname = sonames; *soname; soname++) {
        if (!loader_finds(*soname))
            record(search, *soname, GW_LIBRARY_ABSENT, "not on the loader's path");
        else if (try_file(search, NULL, *soname))
            return true;
    }
    /* A usable file may lie behind another vendor's. A broken one that comes first is to be fixed.
     */
    if (search->failure.status == -ENODEV)
        for (const char *const *soname = sonames; *soname; soname++)
            for (unsigned next = 0; find_on_path(&next, *soname, path);)
                if (try_file(search, NULL, path))
                    return true;
    return false;
}

static bool try_root(struct search *search, const char *root, const char *place)
{
    char path[PATH_MAX];
    bool exists = access(root, F_OK) == 0, held = false;

    for (const char *const *folder = search->library->folders; exists && *folder; folder++) {
        for (const char *const *soname = search->library->sonames; *soname; soname++) {
            bool found = find_file(root, *folder, *soname, path);
            if (found && try_file(search, root, path))
                return true;
            held |= found;
        }
    }
    if (!held)
        record(search, place, GW_LIBRARY_ABSENT, exists ? "not in this folder" : "no such folder");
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

/* Gives 1 if the process has loaded anything since the last call, and -1 if not. */
static int has_new_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
    unsigned long long before = *(unsigned long long *)loads;

    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return object->dlpi_adds != before ? 1 : -1;
}

int gw_library_find_once(struct gw_binding *binding, const struct gw_library *library,
                         const struct gw_symbol *symbols, size_t count, bool load)
{
    if (binding->bound)
        return 0;
    pthread_mutex_lock(&binding->lock);
    int status = binding->bound ? 0 : -ENODEV;
    if (status && load)
        status = gw_library_find(library, symbols, count);
    else if (status && dl_iterate_phdr(has_new_loads, &binding->loads) > 0)
        status = try_loaded(&(struct search){library, symbols, count, {0}}) ? 0 : -ENODEV;
    binding->bound = status == 0;
    pthread_mutex_unlock(&binding->lock);
    return status;
}

int gw_library_bind(const char *soname, const struct gw_symbol *symbols, size_t count)
{
    return gw_library_find(&(struct gw_library){.sonames = {soname}}, symbols, count);
}
