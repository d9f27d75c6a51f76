# SPDX-License-Identifier: Apache-2.0
"""Drivers and runtimes, on the stand-ins."""

import grp
import os
import shutil
import signal
import time
from pathlib import Path

from fixture import BUILD, GPUWIRE, wait_for
from patient import AS_USER, GPU, NVIDIA, Patient, Report, main

PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.135  Fri Jan 10 20:00:00 2025"
OPEN = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.82.07  Release Build  (a@b)"
# The PCI vendor and class, and the variable that the fix names.
OTHERS = {
    "rocm": (0x1002, 0x120000, "ROCM_PATH"),
    "dcu": (0x1D94, 0x0B4000, "DTK_HOME"),
    "mlu": (0xCABC, 0x120000, "NEUWARE_HOME"),
}


class Runtimes(Patient):
    def test_sound_gpus(self) -> None:
        self.use_driver(FAKE_GPUS="2")
        self.add_gpu()
        self.write({"driver/nvidia/version": OPEN})
        report = self.doctor()
        report.has("gpu.runtime", "ok", "fakes/cuda/libcuda.so.1", "2 GPUs")
        report.has("gpu.mismatch", "ok", "580.82.07", "13.0")
        report.has("gpu.memory", "ok", "cuda:1")
        report.has("transfer.local", "ok", "cuda:0", "local, direct")
        report.passes("gpu.memory", "gpu.monitor")
        report.lacks("gpu.stub", "gpu.hidden", "gpu.busy", "gpu.permission", "gpu.kernel-driver")
        report.lacks("gpu.unseen", "gpu.fabric-manager", "step.hung", "step.crashed")

    def test_the_other_vendors(self) -> None:
        for kind, (vendor, pci_class, variable) in OTHERS.items():
            with self.subTest(kind):
                self.add_pci(GPU, vendor, pci_class, "some_driver")
                self.env.pop("LD_LIBRARY_PATH", None)
                report = self.doctor()
                report.has("gpu.runtime", "warning", GPU, f"{variable}: not set", fix=variable)
                self.use_driver(kind)
                report = self.doctor()
                report.has("gpu.memory", "ok", f"{kind}:0")
                report.has("transfer.local", "ok", f"{kind}:0")
                report.passes("gpu.runtime", "gpu.monitor", "direct.support")
                report.lacks("gpu.mismatch", "gpu.stub")

    def test_what_is_no_gpu_of_this_host_is_passed_over(self) -> None:
        self.add_pci("0000:01:00.1", NVIDIA, 0x040300)  # sound
        self.add_pci("0000:02:00.0", 0x1D94, 0x060000)  # a Hygon CPU's bridge
        self.add_gpu(driver="vfio-pci")
        self.add_gpu("0000:03:00.0", driver="pci-stub")
        self.write({"physfn": ""}, self.add_gpu("0000:04:00.4", driver=""))
        self.doctor().lacks("gpu.runtime")

    def test_one_card_of_two_is_lost(self) -> None:
        self.use_driver()
        self.add_gpu()
        card = self.add_gpu("0000:e1:00.0")
        self.doctor().has("gpu.unseen", "warning", "only 1 of the 2")
        self.env["CUDA_VISIBLE_DEVICES"] = "0"
        self.doctor().lacks("gpu.unseen")
        (card / "driver").unlink()
        self.doctor().has("gpu.kernel-driver", "warning", "0000:e1:00.0")

    def test_a_variable_that_is_meant_for_another_vendor(self) -> None:
        self.use_driver("rocm", HIP_VISIBLE_DEVICES="0")
        self.add_pci(GPU, *OTHERS["rocm"][:2], "amdgpu")
        report = self.doctor()
        report.passes("gpu.memory", "gpu.none")
        report.lacks("gpu.hidden")

    def test_a_container_without_the_runtime(self) -> None:
        self.add_gpu()
        self.env["container"] = "podman"
        self.doctor().has("gpu.runtime", "warning", "libcuda.so.1", fix="--gpus all")
        self.env["APPTAINER_CONTAINER"] = "image.sif"
        self.doctor().has("gpu.runtime", "warning", fix="apptainer exec --nv")

    def test_a_library_that_does_not_load_or_is_too_old(self) -> None:
        self.env["LD_LIBRARY_PATH"] = str(self.folder)
        self.write({"libcuda.so.1": "no library"})
        self.doctor().has("gpu.runtime", "fault", "cannot load", fix="LD_LIBRARY_PATH")
        self.write({"libcuda.so.1": BUILD / "libgpuwire.so"})
        self.doctor().has("gpu.runtime", "fault", "lacks cuInit", fix="ldd ")

    def test_a_driver_that_does_not_start(self) -> None:
        self.use_driver(FAKE_INIT_ERROR="999")
        self.write({"driver/nvidia/version": OPEN})
        self.doctor().has("gpu.permission", "fault", "nvidia-uvm", fix="nvidia-modprobe -u")
        self.write({"dev/nvidia-uvm": ""})
        self.doctor().has("gpu.runtime", "fault", "error 999", fix="dmesg")
        self.use_driver(FAKE_INIT_ERROR="802")
        self.doctor().has("gpu.fabric-manager", "fault", fix="nvidia-fabricmanager")

    def test_a_library_of_another_version_than_the_kernels(self) -> None:
        library = self.folder / "compat/libcuda.so.535.54.03"
        self.write({"compat/libcuda.so.1": library, "driver/nvidia/version": PROPRIETARY})
        shutil.copy(BUILD / "fakes/cuda/libcuda.so.1", library)
        self.env["LD_LIBRARY_PATH"] = str(library.parent)
        self.doctor().passes("gpu.mismatch")  # forward compatibility
        for error in ("803", "804", "999"):
            self.env["FAKE_INIT_ERROR"] = error
            self.doctor().has("gpu.mismatch", "fault", "535.54.03", "550.135", fix="/compat")

    def test_the_only_library_stays_on_the_path(self) -> None:
        library = self.folder / "current/libcuda.so.580.82.07"
        self.write({"current/libcuda.so.1": library, "driver/nvidia/version": PROPRIETARY})
        shutil.copy(BUILD / "fakes/cuda/libcuda.so.1", library)
        self.env |= {"LD_LIBRARY_PATH": str(library.parent), "FAKE_INIT_ERROR": "803"}
        self.doctor().has("gpu.mismatch", "fault", fix="reboot")
        self.env["LD_LIBRARY_PATH"] += f":{BUILD}/fakes/cuda"
        self.doctor().has("gpu.mismatch", "fault", fix=f"-e {library.parent} ")

    def test_no_monitoring_library(self) -> None:
        self.write({"alone/libcuda.so.1": BUILD / "fakes/cuda/libcuda.so.1"})
        self.env["LD_LIBRARY_PATH"] = str(self.folder / "alone")
        self.doctor().has("gpu.monitor", "warning", "libnvidia-ml")


class NoneShown(Patient):
    def setUp(self) -> None:
        super().setUp()
        self.use_driver(FAKE_GPUS="0")

    def test_a_login_node_with_the_library_and_no_card(self) -> None:
        self.doctor().has("gpu.none", "ok", "NVIDIA", "sees no GPU")

    def test_hidden_by_a_variable(self) -> None:
        self.use_driver(FAKE_GPUS="1", CUDA_VISIBLE_DEVICES="7")
        self.add_gpu()
        finding = self.doctor().has("gpu.hidden", "warning", 'CUDA_VISIBLE_DEVICES is "7"')
        self.after_fix(finding).passes("gpu.memory")

    def test_a_card_without_its_kernel_driver(self) -> None:
        self.add_gpu(driver="nouveau")
        self.env["CUDA_VISIBLE_DEVICES"] = "0"  # which is not to blame
        self.doctor().has("gpu.kernel-driver", "fault", GPU, "nouveau", fix="modprobe nvidia")

    def test_a_device_file_that_is_closed_to_the_user(self) -> None:
        self.add_gpu()
        (self.folder / "dev/nvidiactl").chmod(0)
        self.prelude = AS_USER
        self.doctor().has("gpu.permission", "fault", "denied", fix="chmod a+rw /dev/nvidiactl")
        os.chown(self.folder / "dev/nvidiactl", 12345, grp.getgrnam("video").gr_gid)
        (self.folder / "dev/nvidiactl").chmod(0o660)
        self.doctor().has("gpu.permission", "fault", "denied", fix="usermod -aG video ")

    def test_a_variable_where_the_bus_shows_no_card(self) -> None:
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        self.doctor().has("gpu.hidden", "note", "NVIDIA")

    def test_either_of_cambricons_variables(self) -> None:
        self.use_driver("mlu")
        for variable in ("MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES"):
            self.env[variable] = ""
            self.doctor().has("gpu.hidden", "note", "Cambricon", variable)

    def test_a_card_that_is_withheld_or_lost(self) -> None:
        self.add_gpu()
        self.doctor().has("gpu.unseen", "fault", GPU)
        self.env["SLURM_JOB_ID"] = "7"
        self.doctor().has("gpu.unseen", "warning", GPU, fix="--gres")


class Misbehaviour(Patient):
    def meddle(self, call: str, error: int) -> Report:
        self.use_driver(MEDDLER_CALL=call, MEDDLER_ERROR=str(error))
        self.env["ASAN_OPTIONS"] = self.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        self.prelude = f"LD_PRELOAD={BUILD}/tests/doctor/libdoctor_meddler.so"
        return self.doctor()

    def test_copies_that_fail(self) -> None:
        report = self.meddle("cuMemcpyAsync", 999)
        report.has("gpu.memory", "fault", "cuda:0", "cuMemcpyAsync")
        self.assertEqual(len(report.of("transfer.local")), 1)
        report.has("gpu.health", "ok", "cuda:0")  # which might have said why

    def test_a_full_gpu_is_not_broken(self) -> None:
        for call in ("cuMemAlloc_v2", "cuDevicePrimaryCtxRetain"):
            self.meddle(call, 2).has("gpu.busy", "warning", "cuda:0")

    def test_a_gpu_in_exclusive_mode_is_not_broken(self) -> None:
        self.env["MEDDLER_COMMAND"] = "serve"
        report = self.meddle("cuDevicePrimaryCtxRetain", 101)
        report.has("transfer.local", "note", "cuda:0 takes no second process")

    def test_a_slower_path_between_processes(self) -> None:
        self.meddle("cuIpcGetMemHandle", 801).has("transfer.local", "warning", "cuda:0", "staged")

    def test_copies_between_gpus_that_fail(self) -> None:
        self.env |= {"FAKE_GPUS": "2", "FAKE_PEER_ACCESS": "1"}
        self.env["MEDDLER_AFTER"] = "4"  # so that each GPU's own two copies pass
        report = self.meddle("cuMemcpyAsync", 999)
        report.has("transfer.peer-access", "fault", "cuda:1 to cuda:0", "cuMemcpyAsync")

    def test_a_driver_that_crashes(self) -> None:
        self.use_driver("cuda", FAKE_GPUS="a setting that makes it abort")
        report = self.doctor()
        report.has("step.crashed", "fault", "starting NVIDIA's runtime", "Aborted")
        report.has("key", "note")

    def test_a_driver_that_hangs(self) -> None:
        self.use_driver(FAKE_COPY_DELAY_US="2000000000")
        report = self.doctor("--timeout=5s")
        report.has("step.hung", "fault", "cuda:0", "5 s")
        report.has("key", "note")

    def test_a_doctor_that_was_suspended_finds_the_same(self) -> None:
        self.use_driver()
        self.prelude = "exec setsid"
        doctor = self.launch("--json", "--timeout=10s")
        children = Path(f"/proc/{doctor.pid}/task/{doctor.pid}/children")

        def stop_within_a_step() -> bool:
            if os.getpgid(doctor.pid) != doctor.pid:
                return False
            os.killpg(doctor.pid, signal.SIGCONT)
            os.killpg(doctor.pid, signal.SIGSTOP)
            return bool(children.read_text())

        wait_for(stop_within_a_step, "a step")
        time.sleep(11)
        doctor.send_signal(signal.SIGCONT)
        time.sleep(0.3)  # the doctor looks at its clock before the step can end
        os.killpg(doctor.pid, signal.SIGCONT)
        suspended, usual = (
            [(finding["check"], finding["level"]) for finding in report.all]
            for report in (self.read(doctor), self.doctor())
        )
        self.assertEqual(suspended, usual)

    def test_a_hung_step_dies_with_the_doctor(self) -> None:
        self.use_driver(FAKE_COPY_DELAY_US="2000000000")
        doctor = self.start(GPUWIRE, "doctor")
        children = Path(f"/proc/{doctor.pid}/task/{doctor.pid}/children")
        wait_for(children.read_text, "the first step")
        program = Path("/proc", children.read_text().strip(), "exe")
        doctor.kill()
        wait_for(lambda: not os.path.exists(program), "the step's end")


if __name__ == "__main__":
    main()
