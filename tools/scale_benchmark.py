#!/usr/bin/env python3
"""Times report, compare and judge on a made-up run of 4,096 ranks by 100 cases, and on a tenth of it.

Exits with 1 if one takes 20 s or 2 GB, or grows half again as fast as the run. Needs 1.1 GB of temporary disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from large_run import write_run

RANKS = (408, 4096)
CASES = 100
MOST_SECONDS = 20
MOST_BYTES = 2e9
MOST_GROWTH = 1.5 * RANKS[1] / RANKS[0]

# Each command, and its exit code: the run has a slow GPU, and the new one is slower throughout.
COMMANDS = {
    **{f"report base.json --format {name}": 0 for name in ("text", "html", "markdown", "csv", "json")},
    "compare base.json new.json": 1,
    "judge base.json": 1,
}


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def measure(binary: Path, command: str, folder: Path) -> Cost:
    start = time.monotonic()
    process = subprocess.Popen([binary, *command.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != COMMANDS[command]:
        sys.exit(f"rankbench {command} exited with {process.returncode}")
    return Cost(time.monotonic() - start, usage.ru_maxrss * 1024)


def measure_all(binary: Path, ranks: int) -> list[Cost]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_run(folder / "base.json", ranks, CASES)
        write_run(folder / "new.json", ranks, CASES, slowdown=1.08)
        print(f"{ranks} ranks: {(folder / 'base.json').stat().st_size / 1e6:.0f} MB a run", file=sys.stderr)
        return [measure(binary, command, folder) for command in COMMANDS]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=Path("build/rankbench"))
    binary = parser.parse_args().binary.resolve()
    small, large = (measure_all(binary, ranks) for ranks in RANKS)
    print(f"| Command | {RANKS[0]} ranks | {RANKS[1]} ranks | Growth in time, memory |\n| --- | --- | --- | --- |")
    missed = False
    for command, tenth, whole in zip(COMMANDS, small, large, strict=True):
        growth = (whole.seconds / tenth.seconds, whole.peak_bytes / tenth.peak_bytes)
        holds = whole.seconds < MOST_SECONDS and whole.peak_bytes < MOST_BYTES and max(growth) < MOST_GROWTH
        missed = missed or not holds
        costs = " | ".join(f"{cost.seconds:.1f} s, {cost.peak_bytes / 1e6:.0f} MB" for cost in (tenth, whole))
        print(f"| `{command}` | {costs} | {growth[0]:.1f}x, {growth[1]:.1f}x{'' if holds else ' MISSED'} |")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
