"""The set-up scripts, with stand-ins on PATH for the programs that would change this machine or need a GPU."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOUR_GPUS = 'if [ $# = 0 ]; then echo "| CUDA Version: 13.0 |"; else printf "GPU-%s\\n" a b c d; fi'


class Scripts(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.stand_in("dpkg-query", "printf installed")
        self.stand_in("nvidia-smi", "exit 9")
        self.stand_in("apt-get", 'echo "apt-get $*"')
        self.stand_in("sudo", "exit 1")
        self.stand_in("cmake", "true")
        self.stand_in("mpirun", 'printf "<%s>" "$@"')

    def stand_in(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def script(self, name, *arguments, **settings):
        environment = {"PATH": f"{self.folder}:{os.defpath}", "CUDA_HOME": str(self.folder), **settings}
        command = [ROOT / "scripts" / name, *arguments]
        return subprocess.run(command, env=environment, input="", capture_output=True, text=True, check=False)

    def lack(self, *packages):
        self.stand_in("dpkg-query", f'case "$4" in {"|".join(packages)}) exit 1;; esac; printf installed')

    def test_run_starts_two_ranks_without_a_gpu_and_passes_arguments_on(self):
        launched = self.script("run", "--filter", "a b|$c").stdout
        self.assertTrue(launched.startswith("<-np><2>"), launched)
        self.assertTrue(launched.endswith("rankbench><run><--filter><a b|$c>"), launched)

    def test_run_starts_one_rank_a_visible_gpu(self):
        self.stand_in("nvidia-smi", FOUR_GPUS)
        self.assertIn("<-np><4>", self.script("run").stdout)
        self.assertIn("<-np><2>", self.script("run", "--device", "cpu").stdout)
        for visible, ranks in {"3,0,1": 3, "GPU-a": 1, "0,-1,2": 1, "": 2}.items():
            self.assertIn(f"<-np><{ranks}>", self.script("run", CUDA_VISIBLE_DEVICES=visible).stdout)

    def test_root_installs_only_what_is_missing(self):
        self.stand_in("id", "echo 0")
        self.lack("libfmt-dev")
        self.assertIn("--no-install-recommends libfmt-dev\n", self.script("run").stderr)

    def test_without_the_right_to_install_both_print_the_exact_packages(self):
        self.stand_in("id", "echo 1000")
        self.lack("openmpi-bin", "libfmt-dev")
        for name in ("run", "test"):
            process = self.script(name)
            self.assertEqual((process.returncode, process.stdout), (2, ""))
            self.assertIn("sudo apt-get install --no-install-recommends openmpi-bin libfmt-dev\n", process.stderr)

    @unittest.skipIf(Path("/usr/bin/nvcc").exists(), "nvcc cannot be hidden here")
    def test_a_gpu_without_a_toolkit_asks_for_the_drivers_version(self):
        self.stand_in("id", "echo 1000")
        self.stand_in("nvidia-smi", FOUR_GPUS)
        self.lack("cuda-toolkit-*")
        self.assertIn("--no-install-recommends cuda-toolkit-13-0\n", self.script("run").stderr)

    @unittest.skipIf(any(Path(top, "include/nvml.h").exists() for top in ("/usr", "/usr/local")), "cannot be hidden")
    def test_the_nvml_header_is_fetched_only_if_the_toolkit_lacks_it_and_the_build_goes_on_without(self):
        toolkit = self.folder / "toolkit"
        (toolkit / "include").mkdir(parents=True)
        self.stand_in("nvcc", "true")
        self.stand_in("python3", 'echo "python3 $*"; exit 1')
        settings = {"CUDA_HOME": str(toolkit), "RANKBENCH_BUILD_DIR": str(self.folder / "build")}
        process = self.script("run", **settings)
        self.assertRegex(process.stderr, r"pip install .* --target \S+/build/nvml nvidia-nvml-dev==[\d.]+\n.*failed")
        self.assertIn("<-np>", process.stdout)
        self.assertNotIn("pip", self.script("run", RANKBENCH_CUDA="OFF", **settings).stderr)
        (toolkit / "include/nvml.h").touch()
        self.assertNotIn("pip", self.script("run", **settings).stderr)

    def test_gpu_check_fails_when_tests_are_skipped(self):
        self.stand_in("rankbench_tests", 'echo "[  PASSED  ] 5 tests."; echo "[  SKIPPED ] 1 test."')
        self.stand_in("nvidia-cuda-mps-control", "true")
        process = self.script("gpu-check", self.folder)
        self.assertEqual(process.returncode, 1)
        self.assertIn("FAILED  kernels", process.stdout)

    def test_the_layer_check_names_each_violation(self):
        (self.folder / "results").mkdir()
        (self.folder / "results/a.cpp").write_text(
            '#include "core/a.hpp"\n#include "kernels/b.hpp"\n#include <nccl.h>\n'
        )
        command = [sys.executable, ROOT / "tools/check_layers.py", self.folder]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(process.returncode, 1)
        self.assertEqual(
            [line.split(": ")[0] for line in process.stdout.splitlines()], ["results/a.cpp:2", "results/a.cpp:3"]
        )


class Checks(unittest.TestCase):
    def run_in_new_folder(self, files, *command):
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            return subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, check=False)

    @unittest.skipUnless(shutil.which("ctags-universal"), "needs universal-ctags")
    def test_a_type_or_inline_function_that_two_files_define_is_found(self):
        files = {
            "a.hpp": "namespace n { class A { struct In {}; }; inline int f(int x) { return x; } struct B {}; }",
            "b.cuh": "namespace n { inline int f(int x) { return -x; } inline int f(char x) { return x; } class B; }",
            "c.cu": "namespace n { struct A { int i; }; namespace { struct B {}; } struct C { struct In {}; }; }",
        }
        process = self.run_in_new_folder(files, ROOT / "tools/check_definitions.py", *files)
        expected = ["n::A is defined in a.hpp and c.cu", "n::f(int x) is defined in a.hpp and b.cuh"]
        self.assertEqual((process.returncode, sorted(process.stdout.splitlines())), (1, expected))

    def test_a_group_that_is_wholly_skipped_does_not_pass(self):
        case = "import unittest\nclass T(unittest.TestCase):\n    def test(self): {}\n"
        skips, passes, fails = (case.format(body) for body in ("self.skipTest('no browser')", "pass", "self.fail()"))
        for tests, exit_code in (([skips], 77), ([skips, passes], 0), ([skips, fails], 1)):
            files = {f"test_{i}.py": text for i, text in enumerate(tests)}
            process = self.run_in_new_folder(files, ROOT / "tests/support/run_group.py", ".")
            self.assertEqual((process.returncode, process.stdout), (exit_code, "[  SKIPPED ] 1: no browser\n"))
