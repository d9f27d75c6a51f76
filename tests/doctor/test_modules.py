# SPDX-License-Identifier: Apache-2.0
"""Made-up modulefiles, loaded and unloaded by the real Environment Modules."""

import shutil
import sys
from pathlib import Path

from fixture import BUILD
from patient import SKIP, Patient, main

INIT = Path("/usr/share/modules/init/bash")
# Each row is versions of one package, and no two rows are of the same.
PACKAGES = [
    ["gcc5/5.5.0", "gcc/9.2.0", "GCC/11.3.0", "compiler/gcc/8"],
    ["openmpi/gcc/64/1.10.7", "openmpi3-cuda10.2/3.1.4", "mpi/openmpi-x86_64", "gcc/9/openmpi/4"],
    ["cuda10.2/toolkit/10.2.89", "cuda/11.0", "devel/CUDA/12.1", "cuda9.2-toolkit/9.2"],
    ["cuda10.1/blas/10.1.243", "cuda10.2/blas/10.2.89"],
    ["hdf5-1.12.2-gcc-11.3.0-abcdefg", "hdf5/1.10.1/gcc/9", "hdf5/latest", "hdf5_18/1.8.21"],
    ["boost_1_70/1.70.0", "boost/1.81"],
    *[[name] for name in ("intel_2020_mkl/1", "intel_2020_mpi/2")],
    ["intel/mkl/2020", "intel/mkl/v2021"],
    ["binutils/.2.38", "binutils/.2.40"],
    ["mpich/3.4/gcc/9", "mpich/3.4/intel/19"],
    *[[name] for name in ("python3/3.8", "python3-numpy/1.2", "python3-scipy/1.2")],
    *[[name] for name in ("GCCcore/11.3.0", "gcc-runtime/13", "hdf4/4.2", "intel/compiler/2020")],
    *[[name] for name in ("py-numpy/1.2", "py-scipy/1.2", "tools/git", "tools/cmake", "shared")],
    *[[name] for name in ("fftw3/openmpi/gcc/64/3.3.8", "cudnn7.6-cuda10.2/7.6.5", "mpi/2021")],
]


class WithModules(Patient):
    def load(self, modules: dict[str, str]) -> None:
        self.write({f"modules/{name}": f"#%Module1.0\n{body}" for name, body in modules.items()})
        self.env["MODULEPATH"] = str(self.folder / "modules")
        self.prelude = f"source {INIT}; module load {' '.join(modules)}\n"


class Modules(WithModules):
    def toolkit(self, files: dict[str, object]) -> Path:
        root = self.folder / "toolkit"
        shutil.rmtree(root, ignore_errors=True)
        self.write({"bin/nvcc": "", **files}, root)
        return root

    def test_three_open_mpis_and_two_compilers(self) -> None:
        mpis = ["openmpi/gcc/64/1.10.7", "openmpi/cuda/64/3.1.4", "openmpi4/4.0.5"]
        self.load(dict.fromkeys(["gcc5/5.5.0", *mpis, "gcc/9.2.0", "hdf5/1.10.1"], ""))
        report = self.doctor()
        report.has("modules.versions", "warning", "3 versions of openmpi", *mpis)
        report.has("modules.versions", "warning", "gcc5/5.5.0, gcc/9.2.0", fix="unload gcc5/5.5.0 ")
        fixes = "\n".join(finding["fix"] for finding in report.of("modules.versions"))
        self.after_fix({"fix": fixes}).has("modules", "ok", "3 loaded")

    def test_the_ways_that_sites_name_modules(self) -> None:
        self.env["LOADEDMODULES"] = ":".join(name for row in PACKAGES for name in row)
        found = [f["saw"].split(": ")[1].split(", ") for f in self.doctor().of("modules.versions")]
        self.assertCountEqual(found, [row for row in PACKAGES if len(row) > 1])

    def test_what_is_filed_under_a_version_is_no_other_version(self) -> None:
        names = ["cuda/10.1", "cuda/10.1/cudnn/7.6", "apps/2021/hdf5/1.10", "apps/2021/fftw/3"]
        names += ["gcc/9/openmpi/4", "gcc/9/openmpi/4/hdf5/1.10", "gcc/9/openmpi/4/fftw/3"]
        self.env["LOADEDMODULES"] = ":".join([*names, "cuda/11.0"])
        report = self.doctor()
        self.assertEqual(len(report.of("modules.versions")), 1, report.text)
        fix = "unload cuda/10.1 cuda/10.1/cudnn/7.6 "
        report.has("modules.versions", "warning", "2 versions of cuda", fix=fix)

    def test_other_numbers_in_a_toolkits_name(self) -> None:
        versions = {
            "cudatoolkit/23.9_12.2": "12.2",
            "gcc/14.2/cuda/12.4": "12.4",
            "cuda/11.8.0_520.61.05": "11.8",
            "cuda90/toolkit/9.0.176": "9.0",
        }
        self.use_driver(LOADEDMODULES=":".join([*versions, "cuda/12/gcc/14.2"]))
        report = self.doctor()
        report.passes("modules.toolkit")
        for name, version in versions.items():
            report.has("modules.toolkit", "ok", f"CUDA {version} (module {name})")

    def test_odd_lists(self) -> None:
        self.env["LOADEDMODULES"] = "::/://:$(x)/1:$(x)/2:" + "y" * 5000
        self.doctor().has("modules.versions", "warning", "$(x)/1", fix="unload '$(x)/1'")
        self.env["LOADEDMODULES"] = ":".join(f"p{i // 2}/{i}" for i in range(9000))
        self.assertEqual(len(self.doctor().of("modules.versions")), 512)

    def test_a_toolkit_module_against_the_driver(self) -> None:
        root = self.toolkit({"include/cuda.h": "#define CUDA_VERSION 10020"})
        self.load({"cuda10.2/toolkit/10.2.89": f"prepend-path PATH {root}/bin"})
        self.use_driver("cuda")
        self.doctor().has("modules.toolkit", "ok", "10.2")
        self.use_driver("cuda-10.1")
        finding = self.doctor().has("modules.toolkit", "fault", "10.2", "up to 10.1")
        self.after_fix(finding).lacks("modules.toolkit")

    def test_a_toolkit_without_a_module(self) -> None:
        self.use_driver("cuda")
        self.env["CUDA_HOME"] = str(self.folder / "toolkit")
        for file, text, level, version in (
            ("include/cuda.h", "#define CUDA_VERSION 13000", "ok", "13.0"),
            ("version.json", '{"cuda" : {\n"version" : "13.1.20260101"', "warning", "13.1"),
            ("version.txt", "CUDA Version 14.0.1", "fault", "14.0"),
        ):
            self.toolkit({file: text})
            self.doctor().has("modules.toolkit", level, f"CUDA {version}")


class Stubs(WithModules):
    def setUp(self) -> None:
        super().setUp()
        self.stubs = self.folder / "lib64/stubs"
        self.stubs.mkdir(parents=True)
        shutil.copy(BUILD / "tests/doctor/libdoctor_stub.so", self.stubs / "libcuda.so")
        self.load({"cuda/12.0": f"prepend-path LD_LIBRARY_PATH {self.stubs}"})

    def test_a_stub_that_shadows_the_driver(self) -> None:
        self.write({"libcuda.so.1": self.stubs / "libcuda.so"}, self.stubs)
        self.use_driver()
        report = self.doctor()
        shadowed = f"shadows {BUILD}/fakes/cuda/libcuda.so.1"
        finding = report.has("gpu.stub", "fault", str(self.stubs), "module cuda/12.0", shadowed)
        report = self.after_fix(finding)
        report.passes("gpu.memory")
        report.lacks("gpu.stub")

    def test_a_stub_that_is_linked_in_beside_the_toolkits_libraries(self) -> None:
        self.write({"lib64/libcuda.so.1": self.stubs / "libcuda.so", "lib64/libcudart.so": ""})
        self.load({"cuda/12.0": f"prepend-path LD_LIBRARY_PATH {self.stubs.parent}"})
        self.use_driver()
        self.after_fix(self.doctor().has("gpu.stub", "fault", fix="rm ")).passes("gpu.memory")

    def test_a_stub_where_there_is_no_driver(self) -> None:
        self.write({"libcuda.so.1": self.stubs / "libcuda.so"}, self.stubs)
        self.doctor().has("gpu.stub", "note")

    def test_a_stub_under_the_linkers_name_only(self) -> None:
        self.use_driver()
        self.after_fix(self.doctor().has("gpu.stub", "warning", "libcuda.so")).lacks("gpu.stub")


if __name__ == "__main__":
    if not INIT.exists():
        print("skipped: the package environment-modules is missing", file=sys.stderr)
        sys.exit(SKIP)
    main()
