"""Times an installed ggml on the matvec and MoE cases of a rankbench run, and writes a run to `rankbench compare` with.

    python3 tools/ggml_peer RUN --library DIR --out DIR

Run it on the machine that made RUN. It uses the device kind, thread count and cache size of RUN's first rank.
"""

import argparse
import json
import math
import random
import re
import socket
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from library import TYPES, Ggml
from workloads import Graph, matvec, moe

Record = dict[str, Any]

TRIALS = 21
WARMUPS = 5  # ggml captures a CUDA graph only once it has seen the same one twice
MOST_TURNS = 1024
GPU_SAMPLE_BYTES = 8 << 30  # long enough to hide the host's share of a sample
BOUND = 0.05  # ggml rounds activations to 8 bits


def is_comparable(record: Record) -> bool:
    params = record["params"]
    formats = [value for key, value in params.items() if key.endswith("format")]
    is_kernel = record["suite"] == "matvec" or params.get("stage") == "experts"
    return is_kernel and record["provider"] == "native" and record["bytes"] > 0 and all(f in TYPES for f in formats)


def summarize(samples: list[float]) -> dict[str, float]:
    percentiles = statistics.quantiles(samples, n=100, method="inclusive")
    spread = {"min": min(samples), "max": max(samples), "p90": percentiles[89], "p99": percentiles[98]}
    return {"median": percentiles[49], "mean": statistics.mean(samples), "stddev": statistics.stdev(samples)} | spread


def measure(ggml: Ggml, ours: Record, device: dict[str, Any]) -> Record:
    record = {key: ours[key] for key in ("case", "suite", "params", "bytes", "flops")}
    record |= {"provider": "ggml", "ranks": [0], "attempt": 1, "basis": "measured", "metrics": {}}
    params = ours["params"]
    turns = max(
        math.ceil(3 * device["cache_bytes"] / ours["bytes"]), params.get("experts", 1) // params.get("top_k", 1)
    )
    if turns > MOST_TURNS:
        return record | {"status": "skipped", "reason": "too small to keep out of the cache"}
    launches = turns * max(1, min(GPU_SAMPLE_BYTES // ours["bytes"], 200) // turns if device["kind"] == "cuda" else 1)

    graph = Graph(ggml)
    try:
        workload = (matvec if ours["suite"] == "matvec" else moe)(graph, params, turns, launches)
        graph.upload(workload.outputs)
        for _ in range(WARMUPS):
            graph.compute()
        expected = workload.expected(launches - 1)
        error = math.dist(ggml.read_floats(workload.outputs[-1], len(expected)), expected) / math.hypot(*expected)
        if not error <= BOUND:
            return record | {"status": "wrong", "reason": f"relative error {error:.2g}, bound {BOUND}"}
        samples = []
        for _ in range(TRIALS):
            start = time.perf_counter()
            graph.compute()
            samples.append((time.perf_counter() - start) / launches)
    finally:
        graph.close()
    check = {"method": "fp64-norm", "relative_error": error, "bound": BOUND}
    timing = {"launches_per_sample": launches, "seconds": summarize(samples), "samples": samples}
    return record | {"status": "ok", "check": check} | timing


def run_peer(ours: dict[str, Any], library: Path, wanted: re.Pattern[str]) -> dict[str, Any]:
    random.seed(1)
    device = ours["ranks"][0]["device"]
    ggml = Ggml(library, device["kind"], device["processors"])
    version = ggml.version().decode()
    info: dict[str, Any] = {
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "command": ["ggml_peer", *sys.argv[1:]],
    }
    results = []
    cases = {
        record["case"]: record for record in ours["results"] if is_comparable(record) and wanted.search(record["case"])
    }
    for name, record in cases.items():
        print(name, file=sys.stderr)
        results.append(measure(ggml, record, device))
    if not results:
        raise ValueError("the run has no matching matvec or MoE case in a format that ggml has")
    failed = any(record["status"] == "wrong" for record in results)
    info |= {"status": "complete", "outcome": "fail" if failed else "pass", "exit_code": int(failed), "world_size": 1}
    info |= {"version": f"peer, ggml {version}", "commit": ours["run"]["commit"], "suspect_ranks": []}
    peer_device = {"kind": device["kind"], "name": ggml.device_name, "processors": device["processors"]}
    rank = {"rank": 0, "host": socket.gethostname(), "local_rank": 0, "device": peer_device}
    return {
        "schema": "rankbench/1",
        "run": info,
        "ranks": [rank | {"libraries": {"ggml": version}}],
        "results": results,
    }


def main() -> int:
    parser = argparse.ArgumentParser("ggml_peer", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="a rankbench run: its folder or its run.json")
    parser.add_argument("--library", type=Path, required=True, help="the folder that holds libggml.so")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the new run.json")
    parser.add_argument("--filter", default="", help="only the cases whose names contain a match")
    arguments = parser.parse_args()
    source = arguments.run / "run.json" if arguments.run.is_dir() else arguments.run
    target = arguments.out / "run.json"
    try:
        if target.exists():
            raise ValueError(f"{arguments.out} already holds a run")
        ours = json.loads(source.read_bytes())
        if not isinstance(ours, dict) or ours.get("schema") != "rankbench/1":
            raise ValueError(f"{source} is not a rankbench run")
        arguments.out.mkdir(parents=True, exist_ok=True)
        run = run_peer(ours, arguments.library.resolve(), re.compile(arguments.filter))
        target.write_text(json.dumps(run) + "\n")
    except (OSError, ValueError, re.error) as error:
        parser.exit(2, f"ggml_peer: {error}\n")
    return int(run["run"]["exit_code"])


if __name__ == "__main__":
    sys.exit(main())
