/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/doctor/files.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_LINES 20000

struct page path_of(const char *format, ...)
{
    struct page path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

bool path_exists(const char *folder, const char *name)
{
    return access(path_of("%s/%s", folder, name).text, F_OK) == 0;
}

struct page path_resolve(const char *folder, const char *name)
{
    struct page path;
    if (!realpath(path_of("%s/%s", folder, name).text, path.text))
        path.text[0] = '\0';
    return path;
}

const char *path_last(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_ascend(struct page *path)
{
    char *slash = strrchr(path->text, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

static void trim(char *text)
{
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
}

struct page sysfs_text(const char *folder, const char *name)
{
    struct page page = {""};

    int fd = open(path_of("%s/%s", folder, name).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return page;
    if (read(fd, page.text, sizeof page.text - 1) > 0)
        trim(page.text);
    close(fd);
    return page;
}

int64_t sysfs_number(const char *folder, const char *name)
{
    struct page page = sysfs_text(folder, name);
    if (!isdigit((unsigned char)page.text[0]))
        return -1;
    return strtoll(page.text, NULL, page.text[1] == 'x' ? 16 : 10);
}

bool text_file_find(const char *path, const char *mark, struct page *rest)
{
    struct page line;
    const char *found = NULL;

    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    for (int i = 0; !found && i < MOST_LINES && fgets(line.text, sizeof line.text, file); i++)
        found = strstr(line.text, mark);
    fclose(file);
    if (found) {
        *rest = path_of("%s", found + strlen(mark));
        trim(rest->text);
    }
    return found != NULL;
}

static int is_shown(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

bool folder_next(struct folder_walk *walk, const char *folder)
{
    if (walk->next == 0)
        walk->count = scandir(folder, &walk->entries, is_shown, versionsort);
    else
        free(walk->entries[walk->next - 1]);
    if (walk->next >= walk->count) {
        free(walk->entries);
        return false;
    }
    walk->name = walk->entries[walk->next++]->d_name;
    walk->path = path_of("%s/%s", folder, walk->name);
    return true;
}

bool colon_list_next(const char **list, struct page *entry)
{
    if (!*list)
        return false;
    *list += strspn(*list, ":");
    size_t length = strcspn(*list, ":");
    *entry = path_of("%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}
