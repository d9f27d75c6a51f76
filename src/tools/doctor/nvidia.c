/* SPDX-License-Identifier: Apache-2.0 */
/* libcuda: a stub in its place, and a version that does not match the kernel's. */
#include "base/numbers.h"
#include "tools/doctor/vendor.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define SONAME "libcuda.so.1"
#define SYSTEM_FOLDERS "/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64"
#define NO_CUDA "No CUDA program starts."

/* Results of cuInit. */
enum {
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    SYSTEM_NOT_READY = 802,
    DRIVER_MISMATCH = 803,
    NO_COMPAT = 804
};

static struct page real_file(const char *path)
{
    return path_resolve(path[0] == '/' ? "" : ".", path);
}

/* The first word like 580.82.07 of "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.82.07". */
static struct page kernel_version(void)
{
    struct page line = {""};
    char *rest;

    text_file_find("/proc/driver/nvidia/version", "NVRM version:", &line);
    for (char *word = strtok_r(line.text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        if (isdigit((unsigned char)word[0]) && strchr(word, '.'))
            return path_of("%s", word);
    return (struct page){""};
}

/* libcuda.so.1 is a link to a name that ends in the driver's version. */
static struct page library_version(const char *library)
{
    struct page file = real_file(library);
    const char *version = strstr(path_last(file.text), ".so.");
    return path_of("%s", version && strchr(version + 4, '.') ? version + 4 : "");
}

/* The folder of LD_LIBRARY_PATH that has the library; else empty. */
static struct page folder_on_path(const char *library)
{
    struct page file = real_file(library);
    struct page folder;

    for (const char *list = getenv("LD_LIBRARY_PATH"); colon_list_next(&list, &folder);)
        if (strcmp(path_resolve(folder.text, path_last(library)).text, file.text) == 0)
            return folder;
    return (struct page){""};
}

static void fix_path(const char *folder)
{
    doctor_fix("export LD_LIBRARY_PATH=\"$(printenv LD_LIBRARY_PATH | tr : '\\n' | "
               "grep -vxF -e %s | paste -sd:)\"",
               doctor_quote(folder).text);
}

/* ---- Stubs ---- */

static bool is_in_stubs(const char *library)
{
    return strstr(real_file(library).text, "/stubs/") != NULL;
}

/* A driver's library that the given one keeps from being loaded; else empty. */
static struct page find_shadowed(const char *library)
{
    const char *lists[] = {getenv("LD_LIBRARY_PATH"), SYSTEM_FOLDERS};
    struct page folder;

    for (size_t i = 0; i < GW_COUNT(lists); i++) {
        while (colon_list_next(&lists[i], &folder)) {
            struct page file = path_resolve(folder.text, SONAME);
            if (file.text[0] && !is_in_stubs(file.text) &&
                strcmp(file.text, real_file(library).text) != 0)
                return path_of("%s/" SONAME, folder.text);
        }
    }
    return (struct page){""};
}

/* A clause that names the first loaded module whose file speaks of stubs, if any does. */
static struct page blame_module(void)
{
    const char *names = getenv("LOADEDMODULES");
    const char *files = getenv("_LMFILES_");
    struct page name;
    struct page file;
    struct page unused;

    while (colon_list_next(&names, &name) && colon_list_next(&files, &file))
        if (text_file_find(file.text, "stubs", &unused))
            return path_of(" (see the module %s)", name.text);
    return (struct page){""};
}

static void fix_stub(const char *stub)
{
    struct page folder = folder_on_path(stub);

    if (!folder.text[0])
        doctor_fix("unset LD_PRELOAD; grep -r stubs /etc/ld.so.conf*  # take the folder out there, "
                   "then sudo ldconfig");
    else if (path_exists(folder.text, "libcudart.so"))
        doctor_fix("rm %s/%s  # as its owner; the folder has the toolkit's other libraries, so it "
                   "must stay on the path",
                   doctor_quote(folder.text).text, doctor_quote(path_last(stub)).text);
    else
        fix_path(folder.text);
}

static void report_stub(const char *stub, bool has_cards)
{
    struct page real = find_shadowed(stub);
    bool matters = real.text[0] || has_cards || kernel_version().text[0];

    doctor_saw(matters ? LEVEL_FAULT : LEVEL_NOTE, "gpu.stub",
               "%s is the toolkit's stub, which is only for linking%s%s%s", stub,
               blame_module().text, real.text[0] ? ", and it shadows " : "", real.text);
    doctor_cost("%s", matters ? NO_CUDA
                              : "Nothing here, where there is no GPU. But jobs that inherit the "
                                "environment find no GPU either.");
    fix_stub(stub);
}

/* The toolkit's folder has only libcuda.so, which is the name that some programs load. */
static void find_linker_stub(void)
{
    struct page folder;

    for (const char *list = getenv("LD_LIBRARY_PATH"); colon_list_next(&list, &folder);) {
        struct page file = path_of("%s/libcuda.so", folder.text);
        if (!path_exists(folder.text, "libcuda.so"))
            continue;
        if (is_in_stubs(file.text)) {
            doctor_saw(LEVEL_WARNING, "gpu.stub", "the stub %s is on LD_LIBRARY_PATH%s", file.text,
                       blame_module().text);
            doctor_cost("Programs that load libcuda.so by that name get the stub, and find no GPU. "
                        "gpuwire loads " SONAME ".");
            fix_stub(file.text);
        }
        return;
    }
}

/* ---- Versions ---- */

static void report_mismatch(const char *library, int result)
{
    struct page ours = library_version(library);
    struct page kernel = kernel_version();
    struct page folder = folder_on_path(library);

    doctor_saw(LEVEL_FAULT, "gpu.mismatch",
               "%s (version %s) does not go with the kernel's driver (version %s): error %d",
               library, ours.text[0] ? ours.text : "unknown",
               kernel.text[0] ? kernel.text : "unknown", result);
    doctor_cost(NO_CUDA);
    /* Some sites have their only libcuda on LD_LIBRARY_PATH. */
    if (folder.text[0] &&
        (result == NO_COMPAT || strstr(folder.text, "/compat") || find_shadowed(library).text[0]))
        fix_path(folder.text);
    else if (result == NO_COMPAT || doctor_in_container() || doctor_apptainer())
        doctor_fix("ldconfig -p | grep libcuda  # remove the cuda-compat package or the image's "
                   "own libcuda, so that the host's is used");
    else
        doctor_fix("sudo modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia && sudo modprobe "
                   "nvidia  # or reboot: the driver was updated while the old one was loaded");
}

static bool explain_failure(const char *library, int result)
{
    struct page ours = library_version(library);
    struct page kernel = kernel_version();
    bool differ = ours.text[0] && kernel.text[0] && strcmp(ours.text, kernel.text) != 0;

    if (result == SYSTEM_NOT_READY) {
        doctor_saw(LEVEL_FAULT, "gpu.fabric-manager", "the driver waits for NVSwitch: error %d",
                   result);
        doctor_cost(NO_CUDA);
        doctor_fix("sudo systemctl start nvidia-fabricmanager  # of the driver's own version");
        return true;
    }
    /* Forward compatibility makes a difference harmless, unless the start fails. */
    if (result == DRIVER_MISMATCH || result == NO_COMPAT || differ) {
        report_mismatch(library, result);
        return true;
    }
    /* CUDA needs this module too. nvidia-smi does not, and so shows nothing wrong. */
    return kernel.text[0] &&
           !doctor_open_device("/dev/nvidia-uvm", LEVEL_FAULT, "gpu.permission", NO_CUDA);
}

bool nvidia_examine(struct checks *checks, const char *library, bool has_cards)
{
    void *handle = library[0] ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbols[] = {handle ? dlsym(handle, "cuInit") : NULL,
                       handle ? dlsym(handle, "cuDriverGetVersion") : NULL};
    int (*start)(unsigned);
    int (*get_version)(int *);

    memcpy(&start, &symbols[0], sizeof start);
    memcpy(&get_version, &symbols[1], sizeof get_version);
    if (!start)
        return false;
    int result = start(0);
    /* Old stubs have no result of their own. */
    if (result == STUB_LIBRARY || (result && is_in_stubs(library))) {
        report_stub(library, has_cards);
        return true;
    }
    find_linker_stub();
    if (result && result != NO_DEVICE)
        return explain_failure(library, result);

    struct page kernel = kernel_version();
    if (get_version && get_version(&checks->cuda_version) == 0)
        doctor_saw(LEVEL_OK, "gpu.mismatch", "the NVIDIA driver%s%s runs CUDA up to %d.%d",
                   kernel.text[0] ? " " : "", kernel.text, CUDA_MAJOR(checks->cuda_version),
                   CUDA_MINOR(checks->cuda_version));
    return false;
}
