/* SPDX-License-Identifier: Apache-2.0 */
#include "cli/run/script.h"

#include "claim/command.h"
#include "cli/report.h"
#include "cli/run.h"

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
#define CHECKED_LINES 10000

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

/* dash has no `source`: it fails that line, and the job goes on without its environment. */
static int first_line_that_needs_bash(FILE *script)
{
    char shell[PATH_MAX];
    char line[1024];

    if (!realpath("/bin/sh", shell) || strcmp(basename(shell), "dash") != 0)
        return 0;
    rewind(script);
    for (int number = 1; number <= CHECKED_LINES && fgets(line, sizeof line, script); number++)
        if (strncmp(line, "source ", strlen("source ")) == 0)
            return number;
    return 0;
}

static int check_fit_for_sh(const char *name, FILE *script)
{
    const char *extension = strrchr(name, '.');
    int line = first_line_that_needs_bash(script);

    if (extension && strcmp(extension, ".py") == 0)
        report_cause("'%s' has no #! line, so sh would run it; write 'python %s'", name, name);
    else if (line)
        report_cause("'%s' has no #! line, so sh would run it, and sh lacks the 'source' of line "
                     "%d; begin it with #!/bin/bash, or write 'bash %s'",
                     name, line, name);
    else
        return 0;
    return JOB_CANNOT_RUN;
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
    int status = 0;

    /* Reading a pipe would use it up. */
    if (!is_regular)
        return run_joined(run_job, (char *[]){shell, NULL}, words);
    FILE *script = fopen(words[0], "re");
    if (!script) {
        report_cause("cannot run '%s': %s", words[0], strerror(errno));
        return JOB_CANNOT_RUN;
    }
    interpreter.head[fread(interpreter.head, 1, HEAD_BYTES - 1, script)] = 0;
    bool is_program = strncmp(interpreter.head, "\177ELF", 4) == 0;
    read_first_line(&interpreter);
    if (!is_program && !interpreter.words[0]) {
        interpreter.words[0] = shell;
        status = check_fit_for_sh(words[0], script);
    }
    fclose(script);
    if (status || is_program)
        return status ? status : run_program(words);
    status = -command_check_program(interpreter.words[0]);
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

int run_script(char *const *words)
{
    wordexp_t split;

    if (!strpbrk(words[0], " \t") || access(words[0], F_OK) == 0)
        return run_file_or_command(words);
    /* A variable would be expanded before the job has its GPUs, and so could mean other ones. */
    if (strchr(words[0], '$') || wordexp(words[0], &split, WRDE_NOCMD))
        return MISUSE("'%s' is no file, and only a shell can read it; write sh -c before it",
                      words[0]);
    int status = run_joined(run_file_or_command, split.we_wordv, words + 1);
    wordfree(&split);
    return status;
}
