/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/lender.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "tools/common/report.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_SHOWN 256

/* ---- Caps ---- */

int lender_open(struct lender *lender, const struct options *options, struct caps defaults)
{
    struct gw_device_info info = {.size = sizeof info};
    struct caps *caps = &lender->caps;

    *lender =
        (struct lender){.caps = {options->max_client, options->max_total}, .once = options->once};
    if (gw_device_find(options->device, &lender->device) < 0 ||
        gw_device_info(lender->device, &info) < 0)
        return FAIL("%s", gw_last_error());
    if (!caps->total)
        caps->total = GW_MAX(GW_MIN(info.total_bytes / 2, defaults.total), caps->client);
    if (!caps->client)
        caps->client = GW_MIN(defaults.client, caps->total);
    return STATUS_OK;
}

int lender_announce(const struct lender *lender, const char *address)
{
    struct escaped listening = escape_string(address);
    struct device_name device = device_name(lender->device);

    report_text("listening on %s\nscratch buffers in %s memory: at most %s a client, %s in total\n",
                listening.text, device.text, gw_format_size(lender->caps.client).text,
                gw_format_size(lender->caps.total).text);
    report_fields(json_pack("{ss ss sI sI}", "address", listening.text, "device", device.text,
                            "max_client_bytes", (json_int_t)lender->caps.client, "max_total_bytes",
                            (json_int_t)lender->caps.total));
    return report_finish(STATUS_OK);
}

int lender_check(const struct lender *lender, uint64_t bytes)
{
    struct gw_size_text size = gw_format_size(bytes);

    if (bytes == 0)
        return gw_fail(-EINVAL, "the size must be at least 1 byte");
    if (bytes > lender->caps.client)
        return gw_fail(-E2BIG, "%s is over the cap of %s a client (serve --max-client)", size.text,
                       gw_format_size(lender->caps.client).text);
    if (bytes > lender->caps.total - lender->lent)
        return gw_fail(-ENOSPC, "%s more is over the cap of %s in total, with %s in use (%s)",
                       size.text, gw_format_size(lender->caps.total).text,
                       gw_format_size(lender->lent).text, "serve --max-total");
    return 0;
}

/* ---- Clients ---- */

void lender_admit(struct lender *lender, struct visitor *visitor, const char *address)
{
    *visitor = (struct visitor){.number = ++lender->visitors_seen};
    visitor_log(visitor, "connected from %s", address);
}

void lender_hear(struct lender *lender, struct visitor *visitor)
{
    lender->askers_present += !visitor->asked;
    lender->has_been_asked = true;
    visitor->asked = true;
}

void lender_dismiss(struct lender *lender, const struct visitor *visitor, const char *why)
{
    lender->askers_present -= visitor->asked;
    lender->asker_failed |= visitor->asked && visitor->failed;
    visitor_log(visitor, "%s", why);
}

bool lender_is_finished(const struct lender *lender)
{
    return lender->once && lender->has_been_asked && lender->askers_present == 0;
}

int lender_status(const struct lender *lender)
{
    return lender->asker_failed ? FAIL("the client was refused, or did not finish") : STATUS_OK;
}

void visitor_log(const struct visitor *visitor, const char *format, ...)
{
    char line[sizeof(struct escaped)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    report_message("client %ju: %s", (uintmax_t)visitor->number, line);
}

void visitor_refuse(struct visitor *visitor, const char *cause)
{
    visitor->failed = true;
    visitor_log(visitor, "refused: %s", cause);
}

int visitor_show(const struct visitor *visitor, const struct buffer *buffer, uint64_t bytes)
{
    char text[MAX_SHOWN];
    size_t shown = GW_MIN(bytes, sizeof text);

    int result = gw_copy(buffer->device, text, buffer->memory, shown);
    if (result < 0)
        return gw_fail(result, "cannot read the text: %s", gw_error());
    visitor_log(visitor, "%s memory holds: %s%s", device_name(buffer->device).text,
                escape(text, shown).text, shown < bytes ? "..." : "");
    return 0;
}
