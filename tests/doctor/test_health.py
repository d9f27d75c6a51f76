# SPDX-License-Identifier: Apache-2.0
"""What GPUs say of their health, and their peer access, on the stand-ins."""

from patient import Patient, main

PROBLEMS = ("gpu.ecc", "gpu.retired", "gpu.throttle", "gpu.nvlink", "pci.width")


class Health(Patient):
    def test_one_sick_card_of_two(self) -> None:
        self.use_driver(FAKE_GPUS="2", FAKE_ECC_ERRORS="3", FAKE_RETIRED="2", FAKE_RETIREMENT="1")
        self.env |= {"FAKE_THROTTLE": "72", "FAKE_PCIE_LANES": "8", "FAKE_NVLINKS_DOWN": "2"}
        self.write({"current_link_width": 8, "max_link_width": 16}, self.add_gpu("0000:e1:00.0"))
        report = self.doctor()
        sound = "0 uncorrected ECC errors, 0 remapped rows, no throttling, 16 PCIe lanes, 12 NVLinks"
        report.has("gpu.health", "ok", f"cuda:0 has {sound}")
        report.has("gpu.ecc", "fault", "cuda:1 has had 3 uncorrected", fix="ECC -i 0000:e1:00.0")
        report.has("gpu.retired", "warning", "cuda:1", "waits for a reset", "2 remapped rows")
        report.has("gpu.throttle", "warning", "cuda:1 is throttled by heat")
        report.has("pci.width", "warning", "cuda:1 runs on 8 of its 16")
        report.has("gpu.nvlink", "warning", "cuda:1 has 2 of its 12 NVLinks down")
        self.assertEqual([len(report.of(c)) for c in ("gpu.health", *PROBLEMS)], 6 * [1])

    def test_what_a_sound_card_may_have_is_a_note(self) -> None:
        self.use_driver(FAKE_RETIRED="1", FAKE_THROTTLE="4", FAKE_NVLINKS_DOWN="12")
        report = self.doctor()
        report.has("gpu.retired", "note", "1 remapped row")
        report.has("gpu.throttle", "note", "power cap")
        report.has("gpu.nvlink", "note", "12 of its 12")

    def test_a_narrow_link_where_the_bus_is_hidden_and_a_card_cut_off_from_the_rest(self) -> None:
        self.use_driver(FAKE_GPUS="2", FAKE_PCIE_LANES="4", FAKE_NVLINKS_DOWN="12")
        self.env |= {"FAKE_RETIREMENT": "2", "FAKE_THROTTLE": "136"}
        report = self.doctor()
        report.has("pci.width", "warning", "cuda:1 runs on 4 of its 16")
        report.has("gpu.nvlink", "warning", "cuda:1 has 12 of its 12")
        report.has("gpu.retired", "fault", "failed to take out of use", fix="ROW_REMAPPER")
        report.has("gpu.throttle", "warning", "brake")

    def test_retired_pages_of_older_cards_and_of_amds(self) -> None:
        for driver, tool in (("cuda-10.1", "PAGE_RETIREMENT"), ("rocm", "rocm-smi")):
            self.use_driver(driver, FAKE_RETIRED="3", FAKE_RETIREMENT="1", FAKE_ECC_ERRORS="1")
            report = self.doctor()
            report.has("gpu.retired", "warning", "waits for a reset", "3 retired pages", fix=tool)
            report.has("gpu.ecc", "fault", "1 uncorrected ECC error ")

    def test_health_that_is_unknown_is_not_called_sound(self) -> None:
        self.use_driver("mlu")
        self.doctor().has("gpu.health", "note", "mlu:0 is unknown")
        self.use_driver(FAKE_MONITOR_ERROR="9")
        self.doctor().has("gpu.health", "note", "cuda:0 is unknown", "Driver Not Loaded")


class PeerAccess(Patient):
    def test_gpus_with_it_and_without(self) -> None:
        for driver in ("cuda", "rocm"):
            self.use_driver(driver, FAKE_GPUS="3", FAKE_PEER_ACCESS="1")
            self.doctor().has("transfer.peer-access", "ok", "all 6 ordered pairs")
            self.use_driver(driver, FAKE_PEER_ACCESS="0")
            pairs = ("6 of 6", "no peer access", f"{driver}:2 to {driver}:1")
            self.doctor().has("transfer.peer-access", "warning", *pairs)


if __name__ == "__main__":
    main()
