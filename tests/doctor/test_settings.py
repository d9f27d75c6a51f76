# SPDX-License-Identifier: Apache-2.0
"""What NCCL and UCX have been told and gpuwire has not, and gpuwire's own variables."""

from patient import Patient, main

MISSING = "settings.missing"


class Settings(Patient):
    def add_nics(self) -> None:
        for number, name in enumerate(("mlx5_0", "mlx5_1", "mlx5_10", "mlx5_2")):
            port = self.add_nic(name, f"0000:c{number}:00.0")
            self.write({"pkeys/0": "0x7fff", "pkeys/1": "0x8123"}, port)
        self.write({"state": "1: DOWN"}, port)

    def fixes(self, **variables: str) -> list[str]:
        before = self.env
        self.env = before | variables
        report = self.doctor()
        self.env = before
        return [
            f["fix"].removeprefix("export GPUWIRE_").replace("'", "") for f in report.of(MISSING)
        ]

    def test_nothing_is_said_of_what_is_unset_or_left_to_the_library(self) -> None:
        self.add_nics()
        self.env |= {"NCCL_IB_GID_INDEX": "-1", "UCX_IB_SL": "auto", "UCX_NET_DEVICES": "all"}
        self.env |= {"NCCL_IB_DISABLE": "0", "UCX_IB_PKEY": "auto", "NCCL_IB_TC": ""}
        self.doctor().lacks(MISSING, "settings.other", "settings.own")

    def test_the_fix_gives_gpuwire_the_setting(self) -> None:
        self.env["NCCL_IB_TC"] = "106"
        self.doctor().has(MISSING, "note", "NCCL_IB_TC is 106")
        self.add_nics()
        finding = self.doctor().has(MISSING, "warning", "GPUWIRE_RDMA_TRAFFIC_CLASS is not set")
        report = self.after_fix(finding)
        report.passes(MISSING)
        report.has("settings.own", "ok", "GPUWIRE_RDMA_TRAFFIC_CLASS=106")

    def test_each_value_is_put_as_gpuwire_takes_it(self) -> None:
        self.add_nics()
        theirs = {
            "NCCL_IB_GID_INDEX=3": "RDMA_GID=3",
            "NCCL_IB_ADDR_RANGE=10.1.0.0/16": "RDMA_GID=10.1.0.0/16",
            "UCX_IB_SL=5": "RDMA_SERVICE_LEVEL=5",
            "NCCL_IB_PKEY=1": "RDMA_PKEY=0x8123",
            "UCX_IB_PKEY=0x123": "RDMA_PKEY=0x123",
            "NCCL_IB_QPS_PER_CONNECTION=16": "RDMA_QUEUE_PAIRS=8",
            "NCCL_NET_GDR_LEVEL=LOC": "RDMA_GPUDIRECT=off",
            "NCCL_DMABUF_ENABLE=0": "RDMA_GPUDIRECT=peer-memory",
            "NCCL_IB_DISABLE=1": "TRANSPORT=tcp",
            "NCCL_SOCKET_IFNAME==lo": "INTERFACE=lo",
        }
        variables = dict(setting.split("=", 1) for setting in theirs)
        self.assertEqual(self.fixes(**variables), list(theirs.values()))

    def test_lists_of_devices_become_the_active_ports_that_they_mean(self) -> None:
        self.add_nics()
        for nccl, nccls, ucx, ucxs in (
            ("mlx5_1", "mlx5_1:1,mlx5_10:1", "mlx5_1:1", "mlx5_1:1"),
            ("=mlx5_1:1,mlx5_0:2", "mlx5_1:1", "^mlx5_0:1", "mlx5_1:1,mlx5_10:1"),
            ("^=mlx5_1", "mlx5_0:1,mlx5_10:1", "mlx5_0:1,mlx5_2:1", "mlx5_0:1"),
        ):
            fixes = self.fixes(NCCL_IB_HCA=nccl, UCX_NET_DEVICES=ucx)
            self.assertEqual(fixes[:2], [f"RDMA_DEVICES={nccls}", f"RDMA_DEVICES={ucxs}"])
        self.assertIn("matches nothing", self.fixes(NCCL_IB_HCA="bnxt")[0])

    def test_a_file_of_settings_counts_and_its_text_stays_text(self) -> None:
        self.write({".nccl.conf": "# NCCL_IB_TC=1\r\nNCCL_IB_SL=$(touch x)\r"})
        (finding,) = self.doctor().of(MISSING)
        self.assertIn("NCCL_IB_SL is $(touch x) in", finding["saw"])
        self.after_fix(finding).has("settings.own", "fault", "$(touch x)")
        self.assertFalse((self.folder / "x").exists())

    def test_the_rest_are_listed(self) -> None:
        self.env |= {"NCCL_IB_TIMEOUT": "22", "UCX_TLS": "rc", "NCCL_DEBUG": "INFO"}
        finding = self.doctor().has("settings.other", "note", "NCCL_IB_TIMEOUT", "UCX_TLS")
        self.assertNotIn("NCCL_DEBUG", finding["saw"])

    def test_a_bad_variable_of_our_own(self) -> None:
        self.env["GPUWIRE_LANES"] = "many"
        finding = self.doctor().has("settings.own", "fault", 'GPUWIRE_LANES is "many"')
        self.after_fix(finding).lacks("settings.own")

    def test_a_misspelt_variable_is_named(self):
        self.env |= {"GPUWIRE_ENCRYPTION": "on", "GPUWIRE_LANES": "2"}
        self.doctor().has("settings.own", "fault", "did you mean GPUWIRE_ENCRYPT?")

    def test_an_unknown_variable_is_named(self):
        self.env |= {"GPUWIRE_SECURE": "on", "GPUWIRE_LANES": "2"}
        self.doctor().has("settings.unknown", "warning", "no variable named GPUWIRE_SECURE")


if __name__ == "__main__":
    main()
