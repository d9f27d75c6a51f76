/* SPDX-License-Identifier: Apache-2.0 */
/* PCI devices, as folders under /sys. */
#ifndef GW_TOOLS_DOCTOR_PCI_H
#define GW_TOOLS_DOCTOR_PCI_H

#include "tools/doctor/files.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

enum { PCI_NETWORK = 0x02, PCI_DISPLAY = 0x03, PCI_ACCELERATOR = 0x12 };
#define PCI_COPROCESSOR 0x0b40

/* A bridge is a device too; the top of a hierarchy, such as pci0000:00, is not. */
bool pci_is_device(const char *folder);

/* The base class and the subclass, a byte each. */
int pci_class(const char *folder);

/* Says that a card runs on fewer lanes than it has. `address` is of its slot's end of the link. */
void pci_report_narrow(const char *name, const char *address, int lanes, int most);

/* Empty for none. */
struct page pci_driver(const char *folder);

/* Kept for virtual machines: held by a stub driver, or a virtual function with no driver. */
bool pci_is_set_aside(const char *folder);

#endif
