/* SPDX-License-Identifier: Apache-2.0 */
/* What a step has found, kept where it outlives the step's process. */
#ifndef GW_TOOLS_DOCTOR_FINDING_H
#define GW_TOOLS_DOCTOR_FINDING_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define FINDINGS_A_STEP 512
#define FINDING_TEXT_SIZE 1024

enum level {
    LEVEL_OK,
    LEVEL_NOTE,    /* worth knowing; nothing is wrong now */
    LEVEL_WARNING, /* transfers work, but slower than they could, or at a risk */
    LEVEL_FAULT,   /* something that is here cannot be used */
    LEVELS
};

struct finding {
    enum level level;
    char check[32];
    char saw[FINDING_TEXT_SIZE];
    char cost[FINDING_TEXT_SIZE];
    char fix[FINDING_TEXT_SIZE];
};

struct findings {
    char action[256];
    _Atomic int64_t action_began;
    bool finished;
    int count;
    struct finding all[FINDINGS_A_STEP];
};

/* Empties the list, and makes it the one that the calls below fill. */
void findings_begin(struct findings *list);

/* Names what is to blame if the step now hangs or crashes, and starts its time anew. */
void doctor_trying(const char *format, ...) GW_PRINTF(1, 2);

/* Adds a finding. The next two complete the latest. */
void doctor_saw(enum level level, const char *check, const char *format, ...) GW_PRINTF(3, 4);
void doctor_cost(const char *format, ...) GW_PRINTF(1, 2);
/* One line for the shell, with any advice after a #. Names go through doctor_quote. */
void doctor_fix(const char *format, ...) GW_PRINTF(1, 2);

/* Makes faults of the step's warnings so far: they have left nothing that works. */
void doctor_escalate(void);

/* One word for the shell, of printable ASCII only. */
struct shell_word {
    char text[FINDING_TEXT_SIZE + 8]; /* so a word that was cut fits in no fix */
};
struct shell_word doctor_quote(const char *text);

/* Adds to a list in a buffer of FINDING_TEXT_SIZE, after `separator` unless it is the first. */
void doctor_append(char *list, const char *separator, const char *format, ...) GW_PRINTF(3, 4);

#endif
