/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/bashism.h"

#include "base/numbers.h"

#include <stdbool.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS
#define WORD_ENDS " \t\n;&|<>()"
#define MAX_DEPTH 64
#define MAX_DOCUMENTS 8

/* Without its quotes. A long one is cut. */
struct word {
    char text[64];
    size_t length;
};

struct scanner {
    const char *script;
    const char *at;
    struct bashism found;
    int depth;
    /* The delimiters of the here-documents that begin on the next line. */
    struct word delimiters[MAX_DOCUMENTS];
    int documents;
};

/* What the next word of a list of commands is. */
enum place { COMMAND, ARGUMENT, TEST_ARGUMENT, EXEC_ARGUMENT, CASE_SUBJECT, CASE_IN, PATTERN };

static bool is_at(const struct scanner *scanner, const char *text)
{
    return strncmp(scanner->at, text, strlen(text)) == 0;
}

static bool take(struct scanner *scanner, const char *text)
{
    bool found = is_at(scanner, text);

    scanner->at += found ? strlen(text) : 0;
    return found;
}

static void stop(struct scanner *scanner)
{
    scanner->at += strlen(scanner->at);
}

static void note(struct scanner *scanner, const char *name)
{
    if (scanner->found.name)
        return;
    scanner->found = (struct bashism){name, 1};
    for (const char *at = scanner->script; at < scanner->at; at++)
        scanner->found.line += *at == '\n';
}

/* The end of the parenthesis that opens at `at`: its ')', or the end of the text. */
static const char *closing(const char *at)
{
    for (int open = 0; *at; at++) {
        open += (*at == '(') - (*at == ')');
        if (open == 0)
            break;
    }
    return at;
}

/* ---- Words ---- */

/* NOLINTBEGIN(misc-no-recursion): the shell's grammar nests, and MAX_DEPTH bounds it */
static void scan_commands(struct scanner *scanner);

static void check_parameter(struct scanner *scanner)
{
    const char *name = scanner->at + (*scanner->at == '#' || *scanner->at == '!');
    const char *after = name + (*name == '@' ? 1 : strspn(name, NAME));

    if (after == name || !*after)
        return;
    if (*after == '[')
        note(scanner, "${array[...]}");
    else if (*scanner->at == '!')
        note(scanner, "${!name}");
    else if (*after == '/')
        note(scanner, "${name/old/new}");
    else if (*after == '^' || *after == ',')
        note(scanner, *after == '^' ? "${name^}" : "${name,}");
    else if (*after == ':' && !strchr("-=?+", after[1]))
        note(scanner, "${name:offset}");
}

/* Takes one character, or one escape, or one command substitution. */
static void scan_piece(struct scanner *scanner, struct word *word)
{
    if (take(scanner, "\\\n"))
        return;
    if (is_at(scanner, "$((")) {
        scanner->at = closing(scanner->at + 1);
    } else if (take(scanner, "$(")) {
        scan_commands(scanner);
        return;
    } else if (take(scanner, "${")) {
        check_parameter(scanner);
    } else if (take(scanner, "`")) {
        while (*scanner->at && *scanner->at != '`')
            scanner->at += scanner->at[0] == '\\' && scanner->at[1] ? 2 : 1;
    } else {
        take(scanner, "\\");
    }
    if (*scanner->at && word->length + 1 < sizeof word->text)
        word->text[word->length++] = *scanner->at;
    scanner->at += *scanner->at != 0;
}

static bool is_range(const char *at)
{
    size_t digits = *at == '{' ? strspn(at + 1, DIGITS) : 0;
    return digits && strncmp(at + 1 + digits, "..", 2) == 0;
}

static struct word scan_word(struct scanner *scanner)
{
    struct word word = {.length = 0};
    bool quoted = false;
    int braces = 0; /* of ${...}, within which a blank or an operator does not end the word */

    while (*scanner->at && (quoted || braces || !strchr(WORD_ENDS, *scanner->at))) {
        if (take(scanner, "\"")) {
            quoted = !quoted;
        } else if (!quoted && take(scanner, "'")) {
            for (; *scanner->at && !take(scanner, "'"); scanner->at++)
                if (word.length + 1 < sizeof word.text)
                    word.text[word.length++] = *scanner->at;
        } else {
            if (!quoted && !braces && is_range(scanner->at))
                note(scanner, "{1..9}");
            if (!quoted)
                braces += is_at(scanner, "${") - (braces && *scanner->at == '}');
            scan_piece(scanner, &word);
        }
    }
    return word;
}

/* ---- Commands ---- */

static const char *among(const char *text, const char *const *list)
{
    while (*list && strcmp(text, *list) != 0)
        list++;
    return *list;
}

static bool defines_function(const struct scanner *scanner, const char *name)
{
    for (const char *at = scanner->script; (at = strstr(at, name));) {
        bool is_whole = at == scanner->script || !strchr(NAME, at[-1]);
        at += strlen(name);
        if (is_whole && strncmp(at + strspn(at, " \t"), "()", 2) == 0)
            return true;
    }
    return false;
}

/* `start` is the word as written, and `text` is without its quotes. */
static enum place check_command(struct scanner *scanner, const char *start, const char *text)
{
    static const char *const builtins[] = {"source",  "[[",        "function", "declare", "typeset",
                                           "let",     "shopt",     "pushd",    "popd",    "select",
                                           "mapfile", "readarray", NULL};
    static const char *const prefixes[] = {"if", "then", "elif", "else", "while", "until",
                                           "do", "!",    "{",    "time", NULL};
    const char *builtin = among(text, builtins);
    const char *after_name = start + strspn(start, NAME);

    if (builtin && !defines_function(scanner, builtin))
        note(scanner, builtin);
    if (after_name > start && strncmp(after_name, "+=", 2) == 0)
        note(scanner, "name+=");
    if (among(text, prefixes) || (after_name > start && *after_name == '='))
        return COMMAND;
    if (strcmp(text, "[") == 0 || strcmp(text, "test") == 0)
        return TEST_ARGUMENT;
    return strcmp(text, "case") == 0 ? CASE_SUBJECT : ARGUMENT;
}

/* Sets `is_last` if sh reads no further line: an archive, or another language, may follow. */
static enum place scan_word_in(struct scanner *scanner, enum place place, bool *is_last)
{
    const char *start = scanner->at;
    bool is_unindented = start == scanner->script || start[-1] == '\n';
    struct word word = scan_word(scanner);

    if (scanner->at[-1] == '=' && *scanner->at == '(')
        note(scanner, "array=(...)");
    switch (place) {
    case COMMAND:
        *is_last |= is_unindented && strcmp(word.text, "exit") == 0;
        return is_unindented && strcmp(word.text, "exec") == 0
                   ? EXEC_ARGUMENT
                   : check_command(scanner, start, word.text);
    case EXEC_ARGUMENT:
        *is_last = true;
        return ARGUMENT;
    case TEST_ARGUMENT:
        if (strncmp(start, "== ", 3) == 0)
            note(scanner, "==");
        return place;
    case CASE_SUBJECT:
        return CASE_IN;
    case CASE_IN:
        return PATTERN;
    default:
        return place == PATTERN && strcmp(word.text, "esac") == 0 ? ARGUMENT : place;
    }
}

static void scan_redirection(struct scanner *scanner)
{
    bool is_document = take(scanner, "<<-") || take(scanner, "<<");

    if (!is_document && !take(scanner, ">|"))
        scanner->at += scanner->at[1] == '&' ? 2 : 1;
    scanner->at += strspn(scanner->at, " \t");
    struct word target = scan_word(scanner);
    if (is_document && scanner->documents == MAX_DOCUMENTS)
        stop(scanner);
    else if (is_document)
        scanner->delimiters[scanner->documents++] = target;
}

static void skip_documents(struct scanner *scanner)
{
    for (int i = 0; i < scanner->documents && *scanner->at;) {
        const struct word *delimiter = &scanner->delimiters[i];
        size_t length = strcspn(scanner->at, "\n");
        size_t tabs = strspn(scanner->at, "\t");
        i += length - tabs == delimiter->length &&
             memcmp(scanner->at + tabs, delimiter->text, delimiter->length) == 0;
        scanner->at += length;
        take(scanner, "\n");
    }
    scanner->documents = 0;
}

static void check_operator(struct scanner *scanner)
{
    static const char *const operators[] = {"&>", "|&", "<<<", "<(", ">("};

    for (size_t i = 0; i < GW_COUNT(operators); i++)
        if (is_at(scanner, operators[i]))
            note(scanner, operators[i]);
    /* "((a; b) | c)" is two subshells. */
    if (is_at(scanner, "((") && strncmp(closing(scanner->at + 1), "))", 2) == 0)
        note(scanner, "((...))");
}

/* Up to and including the ')' that ends them, if any. */
static void scan_commands(struct scanner *scanner)
{
    enum place place = COMMAND;
    bool is_last = false;

    if (++scanner->depth > MAX_DEPTH)
        stop(scanner);
    while (*scanner->at && !scanner->found.name) {
        size_t digits = strspn(scanner->at, DIGITS);
        check_operator(scanner);
        if (take(scanner, " ") || take(scanner, "\t") || take(scanner, "\\\n"))
            continue;
        if (*scanner->at == '#') {
            scanner->at += strcspn(scanner->at, "\n");
        } else if (take(scanner, "\n")) {
            skip_documents(scanner);
            place = place == PATTERN || place == CASE_IN ? place : COMMAND;
            if (is_last)
                stop(scanner);
        } else if (scanner->at[digits] == '<' || scanner->at[digits] == '>') {
            scanner->at += digits;
            scan_redirection(scanner);
        } else if (place == PATTERN && strchr("(|)", *scanner->at)) {
            place = *scanner->at++ == ')' ? COMMAND : PATTERN;
        } else if (take(scanner, ";;")) {
            place = PATTERN;
        } else if (take(scanner, ")")) {
            break;
        } else if (strchr(";&|(", *scanner->at)) {
            if (*scanner->at++ == '(')
                scan_commands(scanner);
            place = COMMAND;
        } else {
            place = scan_word_in(scanner, place, &is_last);
        }
    }
    scanner->depth--;
}
/* NOLINTEND(misc-no-recursion) */

struct bashism bashism_find(const char *script)
{
    struct scanner scanner = {.script = script, .at = script};

    /* A script that asks which shell runs it keeps such lines from dash by itself. */
    if (!strstr(script, "BASH_VERS") && !strstr(script, "\"$BASH\""))
        scan_commands(&scanner);
    return scanner.found;
}
