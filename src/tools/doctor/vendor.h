/* SPDX-License-Identifier: Apache-2.0 */
/* What a vendor's cards look like from outside its runtime, and the commands that mend them. */
#ifndef GW_TOOLS_DOCTOR_VENDOR_H
#define GW_TOOLS_DOCTOR_VENDOR_H

#include "tools/doctor/checks.h"

struct vendor {
    const char *name;
    int pci_vendor;
    const char *device_file;
    const char *kernel_module;
    const char *visible[4]; /* variables that hide cards, up to NULL */
    const char *tool;       /* lists the cards and who uses them */
    const char *docker_option;
    const char *apptainer_option;
    const char *runtime_fix;
    const char *gpu_direct_fix;
};

const struct vendor *vendor_of(enum gw_memory kind);

/* The vendor's cards on the PCI bus, but for those set aside for virtual machines. */
struct vendor_cards {
    int count;
    char addresses[FINDING_TEXT_SIZE];
    char driverless[FINDING_TEXT_SIZE]; /* those that the vendor's kernel driver does not have */
};
struct vendor_cards vendor_find_cards(const struct vendor *vendor);
bool vendor_any_has_cards(void);

/*
 * Looks at the libcuda that the process has tried to start, and notes its version. True if it has
 * said why that does not work.
 */
bool nvidia_examine(struct checks *checks, const char *library, bool has_cards);

#endif
