#!/usr/bin/env python3
"""Times PyTorch on the model, attention and stack cases of rankbench runs, and writes a run for `rankbench compare`.

    tools/torch_peer.py RUN... --mode eager|compiled --out DIR

Each prefill case also gives a training step of its model.
Run it on the machine that made RUN. It uses the device kind, thread count and cache size of RUN's first rank.
"""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

from peer.cases import Case, add_models, cases_of, tokenizer_case, training_records
from peer.run_file import PeerRun, Record, read_run, untimed
from peer.worker import Worker, WorkerError

BUILT = Path(__file__).resolve().parents[1] / "build/rankbench"
START_SECONDS = 300
EXIT_SECONDS = 5
LONGEST_TIMEOUT = 86400


def seconds(text: str) -> float:
    if not 0 < float(text) <= LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"'{text}' is not above 0 and at most {LONGEST_TIMEOUT}")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("torch_peer", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("runs", metavar="RUN", type=Path, nargs="+", help="a rankbench run: its folder or its run.json")
    add("--out", type=Path, required=True, help="a folder for the new run.json")
    add("--mode", type=str.lower, choices=("eager", "compiled"), default="compiled", help="default: compiled")
    add("--model", help="what rankbench's --model was; needed only for a config.json or a folder")
    add("--tokenizer", type=Path, help="a tokenizer.json or its folder; without it that case is skipped")
    add("--filter", default="", help="only the cases whose names contain a match")
    add("--timeout", type=seconds, default=600, help="the seconds that a case may take, with compiling (default 600)")
    add("--inject", choices=("corrupt",), help="a drill: damage each case's output before it is checked")
    binary = os.environ.get("RANKBENCH", str(BUILT) if BUILT.exists() else "rankbench")
    add("--rankbench", default=binary, help="the binary, which describes the models (default: build/rankbench)")
    return parser


def plan(arguments: argparse.Namespace, runs: list[dict[str, Any]]) -> list[Case]:
    if len({run["ranks"][0]["device"]["kind"] for run in runs}) > 1:
        raise ValueError("some of the runs were on CPUs, and some on GPUs")
    try:
        wanted = re.compile(arguments.filter, re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"--filter '{arguments.filter}' is not a regular expression: {error}") from error
    records = [record for run in runs for record in run["results"]]
    cases = cases_of(records + training_records(records), f"torch-{arguments.mode}", wanted)
    add_models(cases, arguments.rankbench, arguments.model)
    tokenizer = tokenizer_case(arguments.tokenizer)
    if wanted.search(tokenizer.record["case"]) and (cases or arguments.tokenizer):
        cases.append(tokenizer)
    if not cases:
        raise ValueError("the run has no matching attention or stack case, and no prefill or decode case in tp1:bf16")
    return cases


def result_of(case: Case, worker: Worker, device: dict[str, Any], arguments: argparse.Namespace) -> Record:
    if case.skip_reason:
        return untimed("skipped", case.skip_reason)
    options = (arguments.mode == "compiled", arguments.inject == "corrupt")
    try:
        result: Record = worker.call(arguments.timeout, "measure", case, device, *options)
    except WorkerError as error:
        return untimed("error", str(error))
    return result


def run_peer(arguments: argparse.Namespace, worker: Worker) -> int:
    runs = [read_run(path) for path in arguments.runs]
    cases = plan(arguments, runs)
    run = PeerRun(arguments.out, "torch_peer", runs[0], len(cases))
    ours = runs[0]["ranks"][0]["device"]
    try:
        device, libraries = worker.call(START_SECONDS, "describe", ours)
    except WorkerError as error:
        raise ValueError(f"cannot start PyTorch: {error}. It needs pyproject.toml's `peer` group") from error
    if device["name"] != ours["name"]:
        run.info["notices"].append(f"rankbench's run was on another device: {ours['name']}")
    if arguments.inject:
        run.info["drill"] = arguments.inject
    run.begin(device, libraries)
    for case in cases:
        record = case.record | result_of(case, worker, ours, arguments)
        run.add(record)
        outcome = f"{record['seconds']['median'] * 1e3:.4g} ms" if "seconds" in record else record["reason"]
        print(f"{record['case']}: {record['status']}, {outcome}", flush=True)
    worker.close(EXIT_SECONDS)
    return run.exit_code()


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    worker = Worker("peer.measure")
    try:
        return run_peer(arguments, worker)
    except (OSError, ValueError) as error:
        parser.exit(2, f"torch_peer: {error}\n")
    except KeyError as error:
        parser.exit(2, f"torch_peer: the run lacks the key {error}\n")
    except KeyboardInterrupt:
        return 3
    finally:
        worker.close()


if __name__ == "__main__":
    sys.exit(main())
