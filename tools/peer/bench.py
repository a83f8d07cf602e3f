"""rankbench's method in PyTorch: cold weights, a warm-up, and one sample a step by the device's clock."""

import contextlib
import functools
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from peer.cases import Case
from peer.run_file import Record, timed

Step = Callable[[], object]

CACHE_TURNOVERS = 3
WARMUP_SECONDS = {"cuda": 1.5, "cpu": 0.1}  # a GPU's clock takes about a second to fall to what it can sustain
RUNS_BEFORE_CAPTURE = 2  # the first compiles, tunes and makes the optimiser's state


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference over the norm of `expected`."""
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


@functools.cache
def side_stream() -> torch.cuda.Stream:
    """For everything, since the default stream cannot be captured."""
    return torch.cuda.Stream()


class Bench:
    def __init__(self, ours: dict[str, Any], compiled: bool, corrupt: bool) -> None:
        self.device: str = ours["kind"]
        self.on_gpu = self.device == "cuda"
        self.cache_bytes: int = ours.get("cache_bytes", 0)
        self.compiled = compiled
        self.corrupt = corrupt
        if self.on_gpu:
            torch.cuda.set_stream(side_stream())
            torch.cuda.empty_cache()
        else:
            torch.set_num_threads(ours["processors"])

    def compile(self, function: Callable[..., Any], one_token: bool = False) -> Callable[..., Any]:
        if not self.compiled:
            return function
        # With this, Inductor writes and tunes its own matrix-vector kernels.
        options = {"coordinate_descent_tuning": one_token and self.on_gpu}
        compiled: Callable[..., Any] = torch.compile(function, fullgraph=True, dynamic=False, options=options)
        return compiled

    def record(self, step: Step, restart: Step = lambda: None, even_if_eager: bool = False) -> Step:
        """When compiled for a GPU, the whole step becomes one CUDA graph."""
        for _ in range(RUNS_BEFORE_CAPTURE):
            restart()
            step()
        restart()
        if not (self.on_gpu and (self.compiled or even_if_eager)):
            return step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side_stream()):
            step()
        return lambda: (graph.replay(), step)  # `step` owns the tensors that the graph points to

    def output(self, values: torch.Tensor) -> torch.Tensor:
        """The values to check; in the drill, with the first one damaged."""
        if self.corrupt:
            values = values.clone(memory_format=torch.contiguous_format)
            values.view(-1)[0] += values.float().norm()
        return values

    def time_steps(self, step: Step, between: Step, count: int) -> list[float]:
        if not self.on_gpu:
            seconds = []
            for _ in range(count):
                between()
                start = time.perf_counter()
                step()
                seconds.append(time.perf_counter() - start)
            return seconds
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for before, after in events:
            between()
            before.record()
            step()
            after.record()
        torch.cuda.synchronize()
        return [before.elapsed_time(after) / 1e3 for before, after in events]

    def sample(self, case: Case, step: Step, weight_bytes: int, tokens: int, restart: Step = lambda: None) -> Record:
        gc.collect()
        self.forget_peak()
        cold_bytes = CACHE_TURNOVERS * self.cache_bytes
        others = torch.ones(cold_bytes // 4 if weight_bytes < cold_bytes else 0, device=self.device)
        between: Step = others.sum if others.numel() > 0 else lambda: None
        warm_at = time.monotonic() + WARMUP_SECONDS[self.device]
        while time.monotonic() < warm_at:
            restart()
            self.time_steps(step, between, min(case.samples, 4))
        restart()
        samples = self.time_steps(step, between, case.samples)
        median = statistics.median(samples)
        metrics = {"tokens_per_second": tokens / median, "flops_per_second": case.record["flops"] / median}
        # rankbench's figure has the buffer that evicts on a GPU, and needs none on a CPU.
        metrics["peak_memory_bytes"] = self.peak_bytes() - (0 if self.on_gpu else others.nbytes)
        return timed(samples) | {"metrics": metrics}

    def usable_bytes(self) -> int:
        """On a CPU, half of what is free: running out there ends the process, or another."""
        if self.on_gpu:
            return int(torch.cuda.mem_get_info()[0])
        return 1024 * int(re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())[0]) // 2

    def forget_peak(self) -> None:
        """So that the check's memory does not count."""
        if self.on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        else:
            with contextlib.suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        if self.on_gpu:
            return int(torch.cuda.max_memory_reserved())
        sizes = re.findall(r"Vm(?:HWM|RSS):\s*(\d+) kB", Path("/proc/self/status").read_text())
        return 1024 * max(map(int, sizes))
