/* SPDX-License-Identifier: Apache-2.0 */
#include "base/log.h"

#include "base/numbers.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LINE_SIZE (3 * GW_ERROR_SIZE)

static const char *const level_names[] = {
    [GW_LOG_OFF] = "off", [GW_LOG_WARN] = "warn", [GW_LOG_INFO] = "info", [GW_LOG_DEBUG] = "debug"};

static _Atomic enum gw_log_level threshold;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool chosen_by_program;
static gw_log_function *sink;
static void *sink_context;

int gw_set_log(enum gw_log_level level, gw_log_function *function, void *context)
{
    if ((unsigned)level >= GW_COUNT(level_names))
        return gw_fail(-EINVAL, "%d is not a log level", (int)level);
    pthread_mutex_lock(&lock);
    chosen_by_program = true;
    threshold = level;
    sink = function;
    sink_context = context;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int read_level(const char *text, enum gw_log_level *level)
{
    const char *word = text + strspn(text, " \t");
    size_t length = strcspn(word, " \t\r\n");

    *level = GW_LOG_OFF;
    if (!word[length + strspn(word + length, " \t\r\n")]) {
        if (length == strlen("warning") && strncasecmp(word, "warning", length) == 0)
            length = strlen("warn");
        for (size_t i = 0; i < GW_COUNT(level_names); i++) {
            bool named =
                length == strlen(level_names[i]) && strncasecmp(word, level_names[i], length) == 0;
            if (length == 0 || named || (length == 1 && word[0] == (char)('0' + i))) {
                *level = (enum gw_log_level)i;
                return 0;
            }
        }
    }
    return gw_fail(-EINVAL, "GPUWIRE_LOG is \"%s\"; write off, warn, info or debug",
                   GW_SHOWN(text));
}

int gw_log_configure(void)
{
    const char *setting = getenv("GPUWIRE_LOG");
    enum gw_log_level level;
    int status = 0;

    pthread_mutex_lock(&lock);
    if (!chosen_by_program && (status = read_level(setting ? setting : "", &level)) == 0)
        threshold = level;
    pthread_mutex_unlock(&lock);
    return status;
}

void gw_log(enum gw_log_level level, const char *format, ...)
{
    char raw[LINE_SIZE];
    char line[LINE_SIZE];
    va_list arguments;

    if (level > threshold)
        return;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    gw_escape(line, sizeof line, raw, strlen(raw));

    pthread_mutex_lock(&lock);
    if (level <= threshold && sink)
        sink(sink_context, level, line);
    else if (level <= threshold)
        fprintf(stderr, "gpuwire %s: %s\n", level_names[level], line);
    pthread_mutex_unlock(&lock);
}
