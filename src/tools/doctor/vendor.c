/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/doctor/vendor.h"

#include "base/numbers.h"
#include "memory/vendor/pci.h"
#include "tools/doctor/pci.h"

#include <string.h>

#define KFD_DOCKER "--device /dev/kfd --device /dev/dri"
#define P2PDMA_FIX                                                                            \
    "grep -E 'PCI_P2PDMA|DMABUF_MOVE_NOTIFY' /boot/config-$(uname -r)  # dmabuf needs both, " \
    "Linux 5.12 and rdma-core 34; peer memory needs the network card vendor's drivers"

static const struct vendor vendors[] = {
    [GW_MEMORY_CUDA] =
        {
            .name = "NVIDIA",
            .pci_vendor = 0x10de,
            .device_file = "/dev/nvidiactl",
            .kernel_module = "nvidia",
            .visible = {"CUDA_VISIBLE_DEVICES"},
            .tool = "nvidia-smi",
            .docker_option = "--gpus all",
            .apptainer_option = "--nv",
            .runtime_fix = "ldconfig -p | grep libcuda.so.1  # it comes with the driver, not the "
                           "toolkit: install NVIDIA's driver package",
            .gpu_direct_fix =
                "sudo modprobe nvidia_peermem  # that needs MLNX_OFED or DOCA; dmabuf "
                "needs NVIDIA's open kernel modules, Linux 5.12 and rdma-core 34; "
                "GeForce cards have neither",
        },
    [GW_MEMORY_ROCM] =
        {
            .name = "AMD",
            .pci_vendor = GW_PCI_AMD,
            .device_file = "/dev/kfd",
            .kernel_module = "amdgpu",
            .visible = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"},
            .tool = "rocm-smi",
            .docker_option = KFD_DOCKER,
            .apptainer_option = "--rocm",
            .runtime_fix = "export ROCM_PATH=/opt/rocm  # wherever ROCm is; or module load rocm",
            .gpu_direct_fix = P2PDMA_FIX,
        },
    [GW_MEMORY_DCU] =
        {
            .name = "Hygon",
            .pci_vendor = GW_PCI_HYGON,
            .device_file = "/dev/kfd",
            .kernel_module = "hycu",
            .visible = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"},
            .tool = "hy-smi",
            .docker_option = KFD_DOCKER,
            .apptainer_option = "--bind /opt/dtk,/opt/hyhal",
            .runtime_fix = "export DTK_HOME=/opt/dtk  # wherever DTK is; or module load dtk",
            .gpu_direct_fix = P2PDMA_FIX,
        },
    [GW_MEMORY_MLU] =
        {
            .name = "Cambricon",
            .pci_vendor = 0xcabc,
            .device_file = "/dev/cambricon_ctl",
            .kernel_module = "cambricon-drv",
            .visible = {"CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES"},
            .tool = "cnmon",
            .docker_option = "--device /dev/cambricon_ctl --device /dev/cambricon_dev0",
            .apptainer_option = "--bind /usr/local/neuware",
            .runtime_fix = "export NEUWARE_HOME=/usr/local/neuware  # wherever Neuware is",
            .gpu_direct_fix = "ls /sys/kernel/mm/memory_peers  # the card's peer-memory module "
                              "should be listed; dmabuf needs Linux 5.12 and rdma-core 34",
        },
};

const struct vendor *vendor_of(enum gw_memory kind)
{
    return &vendors[kind];
}

struct vendor_cards vendor_find_cards(const struct vendor *vendor)
{
    struct vendor_cards cards = {0};

    for (struct folder_walk card = {0}; folder_next(&card, PCI_DEVICES);) {
        if (sysfs_number(card.path.text, "vendor") != vendor->pci_vendor)
            continue;
        int class = pci_class(card.path.text);
        struct page driver = pci_driver(card.path.text);
        if ((class >> 8 != PCI_DISPLAY && class >> 8 != PCI_ACCELERATOR &&
             class != PCI_COPROCESSOR) ||
            pci_is_set_aside(card.path.text))
            continue;
        cards.count++;
        doctor_append(cards.addresses, ", ", "%s", card.name);
        if (!driver.text[0] || strcmp(driver.text, "nouveau") == 0 ||
            strcmp(driver.text, "radeon") == 0)
            doctor_append(cards.driverless, ", ", "%s (%s)", card.name,
                          driver.text[0] ? driver.text : "none");
    }
    return cards;
}

bool vendor_any_has_cards(void)
{
    for (size_t kind = GW_MEMORY_HOST + 1; kind < GW_COUNT(vendors); kind++)
        if (vendor_find_cards(&vendors[kind]).count > 0)
            return true;
    return false;
}
