"""Times an installed ggml on the matvec and MoE cases of a rankbench run, and writes a run to `rankbench compare` with.

    python3 tools/ggml_peer RUN --library DIR --out DIR

Run it on the machine that made RUN. It uses the device kind, thread count and cache size of RUN's first rank.
"""

import argparse
import math
import random
import re
import sys
import time
from pathlib import Path
from typing import Any

from library import TYPES, Ggml
from workloads import Graph, matvec, moe

sys.path.append(str(Path(__file__).resolve().parents[1]))
from peer.run_file import PeerRun, Record, checked, read_run, record_like, timed, untimed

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


def measure(ggml: Ggml, ours: Record, device: dict[str, Any]) -> Record:
    record = record_like(ours, "ggml")
    params = ours["params"]
    turns = max(
        math.ceil(3 * device["cache_bytes"] / ours["bytes"]), params.get("experts", 1) // params.get("top_k", 1)
    )
    if turns > MOST_TURNS:
        return record | untimed("skipped", "too small to keep out of the cache")
    launches = turns * max(1, min(GPU_SAMPLE_BYTES // ours["bytes"], 200) // turns if device["kind"] == "cuda" else 1)

    graph = Graph(ggml)
    try:
        workload = (matvec if ours["suite"] == "matvec" else moe)(graph, params, turns, launches)
        graph.upload(workload.outputs)
        for _ in range(WARMUPS):
            graph.compute()
        expected = workload.expected(launches - 1)
        error = math.dist(ggml.read_floats(workload.outputs[-1], len(expected)), expected) / math.hypot(*expected)
        record |= checked("fp64-norm", {"the output": error}, BOUND)
        if record["status"] != "ok":
            return record
        samples = []
        for _ in range(TRIALS):
            start = time.perf_counter()
            graph.compute()
            samples.append((time.perf_counter() - start) / launches)
    finally:
        graph.close()
    return record | timed(samples, launches)


def run_peer(ours: dict[str, Any], library: Path, wanted: re.Pattern[str], out: Path) -> int:
    random.seed(1)
    cases = {
        record["case"]: record for record in ours["results"] if is_comparable(record) and wanted.search(record["case"])
    }
    run = PeerRun(out, "ggml_peer", ours, len(cases))
    device = ours["ranks"][0]["device"]
    ggml = Ggml(library, device["kind"], device["processors"])
    if not cases:
        raise ValueError("the run has no matching matvec or MoE case in a format that ggml has")
    peer_device = {"kind": device["kind"], "name": ggml.device_name, "processors": device["processors"]}
    run.begin(peer_device, {"ggml": ggml.version().decode()})
    for name, record in cases.items():
        print(name, file=sys.stderr)
        run.add(measure(ggml, record, device))
    return run.exit_code()


def main() -> int:
    parser = argparse.ArgumentParser("ggml_peer", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path, help="a rankbench run: its folder or its run.json")
    parser.add_argument("--library", type=Path, required=True, help="the folder that holds libggml.so")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the new run.json")
    parser.add_argument("--filter", default="", help="only the cases whose names contain a match")
    arguments = parser.parse_args()
    try:
        ours = read_run(arguments.run)
        return run_peer(ours, arguments.library.resolve(), re.compile(arguments.filter), arguments.out)
    except (OSError, ValueError, re.error) as error:
        parser.exit(2, f"ggml_peer: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
