"""Starts the real binary under real launchers, on CPUs. Run these tests through tests/cluster/private-cluster."""

import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import run_schema

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RANKBENCH", str(ROOT / "build/rankbench"))
CLUSTER = Path(os.environ["CLUSTER"])
QUICK = ["--device", "cpu", "--trials", "2", "--warmup", "0", "--steps", "4"]
COLLECTIVES = ["run", "--suite", "collective", *QUICK]
SIXTEEN = ",".join(map(str, range(1, 17)))
LONG_RUN = ["run", "--suite", "collective,decode", "--batch", SIXTEEN, "--context", SIXTEEN, *QUICK]
FIRST_CASE = "collective/all_reduce/f32/8192"

# Ranks 0 and 1 on n1, 2 and 3 on n2.
MPIRUN = ["mpirun", "--bind-to", "none", "-H", "n1:2,n2:2", "-np", "4"]
SRUN = ["srun", "--mpi=pmix", "-w", "n1,n2", "--ntasks-per-node=2"]
LAUNCHERS = {"mpirun": MPIRUN, "srun": SRUN}
HOSTS = ["n1", "n1", "n2", "n2"]


def wait_until(holds, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.02)
    return result


def job_processes():
    """By id, in this namespace, which holds only what the tests started."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            name, state = (folder / "stat").read_text().split("(", 1)[1].rsplit(") ", 1)
        except OSError:
            continue
        if name in ("rankbench", "orted", "mpirun", "srun", "slurmstepd") and not state.startswith("Z"):
            found[int(folder.name)] = name
    return found


def process_of_rank(rank):
    for pid, name in job_processes().items():
        if name == "rankbench" and f"PMIX_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(
            b"\0"
        ):
            return pid
    raise AssertionError(f"rank {rank} is not running")


def on_rank(rank, shell, *command):
    """The command, after that rank alone has run `shell`."""
    return ["sh", "-c", f'if [ "$PMIX_RANK" = {rank} ]; then {shell}; fi; exec "$@"', "sh", *command]


def messages(process):
    return [line for line in process.stderr.splitlines() if line.startswith("rankbench: ") and "] " not in line[:32]]


class ClusterTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=CLUSTER))
        self.runs = 0
        self.addCleanup(lambda: run_schema.validate_new(run_schema.files_under(self.folder)))
        self.addCleanup(self.assert_nothing_left)

    def assert_nothing_left(self):
        try:
            wait_until(lambda: not job_processes(), "every process of the job had ended", seconds=30)
        finally:
            for pid in job_processes():
                os.kill(pid, signal.SIGKILL)

    def each_launcher(self, test):
        for name, launcher in LAUNCHERS.items():
            with self.subTest(name):
                test(launcher)
                self.assert_nothing_left()

    def new_out(self):
        self.runs += 1
        self.out = self.folder / f"run{self.runs}"
        return ["--out", self.out]

    def start(self, *command, **environment):
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def finish(self, process, exit_code=None):
        with process:
            try:
                stdout, stderr = process.communicate(timeout=240)
            finally:
                process.kill()
        run_schema.validate_new([], stdout)
        if exit_code is not None:
            self.assertEqual(process.returncode, exit_code, stdout + stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def launch(self, *command, exit_code=0, **environment):
        return self.finish(self.start(*command, **environment), exit_code)

    def saved_run(self):
        return json.loads((self.out / "run.json").read_text())

    def reported_run(self):
        return json.loads(self.launch(BINARY, "report", self.out, "--format", "json").stdout)

    def wait_for_first_case(self):
        journal = self.out / "journal.jsonl"
        wait_until(lambda: journal.exists() and '{"case":' in journal.read_text(), "a case had finished")

    def assert_incomplete(self, suspects=None):
        """Returns the run, of which the first case must have been kept."""
        run = self.reported_run()
        self.assertEqual([run["run"][key] for key in ("status", "outcome", "exit_code")], ["incomplete"] * 2 + [3])
        self.assertEqual((run["results"][0]["case"], run["results"][0]["status"]), (FIRST_CASE, "ok"))
        self.assertIn("the run is incomplete", self.launch(BINARY, "report", self.out).stdout)
        if suspects is not None:
            self.assertEqual(run["run"]["suspect_ranks"], suspects, run["run"].get("reason"))
        return run
