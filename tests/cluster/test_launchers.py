# SPDX-License-Identifier: Apache-2.0
"""gpuwire check under a real Slurm, Open MPI and MPICH's Hydra."""

import json
import os
import shlex
import sys
import tempfile
import unittest

from fixture import LIMIT_S, SOURCE, STAND_IN, Case
from job import CHECK, FAULTY, RANKS, Job, marked, need

MPIRUN = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe")
SRUN = ("srun", "--overlap")
JSON = (*CHECK, "--json")


class Launchers(Job):
    def setUp(self):
        Case.setUp(self)  # the lab's own variables must stay

    def launch(self, *command, status=0):
        return self.finish(self.start(*command), status)[0]

    def expect_job(self, out, launcher, hosts):
        result = json.loads(out)
        self.expect(result, ok=True, launcher=launcher)
        self.assertEqual([rank["host"] for rank in result["ranks"]], hosts.split())
        self.expect_all_passed(result, len(result["ranks"]))
        return result

    def sbatch(self, script, *options):
        out = self.folder / "batch.out"
        self.launch("sbatch", "--wait", "-o", str(out), "-D", str(self.folder), *options, script)
        return out.read_text()

    def test_srun_gives_each_rank_its_gpu(self):
        self.env |= {"LD_LIBRARY_PATH": STAND_IN["LD_LIBRARY_PATH"], "FAKE_GPUS": "2"}
        out = self.launch(*SRUN, "-N2", "--ntasks-per-node=2", "--gres=gpu:2", *JSON)
        result = self.expect_job(out, "slurm", "n1 n1 n2 n2")
        self.assertEqual([rank["device"] for rank in result["ranks"]], 2 * ["cuda:0", "cuda:1"])

    def test_srun_needs_no_shared_folder_nor_slurm_20s_variables(self):
        self.env |= {"GPUWIRE_KEY": "k" * 20, "XDG_CONFIG_HOME": "", "HOME": ""}
        out = self.launch(*SRUN, "-N2", "--mpi=pmi2", "env", "-u", "SLURM_STEP_ID", *JSON)
        self.expect_job(out, "slurm", "n1 n2")

    def test_two_jobs_at_once_on_one_node(self):
        for launcher, command, host in (
            ("slurm", (*SRUN, "-w", "n2", "-n2"), "n2"),
            ("openmpi", (*MPIRUN, "-n", "2"), "ctl"),
            ("hydra", ("mpiexec.hydra", "-n", "2"), "ctl"),
        ):
            with self.subTest(launcher):
                # Open MPI's own folders collide if two runs make them at once.
                apart = [f"TMPDIR={tempfile.mkdtemp(dir=self.folder)}" for _ in range(2)]
                jobs = [self.start("env", folder, *command, *JSON) for folder in apart]
                for job in jobs:
                    # Hydra dies of SIGPIPE if its stdin ends just as its ranks do.
                    job.wait(LIMIT_S)
                    self.expect_job(self.finish(job)[0], launcher, f"{host} {host}")

    def test_in_a_batch_job(self):
        check = shlex.join(JSON)
        script = self.folder / "job"
        script.write_text(f"""#!/bin/sh
            {check} >alone
            {shlex.join(MPIRUN)} --map-by node -n 3 {check} >mpirun
            srun --overlap -N1 -n2 -w n2 {check} >step0 &
            srun --overlap -N1 -n2 -w n2 {check} >step1
            wait""")
        self.sbatch(str(script), "-N2", "--ntasks-per-node=2")
        self.assertIn("script or shell", json.loads((self.folder / "alone").read_text())["error"])
        self.expect_job((self.folder / "mpirun").read_text(), "openmpi", "n1 n2 n1")
        for step in ("step0", "step1"):
            self.expect_job((self.folder / step).read_text(), "slurm", "n2 n2")

    def test_the_examples(self):
        programs = self.folder / "bin"
        programs.mkdir()
        (programs / "gpuwire").symlink_to(FAULTY)
        self.env["PATH"] = f"{programs}:{self.env['PATH']}"
        out = self.sbatch(str(SOURCE / "examples/check.sbatch"))
        self.assertRegex(out, r"\nok +2 of 2 pairs")
        self.assertEqual(len(list(self.folder.glob("gpuwire-check-*.html"))), 1)
        self.assertIn("rank 0 of 2 got: hello from rank 1", self.launch(*SRUN, "-N2", RANKS))

    def test_a_dead_rank_is_named_before_the_launcher_ends_the_job(self):
        for launcher, rank in ((SRUN, "SLURM_PROCID"), (MPIRUN, "PMIX_RANK")):
            with self.subTest(launcher[0]):
                pick = f'[ "${rank}" != 2 ] || export FAULT=die; exec "$@"'
                command = ("-n", "3", "sh", "-c", pick, "sh", *JSON)
                out = self.launch(*launcher, *command, status=137)
                result = json.loads(next(line for line in out.splitlines() if line[0] == "{"))
                self.assertRegex(result["error"], r"^rank 2 \(\w+\) is lost")
                self.assertTrue(marked(result, "ok"))


if __name__ == "__main__":
    if "LAB_DIR" not in os.environ:
        need(MPIRUN[0], "mpiexec.hydra")
        lab = str(SOURCE / "tests/lab/slurm-lab")
        os.execv(lab, [lab, sys.executable, "-B", *sys.argv])
    unittest.main()
