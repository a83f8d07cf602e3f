#!/usr/bin/env python3
"""Writes a made-up run of any size, with records as large as an H100's, for testing and timing the reports."""

import argparse
import json
import random
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GPUS_PER_NODE = 8
READ_BANDWIDTH = 3e12
PAIR_BYTES = 1 << 30

Json = dict[str, Any]


def rank_entry(rank: int) -> Json:
    return {
        "rank": rank,
        "host": f"node{rank // GPUS_PER_NODE:04}",
        "local_rank": rank % GPUS_PER_NODE,
        "device": {"kind": "cuda", "name": "Made-up GPU", "uuid": f"GPU-{rank:08x}-0000-0000-0000-000000000000"},
        "libraries": {"driver": "1.0", "mpi": "1.0", "nccl": "1.0"},
    }


def timed(noise: random.Random, seconds: float, size: int) -> Json:
    samples = [seconds * (1 + noise.random() / 100) for _ in range(21)]
    ordered = sorted(samples)
    return {
        "attempt": 1,
        "status": "ok",
        "basis": "measured",
        "bytes": size,
        "flops": 4 * size,
        "launches_per_sample": 200,
        "seconds": {
            "median": ordered[10],
            "min": ordered[0],
            "max": ordered[20],
            "mean": statistics.fmean(samples),
            "stddev": (ordered[17] - ordered[3]) / 2,
            "p90": ordered[18],
            "p99": ordered[20],
        },
        "samples": samples,
        "check": {"method": "bit-exact", "relative_error": noise.random() * 1e-7, "bound": 1e-5},
    }


def kernel_record(noise: random.Random, case: int, rank: int, slowdown: float) -> Json:
    rows = 1024 * (case + 1)
    size = rows * 1152
    record = timed(noise, (2e-6 + size / READ_BANDWIDTH) * slowdown, size)
    rate = size / record["seconds"]["median"]
    return {
        "case": f"matvec/q4_k/{rows}x2048",
        "suite": "matvec",
        "provider": "native",
        "ranks": [rank],
        "params": {"cols": 2048, "format": "q4_k", "rows": rows, "tokens": 1},
        **record,
        "metrics": {
            "bytes_per_second": rate,
            "ceiling": READ_BANDWIDTH * (1 + noise.random() / 1000),
            "device_bytes": float(size),
            "geometry": 15.0,
            "share_of_ceiling": rate / READ_BANDWIDTH,
            "sm_clock_hz": 1.98e9 * (1 + noise.random() / 100),
        },
    }


def pair_record(noise: random.Random, nodes: tuple[int, int], slowdown: float) -> Json:
    record = timed(noise, 0.02 * slowdown, PAIR_BYTES)
    rate = PAIR_BYTES / record["seconds"]["median"]
    return {
        "case": f"collective/all_reduce/f32/{PAIR_BYTES}",
        "suite": "collective",
        "provider": "nccl",
        "ranks": [node * GPUS_PER_NODE for node in nodes],
        "params": {"bytes": PAIR_BYTES, "collective": "all_reduce", "nodes": 2, "type": "f32"},
        **record,
        "metrics": {"algbw": rate, "busbw": rate},
    }


def records(ranks: int, cases: int, slowdown: float) -> Iterator[Json]:
    """The last case pairs each node with the next few. Rank 17 is slow, and so is the link between nodes 4 and 6."""
    noise = random.Random(slowdown)
    for case in range(cases - 1):
        for rank in range(ranks):
            yield kernel_record(noise, case, rank, slowdown * (1.5 if rank == 17 else 1))
    nodes = ranks // GPUS_PER_NODE
    for distance in range(1, min(GPUS_PER_NODE, (nodes - 1) // 2) + 1):
        for node in range(nodes):
            pair = (min(node, (node + distance) % nodes), max(node, (node + distance) % nodes))
            yield pair_record(noise, pair, slowdown * (4 if pair == (4, 6) else 1))


def write_run(path: Path, ranks: int, cases: int, slowdown: float = 1) -> None:
    head = {
        "schema": "rankbench/1",
        "run": {
            "status": "complete",
            "outcome": "pass",
            "exit_code": 0,
            "world_size": ranks,
            "notices": ["this run is made up; nothing in it was measured"],
        },
        "ranks": [rank_entry(rank) for rank in range(ranks)],
    }
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "results": [')
        for number, record in enumerate(records(ranks, cases, slowdown)):
            file.write(("," if number else "") + "\n" + json.dumps(record, separators=(",", ":")))
        file.write("\n]}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--cases", type=int, default=100)
    options = parser.parse_args()
    write_run(options.path, options.ranks, options.cases)
