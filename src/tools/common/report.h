/* SPDX-License-Identifier: Apache-2.0 */
/* Everything that the command prints: results, failures, messages and the progress line. */
#ifndef GW_TOOLS_COMMON_REPORT_H
#define GW_TOOLS_COMMON_REPORT_H

#include <gpuwire.h>
#include <jansson.h>
#include <stdbool.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/* The command's functions return one of these, which becomes the exit status. */
enum { STATUS_OK = 0, STATUS_FAILED = 1, STATUS_USAGE = 2 };

void report_configure(bool json, bool quiet);

/* Keeps the first cause for report_finish; later ones are mostly its consequences. */
PRINTF_LIKE void report_cause(const char *format, ...);
#define FAIL(...) (report_cause(__VA_ARGS__), STATUS_FAILED)
#define MISUSE(...) (report_cause(__VA_ARGS__), STATUS_USAGE)

/* Results: text for people, unless --json asks for the object's fields. `fields` is consumed. */
PRINTF_LIKE void report_text(const char *format, ...);
void report_fields(json_t *fields);

/* Prints the result or the cause, and gives the exit status. The object is printed only once. */
int report_finish(int status);

/* A line on stderr, escaped, unless --quiet. */
PRINTF_LIKE void report_message(const char *format, ...);
/* The same in spite of --quiet, for what would mislead if it went unsaid. */
void report_warning(const char *line);

/* The progress line shows only on a terminal, and only once the command has run for a while. */
bool report_progress_due(void);
PRINTF_LIKE void report_progress(const char *format, ...);

/* Valid UTF-8 that cannot steer a terminal: other bytes become \xNN. Long text is cut. */
struct escaped {
    char text[2048];
};
struct escaped escape(const char *bytes, size_t length);
struct escaped escape_string(const char *text);

/* Gives the kept cause and forgets it, for a command that goes on after a failure. */
struct escaped report_take_cause(void);

/* "host", "cuda:0", or "unknown" for GW_MEMORY_AUTO. */
struct device_name {
    char text[32];
};
struct device_name device_name(struct gw_device device);

const char *path_name(enum gw_path path);

/* "s", unless the count is 1. */
const char *plural(int64_t count);

#endif
