/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/run/card_line.h"

#include "base/numbers.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VARIABLE "_VISIBLE_DEVICES"
#define DIGITS "0123456789"
#define LARGEST_SCRIPT 1048576
#define MOST_WORDS 64 /* the script comes early, and a glob may follow it */

struct search {
    const struct gpu_set *gpu_set; /* NULL for any assignment */
    uint64_t cards;
    struct card_line found;
};

static bool is_given(const struct search *search, const char *number, size_t length)
{
    for (int i = 0; i < search->gpu_set->count; i++) {
        const char *selector = search->gpu_set->cards[i].selector;
        if (search->cards & card_bit(i) && strlen(selector) == length &&
            strncmp(selector, number, length) == 0)
            return true;
    }
    return false;
}

static bool is_sought(const struct search *search, const char *value)
{
    if (!search->gpu_set)
        return !strstr(value, VARIABLE);
    for (size_t length; (length = strspn(value, DIGITS)) > 0; value += length + 1) {
        if (!is_given(search, value, length))
            return true;
        if (value[length] != ',')
            break;
    }
    return false;
}

static bool prints(const char *command)
{
    static const char *const printers[] = {"echo ",  "printf ", "print(",
                                           "print ", "logger.", "logging."};
    static const char *const prefixes[] = {"then ", "else ", "do ", "{ "};

    command += strspn(command, " \t(");
    for (size_t i = 0; i < GW_COUNT(prefixes); i++)
        if (strncmp(command, prefixes[i], strlen(prefixes[i])) == 0)
            command += strlen(prefixes[i]);
    for (size_t i = 0; i < GW_COUNT(printers); i++)
        if (strncmp(command, printers[i], strlen(printers[i])) == 0)
            return true;
    return false;
}

/* Whether `name` is in a comment or a message. Other quoted text may be run, as by sh -c. */
static bool is_only_mentioned(const char *line, const char *name)
{
    const char *command = line;
    char quote = 0;

    for (const char *at = line; at < name; at++) {
        if (*at == '\\' && quote != '\'')
            at++;
        else if (*at == quote)
            quote = 0;
        else if (!quote && strchr("\"'", *at))
            quote = *at;
        else if (!quote && strchr(";&|\n", *at))
            command = at + 1;
        else if (!quote && *at == '#' && (at == line || strchr(" \t", at[-1])))
            return true;
    }
    return prints(command);
}

/* As a shell writes it, NAME=0, or Python, environ["NAME"] = "0". */
static bool has_assignment(const struct search *search, const char *line)
{
    for (const char *name = line; (name = strstr(name, VARIABLE)); name++) {
        const char *at = name + strlen(VARIABLE);
        at += strspn(at, "\"'] ");
        if (at[0] == '=' && at[1] != '=' && !is_only_mentioned(line, name) &&
            is_sought(search, at + 1 + strspn(at + 1, "\"' ")))
            return true;
    }
    return false;
}

static void search_file(struct search *search, int folder_fd, const char *name)
{
    struct stat info;
    char line[1024];

    if (fstatat(folder_fd, name, &info, 0) || !S_ISREG(info.st_mode) ||
        info.st_size > LARGEST_SCRIPT)
        return;
    int fd = openat(folder_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (!file) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (int number = 1; fgets(line, sizeof line, file); number += strchr(line, '\n') != NULL) {
        if (has_assignment(search, line)) {
            line[strcspn(line, "\r\n")] = 0;
            snprintf(search->found.text, sizeof search->found.text, "%.160s, line %d: %.200s", name,
                     number, line + strspn(line, " \t"));
            break;
        }
    }
    fclose(file);
}

/* Any later word without such a name is more likely data, or a log. */
static bool may_be_script(char *const *words, int place)
{
    const char *extension = strrchr(words[place], '.');
    return place < 2 ||
           (extension && (strcmp(extension, ".sh") == 0 || strcmp(extension, ".py") == 0));
}

static struct card_line find(struct search search, int folder_fd, char *const *words)
{
    for (int i = 0; i < MOST_WORDS && words[i] && !search.found.text[0]; i++) {
        if (has_assignment(&search, words[i]))
            snprintf(search.found.text, sizeof search.found.text, "the command: %.200s", words[i]);
        else if (may_be_script(words, i))
            search_file(&search, folder_fd, words[i]);
    }
    return search.found;
}

struct card_line card_line_any(int folder_fd, char *const *words)
{
    return find((struct search){.gpu_set = NULL}, folder_fd, words);
}

struct card_line card_line_outside(char *const *words, const struct gpu_set *gpu_set,
                                   uint64_t cards)
{
    return find((struct search){.gpu_set = gpu_set, .cards = cards}, AT_FDCWD, words);
}
