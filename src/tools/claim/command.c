/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/command.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tools/claim/bashism.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beyond this, a script is most likely an archive that unpacks itself. */
#define CHECKED_BYTES 262144

/* ---- Programs ---- */

int command_refuse(const char *command, int error)
{
    return gw_fail(error == ENOENT || error == ENOTDIR ? -JOB_NOT_FOUND : -JOB_CANNOT_RUN,
                   "cannot run '%s': %s", command,
                   error == ENOENT && !strchr(command, '/') ? "command not found"
                                                            : strerror(error));
}

/* 0 or an errno. */
static int try_file(const char *path)
{
    struct stat info;

    if (stat(path, &info) || eaccess(path, X_OK))
        return errno;
    return S_ISREG(info.st_mode) ? 0 : S_ISDIR(info.st_mode) ? EISDIR : EACCES;
}

static bool is_in_current_folder(const char *command)
{
    struct stat info;
    return !strchr(command, '/') && stat(command, &info) == 0 && S_ISREG(info.st_mode);
}

/* As execvp searches. */
static int find(const char *command, char path[PATH_MAX])
{
    const char *folders = getenv("PATH");
    int error = ENOENT;

    if (strchr(command, '/'))
        return snprintf(path, PATH_MAX, "%s", command) < PATH_MAX ? try_file(path) : ENAMETOOLONG;
    for (const char *at = folders ? folders : "/bin:/usr/bin"; *command; at++) {
        int length = (int)strcspn(at, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", length, at, length ? "/" : "", command);
        int tried = try_file(path);
        if (tried == 0)
            return 0;
        if (tried == EACCES && access(path, F_OK) == 0)
            error = EACCES;
        at += length;
        if (!*at)
            break;
    }
    return error;
}

/* ---- Scripts ---- */

bool command_is_shell(const char *program)
{
    static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"};

    for (size_t i = 0; i < GW_COUNT(shells); i++)
        if (strcmp(basename(program), shells[i]) == 0)
            return true;
    return false;
}

/* A shell takes what Windows editors add for part of a word, fails that line, and carries on. */
static int check_shell_text(const char *script, const char *text)
{
    const char *flaw = NULL;

    if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
        flaw = "it is UTF-16";
    else if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        flaw = "it begins with a byte order mark";
    else if (strstr(text, "\r\n"))
        flaw = "it has lines that end in carriage returns";
    else if (text[strcspn(text, "\r\n")] == '\r')
        return gw_fail(-JOB_CANNOT_RUN,
                       "cannot run '%s': its lines end in carriage returns alone, which a shell "
                       "misreads; convert it with mac2unix",
                       script);
    if (!flaw)
        return 0;
    return gw_fail(-JOB_CANNOT_RUN,
                   "cannot run '%s': %s, which a shell misreads; convert it with dos2unix", script,
                   flaw);
}

/* `script` is NULL for the text after -c. */
static int check_for_dash(const char *shell, const char *script, const char *text)
{
    char path[PATH_MAX];
    char real[PATH_MAX];

    if (find(shell, path) || !realpath(path, real) || strcmp(basename(real), "dash") != 0)
        return 0;
    struct bashism found = bashism_find(text);
    if (!found.name)
        return 0;
    if (!script)
        return gw_fail(-JOB_CANNOT_RUN, "sh is dash here, which lacks '%s'; write bash -c",
                       found.name);
    return gw_fail(-JOB_CANNOT_RUN,
                   "cannot run '%s' with sh, which is dash here and lacks the '%s' of line %d; "
                   "write 'bash %s', or begin it with #!/bin/bash and name no shell",
                   script, found.name, found.line, script);
}

static int check_shell_script(const char *shell, const char *script)
{
    static char text[CHECKED_BYTES];
    struct stat info;

    /* Reading a pipe, as of `bash <(...)`, would use it up. */
    FILE *file = stat(script, &info) == 0 && S_ISREG(info.st_mode) ? fopen(script, "re") : NULL;
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    int status = check_shell_text(script, text);
    return status ? status : check_for_dash(shell, script, text);
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t end = strlen(text); end > 0 && strchr(" \t\n", text[end - 1]); end--)
        text[end - 1] = 0;
    return text;
}

static int check_interpreter(const char *command, const char *path)
{
    char line[256] = "";

    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    bool is_script = fgets(line, sizeof line, file) && strncmp(line, "#!", 2) == 0;
    fclose(file);
    /* execvp gives sh what the kernel cannot run. */
    if (!is_script)
        return strncmp(line, "\177ELF", 4) == 0 ? 0 : check_shell_script("/bin/sh", path);
    char *argument = trim(line + 2);
    const char *name = strsep(&argument, " \t");
    int error = *name ? try_file(name) : 0;
    /* The kernel gives env all the rest as one word. */
    if (error == 0 && argument && strcmp(basename(name), "env") == 0) {
        char found[PATH_MAX];
        name = trim(argument);
        error = *name == '-' || strchr(name, '=') ? 0 : find(name, found);
    }
    if (error == 0)
        return command_is_shell(name) ? check_shell_script(name, path) : 0;
    int status = command_refuse(name, error);
    return gw_fail(status, "%s (it is the interpreter of '%s'%s)", gw_error(), command,
                   strchr(name, '\r') ? ", whose lines end in carriage returns: try dos2unix" : "");
}

/* The text after -c. Its first word is judged only if it has a dot, which no builtin's name has. */
static int check_shell_command(const char *shell, const char *text)
{
    char first[NAME_MAX + 1];
    char found[PATH_MAX];

    snprintf(first, sizeof first, "%.*s", (int)strcspn(text, " \t\n;&|<>"), text);
    if (strchr(first, '.') && is_in_current_folder(first) && find(first, found) == ENOENT)
        return command_check_program(first);
    return check_for_dash(shell, NULL, text);
}

/* The script in "bash -euo pipefail run.sh". */
static int check_shell_operand(const char *shell, char *const *words)
{
    char found[PATH_MAX];

    if (words[0] && words[1] && strcmp(words[0], "-c") == 0)
        return check_shell_command(shell, words[1]);
    for (; *words && (**words == '-' || **words == '+'); words++) {
        bool is_long = (*words)[1] == '-';
        /* With -c, -s or a long option that is not known here, no script need follow. */
        if (is_long ? strcmp(*words, "--login") != 0 : strpbrk(*words, "cs") != NULL)
            return 0;
        if (!is_long && strpbrk(*words, "oO") && words[1])
            words++;
    }
    if (!*words)
        return 0;
    /* bash also looks for it on the PATH. */
    if (access(*words, F_OK) && find(*words, found) == ENOENT)
        return gw_fail(-JOB_NOT_FOUND, "cannot run '%s': %s", *words, strerror(ENOENT));
    return check_shell_script(shell, *words);
}

int command_check_program(const char *command)
{
    char path[PATH_MAX];

    int error = find(command, path);
    if (error == 0)
        return check_interpreter(command, path);
    int status = command_refuse(command, error);
    if (error == ENOENT && is_in_current_folder(command))
        return gw_fail(status, "%s; for the file in this folder, write ./%s%s", gw_error(), command,
                       eaccess(command, X_OK) ? " after chmod +x" : "");
    if (error == ENOENT && strpbrk(command, " ="))
        return gw_fail(status,
                       "%s (no shell reads the command: use sh -c '...', or env NAME=VALUE)",
                       gw_error());
    return status;
}

int command_check(char *const *words)
{
    int status = command_check_program(words[0]);

    if (status == 0 && strcmp(basename(words[0]), "env") == 0 && words[1] && words[1][0] != '-' &&
        !strchr(words[1], '='))
        status = command_check_program(*++words);
    return status == 0 && command_is_shell(words[0]) ? check_shell_operand(words[0], words + 1)
                                                     : status;
}
