"""The attention cases through SDPA, which on a GPU must use cuDNN. It rotates nothing and fills no cache."""

import contextlib

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from peer.bench import CACHE_TURNOVERS, Bench, distance
from peer.cases import Case
from peer.run_file import Record, checked, timed

BOUND = 2**-7  # as rankbench's
MOST_TURNS = 256
CHECKED_POSITIONS = 16


def exact(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """In fp64, for the last positions of one head."""
    scores = queries.double() @ keys.double().T / keys.shape[-1] ** 0.5
    later = torch.ones_like(scores, dtype=torch.bool).triu(len(keys) - len(queries) + 1)
    return scores.masked_fill(later, -torch.inf).softmax(-1) @ values.double()


def measure(case: Case, bench: Bench) -> Record:
    params = case.record["params"]
    decodes = params["phase"] == "decode"
    new, seen = (1, params["context"] + 1) if decodes else (params["context"],) * 2

    def random(heads: int, positions: int) -> torch.Tensor:
        shape = (params["batch"], heads, positions, params["head_dim"])
        return torch.randn(shape, device=bench.device, dtype=torch.bfloat16)

    queries = random(params["heads"], new)
    caches = [(random(params["kv_heads"], seen), random(params["kv_heads"], seen))]
    cache_bytes = 2 * caches[0][0].nbytes
    while bench.on_gpu and len(caches) < min(MOST_TURNS, CACHE_TURNOVERS * bench.cache_bytes / cache_bytes):
        caches.append((caches[0][0].clone(), caches[0][1].clone()))
    last: dict[str, torch.Tensor] = {}

    def attend() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if bench.on_gpu else contextlib.nullcontext():
            for keys, values in caches:
                last["out"] = functional.scaled_dot_product_attention(
                    queries, keys, values, is_causal=not decodes, enable_gqa=True
                )

    step = bench.record(attend, even_if_eager=True)
    step()
    errors = {}
    for end in (0, -1):
        expected = exact(queries[end, end, -CHECKED_POSITIONS:], caches[-1][0][end, end], caches[-1][1][end, end])
        errors[f"head {end}"] = distance(bench.output(last["out"][end, end, -CHECKED_POSITIONS:]), expected)
    result = checked("fp64", errors, BOUND)
    if result["status"] != "ok":
        return result
    samples = bench.sample(case, step, cache_bytes * len(caches), 0)["samples"]
    return result | timed([seconds / len(caches) for seconds in samples], len(caches)) | {"metrics": {}}
