"""Builds the packages, unpacks them somewhere else, and uses what is in them."""

import json
import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

import run_schema
from launch import BINARY, QUICK

BUILD = Path(BINARY).parent
MPIRUN = ["mpirun", "-np", 2, "--oversubscribe"]
FILES = [
    "bin/rankbench",
    "libexec/rankbench/all_reduce_perf",
    "share/bash-completion/completions/rankbench",
    "share/doc/rankbench/README.md",
    "share/doc/rankbench/docs/launching.md",
    "share/rankbench/criteria.toml",
    "share/rankbench/plans/quick.toml",
    "share/rankbench/run.schema.json",
    "share/rankbench/slurm/accept.sbatch",
]


def output_of(*command, **options):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, check=False, **options
    )
    if process.returncode != 0:
        raise AssertionError(f"{command} exited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return process.stdout


class Packages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory(prefix="a folder ")
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", cls.folder)
        output_of("tar", "xf", *cls.folder.glob("*.tar.gz"), cwd=cls.folder)
        cls.unpacked = next(path for path in cls.folder.glob("rankbench-*") if path.is_dir())

    def assert_runs_the_main_job(self, prefix, *flags):
        self.assertEqual([name for name in FILES if not (prefix / name).is_file()], [])
        self.assertTrue(os.access(prefix / "share/rankbench/slurm/accept.sbatch", os.X_OK))
        elsewhere = Path(tempfile.mkdtemp(dir=self.folder))
        output_of(*MPIRUN, prefix / "bin/rankbench", "run", *QUICK, *flags, cwd=elsewhere)
        (out,) = elsewhere.iterdir()
        run_schema.validate(json.loads((out / "run.json").read_text()))
        self.assertIn("function readRun", (out / "report.html").read_text())

    def test_the_deb_declares_what_it_needs_and_runs(self):
        debs = list(self.folder.glob("*.deb"))
        if not debs and not Path("/etc/debian_version").exists():
            self.skipTest("this is not Debian or Ubuntu")
        (deb,) = debs
        self.assertRegex(output_of("dpkg-deb", "--field", deb, "Depends"), "openmpi-bin.*libfmt.*libhwloc.*libopenblas")
        self.assertIn("Inst rankbench", output_of("apt-get", "install", "--simulate", "--reinstall", deb))
        output_of("dpkg-deb", "--extract", deb, self.folder / "deb")
        self.assert_runs_the_main_job(self.folder / "deb/usr")

    def test_the_archive_and_an_installed_tree_run(self):
        self.assert_runs_the_main_job(self.unpacked, "--suite", "decode")
        output_of("cmake", "--install", BUILD, "--prefix", self.folder / "prefix")
        self.assert_runs_the_main_job(self.folder / "prefix", "--suite", "decode")
        table = output_of(*MPIRUN, self.unpacked / "libexec/rankbench/all_reduce_perf", "-b", 8, "-e", 8)
        self.assertIn("Out of bounds values : 0 OK", table)

    def test_completion_offers_commands_flags_and_choices(self):
        def offered(*words):
            words = [str(self.unpacked / "bin/rankbench"), *words]
            script = f"""source {shlex.quote(str(self.unpacked / FILES[2]))}
                COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
                _rankbench {shlex.join([words[0], words[-1], words[-2]])}; echo "${{COMPREPLY[@]}}" """
            return output_of("bash", "-c", script).split()

        self.assertEqual(offered("co"), ["collective", "compare"])
        self.assertEqual(offered("collective", "--step"), ["--stepbytes", "--stepfactor"])
        self.assertEqual(offered("report", "--format", "c"), ["csv", "citation"])
        self.assertEqual(offered("accept", "--plan", ""), ["quick", "standard", "burn-in"])
        self.assertEqual(offered("run", "--device", "=", "cp"), ["cpu"])
        self.assertEqual(offered("report", ""), [])
