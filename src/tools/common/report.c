/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/report.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PROGRESS_DELAY_NS (GW_SECOND / 2)
#define PROGRESS_PERIOD_NS (GW_SECOND / 5)

static struct {
    bool json;
    bool quiet;
    bool object_printed;
    json_t *fields;
    char cause[1024];
    bool on_terminal;
    bool progress_shown;
    int64_t progress_due_ns;
} report;

void report_configure(bool json, bool quiet)
{
    report.json = json;
    report.quiet = quiet;
    report.object_printed = false;
    report.on_terminal = isatty(STDERR_FILENO);
    report.progress_due_ns = gw_now() + PROGRESS_DELAY_NS;
}

static void clear_progress(void)
{
    if (report.progress_shown)
        fputs("\r\033[K", stderr);
    report.progress_shown = false;
}

bool report_progress_due(void)
{
    return report.on_terminal && gw_now() >= report.progress_due_ns;
}

void report_progress(const char *format, ...)
{
    if (!report_progress_due())
        return;
    char line[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    /* A line that wraps could not be erased. */
    struct winsize window = {0};
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
    fprintf(stderr, "\r%.*s\033[K", columns > 0 ? columns - 1 : 79, line);
    report.progress_shown = true;
    report.progress_due_ns = gw_now() + PROGRESS_PERIOD_NS;
}

void report_cause(const char *format, ...)
{
    if (report.cause[0])
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report.cause, sizeof report.cause, format, arguments);
    va_end(arguments);
}

struct escaped report_take_cause(void)
{
    struct escaped cause = escape_string(report.cause);

    report.cause[0] = 0;
    return cause;
}

void report_text(const char *format, ...)
{
    if (report.json)
        return;
    clear_progress();
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

void report_fields(json_t *fields)
{
    if (!report.fields)
        report.fields = json_object();
    json_object_update(report.fields, fields);
    json_decref(fields);
}

void report_warning(const char *line)
{
    clear_progress();
    fprintf(stderr, "gpuwire: %s\n", escape_string(line).text);
}

void report_message(const char *format, ...)
{
    if (report.quiet)
        return;
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    report_warning(line);
}

static void print_object(int status)
{
    json_t *object = json_pack("{sb}", "ok", status == STATUS_OK);
    if (status != STATUS_OK)
        json_object_set_new(object, "error", json_string(escape_string(report.cause).text));
    json_object_update(object, report.fields);
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(object);
}

int report_finish(int status)
{
    clear_progress();
    bool in_object = report.json && !report.object_printed;
    if (in_object)
        print_object(status);
    report.object_printed = true;
    json_decref(report.fields);
    report.fields = NULL;

    if (fflush(stdout) != 0 || ferror(stdout)) {
        in_object = false;
        if (status == STATUS_OK)
            status = FAIL("cannot write the result to standard output");
    }
    if (status != STATUS_OK && report.cause[0] && !(in_object && report.quiet))
        fprintf(stderr, "gpuwire: %s\n", escape_string(report.cause).text);
    report.cause[0] = 0;
    return status;
}

struct escaped escape(const char *bytes, size_t length)
{
    struct escaped escaped;

    gw_escape_utf8(escaped.text, sizeof escaped.text, bytes, length);
    return escaped;
}

struct escaped escape_string(const char *text)
{
    return escape(text, strlen(text));
}

struct device_name device_name(struct gw_device device)
{
    struct device_name name;
    const char *kind = gw_memory_name(device.kind);

    if (!kind) /* a peer may not say, or may have a vendor that this build lacks */
        snprintf(name.text, sizeof name.text, "unknown");
    else if (device.kind == GW_MEMORY_HOST)
        snprintf(name.text, sizeof name.text, "%s", kind);
    else
        snprintf(name.text, sizeof name.text, "%s:%d", kind, device.index);
    return name;
}

const char *path_name(enum gw_path path)
{
    return path == GW_PATH_DIRECT ? "direct" : "staged";
}

const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}
