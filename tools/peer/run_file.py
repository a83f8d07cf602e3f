"""Reading the rankbench run that a peer follows, and writing the peer's own."""

import json
import math
import socket
import statistics
import sys
import time
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SCHEMA = "rankbench/1"


def read_run(path: Path) -> dict[str, Any]:
    source = path / "run.json" if path.is_dir() else path
    try:
        run = json.loads(source.read_bytes())
    except ValueError as error:
        raise ValueError(f"{source} is not a rankbench run: {error}") from error
    if not isinstance(run, dict) or run.get("schema") != SCHEMA or not (run.get("ranks") and "results" in run):
        raise ValueError(f"{source} is not a rankbench run")
    return run


def record_like(ours: Record, provider: str) -> Record:
    """The same case and work, with no result yet."""
    record = {key: ours[key] for key in ("case", "suite", "params", "bytes", "flops") if key in ours}
    return record | {"provider": provider, "ranks": [0], "attempt": 1, "basis": "measured", "metrics": {}}


def untimed(status: str, reason: str) -> Record:
    return {"status": status, "reason": reason}


def checked(method: str, errors: dict[str, float], bound: float) -> Record:
    """`ok` or `wrong`, by the largest of the named errors. NaN fails."""
    worst = max(errors, key=lambda name: math.inf if math.isnan(errors[name]) else errors[name])
    error = errors[worst]
    check = {"check": {"method": method, "relative_error": error if math.isfinite(error) else None, "bound": bound}}
    if error <= bound:
        return check | {"status": "ok"}
    return check | untimed("wrong", f"{worst}: relative error {error:.2g}, bound {bound:.2g}")


def timed(samples: list[float], launches: int = 1) -> Record:
    spread = samples if len(samples) > 1 else samples * 2  # `statistics` refuses a single value
    percentiles = statistics.quantiles(spread, n=100, method="inclusive")
    seconds = {"median": percentiles[49], "min": min(samples), "max": max(samples), "mean": statistics.mean(samples)}
    seconds |= {"stddev": statistics.stdev(spread), "p90": percentiles[89], "p99": percentiles[98]}
    return {"launches_per_sample": launches, "seconds": seconds, "samples": samples}


class PeerRun:
    """A run.json that is whole after every case, and says that it is incomplete until the last."""

    def __init__(self, folder: Path, program: str, ours: dict[str, Any], planned_cases: int) -> None:
        self.file = folder / "run.json"
        if self.file.exists() or (folder / "journal.jsonl").exists():
            raise ValueError(f"{folder} already holds a run")
        self.start = time.monotonic()
        self.info: dict[str, Any] = {
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "command": [program, *sys.argv[1:]],
            "commit": ours.get("run", {}).get("commit", ""),
            "world_size": 1,
            "planned_cases": planned_cases,
            "suspect_ranks": [],
            "notices": [],
        }
        self.ranks: list[dict[str, Any]] = []
        self.results: list[Record] = []

    def begin(self, device: dict[str, Any], libraries: dict[str, str]) -> None:
        self.info["version"] = "peer, " + ", ".join(f"{name} {version}" for name, version in libraries.items())
        rank = {"rank": 0, "host": socket.gethostname(), "local_rank": 0}
        self.ranks = [rank | {"device": device, "libraries": libraries}]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.write()

    def add(self, record: Record) -> None:
        self.results.append(record)
        self.write()

    def is_complete(self) -> bool:
        return bool(len(self.results) == self.info["planned_cases"])

    def exit_code(self) -> int:
        statuses = {record["status"] for record in self.results}
        if "wrong" in statuses:
            return 1
        return 0 if self.is_complete() and "error" not in statuses else 3

    def write(self) -> None:
        ending = {
            "status": "complete" if self.is_complete() else "incomplete",
            "outcome": {0: "pass", 1: "fail", 3: "incomplete"}[self.exit_code()],
            "exit_code": self.exit_code(),
            "duration": time.monotonic() - self.start,
        }
        run = {"schema": SCHEMA, "run": ending | self.info, "ranks": self.ranks, "results": self.results}
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(run, allow_nan=False) + "\n")
        partial.replace(self.file)
