"""Starts the real binary, bare or under the real mpirun, on CPUs."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import run_schema

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RANKBENCH", str(ROOT / "build/rankbench"))
FROZEN = ROOT / "tests/fixtures/runs/rankbench-1"
QUICK = ["--trials", "2", "--warmup", "0", "--steps", "8"]


class LaunchTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.runs = 0

    def launch(self, *arguments, ranks=None, mpirun=(), environment=None, **options):
        launcher = ["mpirun", "-np", str(ranks), "--oversubscribe", "--bind-to", "none", *mpirun] if ranks else []
        settings = {"CUDA_VISIBLE_DEVICES": "", "OMPI_MCA_odls_base_sigkill_timeout": "0", **(environment or {})}
        earlier = run_schema.files_under(self.folder)
        process = subprocess.run(
            [*launcher, BINARY, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
            **options,
        )
        run_schema.validate_new(run_schema.files_under(self.folder) - earlier, process.stdout)
        return process

    def measure(self, *arguments, ranks=2, exit_code=0, **options):
        """Returns the process and its run.json; the run's folder is self.out."""
        self.runs += 1
        self.out = self.folder / f"run{self.runs}"
        process = self.launch(*arguments, *QUICK, "--out", self.out, ranks=ranks, **options)
        self.assertEqual(process.returncode, exit_code, process.stdout + process.stderr)
        return process, json.loads((self.out / "run.json").read_text())

    def messages(self, process):
        """What rankbench said on standard error, less progress and the notice of running on CPUs."""
        lines = [line for line in process.stderr.splitlines() if line.startswith("rankbench: ")]
        return [line for line in lines if not line.startswith(("rankbench: [", "rankbench: falling back"))]


def records(run, case):
    return [record for record in run["results"] if case in record["case"]]


def flowed(text):
    return " ".join(text.split())
