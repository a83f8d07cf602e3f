"""What torch_peer.py's worker process runs."""

import gc
import importlib.metadata
import platform
import re
import time
from pathlib import Path
from typing import Any

import torch

from peer import attention, language_model, model_training, stack, tokenizer
from peer.bench import Bench
from peer.cases import Case
from peer.run_file import Record

SUITES = {
    "prefill": language_model.measure_prefill,
    "decode": language_model.measure_decode,
    "train": model_training.measure,
    "attention": attention.measure,
    "stack": stack.measure,
    "tokenizer": tokenizer.measure,
}


def describe(ours: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """This machine's device of the kind that rankbench used, and the libraries' versions."""
    libraries = {"torch": str(torch.__version__)}
    libraries |= {name: importlib.metadata.version(name) for name in ("transformers", "tokenizers")}
    if ours["kind"] == "cpu":
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = name[1].strip() if name else platform.machine()
        return {"kind": "cpu", "name": processor, "processors": ours["processors"]}, libraries
    if not torch.cuda.is_available():
        raise ValueError("the run was on a GPU, and PyTorch finds none here")
    gpu = torch.cuda.get_device_properties(0)
    device = {"kind": "cuda", "name": gpu.name, "uuid": f"GPU-{gpu.uuid}", "processors": gpu.multi_processor_count}
    return device | {"memory_bytes": gpu.total_memory, "details": {"cuda_runtime": torch.version.cuda}}, libraries


def measure(case: Case, ours: dict[str, Any], compiled: bool, corrupt: bool) -> Record:
    torch.compiler.reset()
    gc.collect()
    torch.manual_seed(1)
    start = time.monotonic()
    result = SUITES[case.record["suite"]](case, Bench(ours, compiled, corrupt))
    if result["status"] == "ok":
        result["metrics"]["case_seconds"] = time.monotonic() - start
    return result
