/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/run/script.h"

#include "tools/claim/command.h"
#include "tools/cli/run.h"
#include "tools/common/report.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wordexp.h>

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HEAD_BYTES 512

/* The words that go before a script's name. */
struct interpreter {
    char head[HEAD_BYTES];
    char *words[HEAD_BYTES / 2 + 1];
};

static size_t count_words(char *const *words)
{
    size_t count = 0;

    while (words[count])
        count++;
    return count;
}

/* Gives what `run` gives for the two lists as one. */
static int run_joined(int (*run)(char *const *), char *const *first, char *const *second)
{
    size_t before = count_words(first);
    size_t after = count_words(second);

    char **words = calloc(before + after + 1, sizeof *words);
    if (!words) {
        report_cause("out of memory");
        return JOB_FAILED;
    }
    memcpy(words, first, before * sizeof *words);
    memcpy(words + before, second, after * sizeof *words);
    int status = run(words);
    free(words);
    return status;
}

/* ---- Scripts ---- */

/* Unlike the kernel, it allows for what editors leave around the line, and for several options. */
static void read_first_line(struct interpreter *interpreter)
{
    char *line = interpreter->head;
    char **word = interpreter->words;
    char *rest;

    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    line += strspn(line, BLANKS);
    if (strncmp(line, "#!", 2) != 0)
        return;
    line[strcspn(line, "\r\n")] = 0;
    for (char *next = strtok_r(line + 2, BLANKS, &rest); next;
         next = strtok_r(NULL, BLANKS, &rest)) {
        bool asks_env_to_split = word == interpreter->words + 1 && strcmp(next, "-S") == 0 &&
                                 strcmp(basename(word[-1]), "env") == 0;
        if (!asks_env_to_split)
            *word++ = next;
    }
}

static bool is_python(const char *name)
{
    const char *extension = strrchr(name, '.');
    return extension && strcmp(extension, ".py") == 0;
}

/* False, with errno, if the file cannot be read. It finds no words if there is no #! line. */
static bool read_interpreter(const char *name, struct interpreter *interpreter)
{
    FILE *script = fopen(name, "re");
    if (!script)
        return false;
    interpreter->head[fread(interpreter->head, 1, HEAD_BYTES - 1, script)] = 0;
    fclose(script);
    read_first_line(interpreter);
    return true;
}

static int run_program(char *const *words)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s%s", strchr(words[0], '/') ? "" : "./", words[0]);
    return run_joined(run_job, (char *[]){path, NULL}, words + 1);
}

static int run_file(char *const *words, bool is_regular)
{
    static char shell[] = "sh";
    struct interpreter interpreter = {.head = ""};

    /* Reading a pipe would use it up. */
    if (!is_regular)
        return run_joined(run_job, (char *[]){shell, NULL}, words);
    if (!read_interpreter(words[0], &interpreter)) {
        report_cause("cannot run '%s': %s", words[0], strerror(errno));
        return JOB_CANNOT_RUN;
    }
    if (strncmp(interpreter.head, "\177ELF", 4) == 0)
        return run_program(words);
    if (!interpreter.words[0] && is_python(words[0])) {
        report_cause("'%s' has no #! line, so sh would run it; write 'python %s'", words[0],
                     words[0]);
        return JOB_CANNOT_RUN;
    }
    if (!interpreter.words[0])
        interpreter.words[0] = shell;
    int status = -command_check_program(interpreter.words[0]);
    if (status)
        report_cause("%s (it is the interpreter of '%s')", gw_error(), words[0]);
    return status ? status : run_joined(run_job, interpreter.words, words);
}

/* ---- Words ---- */

static int run_file_or_command(char *const *words)
{
    struct stat info;

    if (!words[0])
        return MISUSE("SCRIPT is blank");
    int error = stat(words[0], &info) ? errno : S_ISDIR(info.st_mode) ? EISDIR : 0;
    if (error == 0)
        return run_file(words, S_ISREG(info.st_mode));
    if (strpbrk(words[0], "/=") || command_check_program(words[0]) != -JOB_NOT_FOUND)
        return run_job(words);
    report_cause("cannot run '%s': %s", words[0],
                 error == ENOENT ? "there is no such file or command" : strerror(error));
    return error == ENOENT ? JOB_NOT_FOUND : JOB_CANNOT_RUN;
}

/*
 * A shell, unlike gg, neither looks in the current folder nor runs a file that is not executable.
 */
static int advise_shell(const char *text)
{
    struct interpreter interpreter = {.head = ""};
    char first[PATH_MAX];
    char line[2 * HEAD_BYTES] = "";
    struct stat info;
    char *end = line;

    text += strspn(text, BLANKS);
    snprintf(first, sizeof first, "%.*s", (int)strcspn(text, BLANKS ";&|<>"), text);
    if (stat(first, &info) == 0 && S_ISREG(info.st_mode) && read_interpreter(first, &interpreter)) {
        if (!interpreter.words[0] && is_python(first))
            end = stpcpy(end, "python ");
        else if (access(first, X_OK) == 0)
            end = stpcpy(end, strchr(first, '/') ? "" : "./");
        else if (!interpreter.words[0])
            end = stpcpy(end, "sh ");
        else
            for (char **word = interpreter.words; *word; word++)
                end = stpcpy(stpcpy(end, *word), " ");
    }
    snprintf(end, sizeof line - (size_t)(end - line), "%s", text);
    return MISUSE("'%s' is no file, and only a shell can read it; write sh -c %s", text,
                  command_line((char *[]){line, NULL}).text);
}

int run_script(char *const *words)
{
    wordexp_t split;

    if (!strpbrk(words[0], " \t") || access(words[0], F_OK) == 0)
        return run_file_or_command(words);
    /* A variable would be expanded before the job has its GPUs, and so could mean other ones. */
    if (strchr(words[0], '$') || wordexp(words[0], &split, WRDE_NOCMD))
        return advise_shell(words[0]);
    int status = run_joined(run_file_or_command, split.we_wordv, words + 1);
    wordfree(&split);
    return status;
}
