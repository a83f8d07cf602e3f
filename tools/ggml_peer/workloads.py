"""rankbench's matvec and MoE cases as ggml graphs: cold weights, and many launches in one graph."""

import math
import random
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from library import INT32, TYPES, Ggml, InitParams

DISTINCT_ROWS = 61  # repeated to fill a matrix, so that Python need not make or check more
MOST_NODES = 60_000


@dataclass
class Workload:
    outputs: list[int]  # one tensor a launch
    expected: Callable[[int], list[float]]  # for the launch of that number


def dot(first: list[float], second: list[float]) -> float:
    return math.fsum(a * b for a, b in zip(first, second, strict=True))


def random_values(count: int, deviation: float = 1) -> list[float]:
    return list(array("f", (random.gauss(0, deviation) for _ in range(count))))


class Graph:
    def __init__(self, ggml: Ggml) -> None:
        self.ggml = ggml
        size = 2 * MOST_NODES * ggml.tensor_overhead() + ggml.graph_overhead_custom(MOST_NODES, False)
        self.context = ggml.init(InitParams(size, None, True))
        self.graph = ggml.new_graph_custom(self.context, MOST_NODES, False)
        self.contents: list[tuple[int, bytes]] = []
        self.buffer = None

    def tensor(self, kind: int, content: bytes, *sizes: int) -> int:
        tensor: int = self.ggml.new_tensor_3d(self.context, kind, *sizes, *[1] * (3 - len(sizes)))
        self.contents.append((tensor, content))
        return tensor

    def floats(self, values: list[float], *sizes: int) -> int:
        return self.tensor(TYPES["f32"], array("f", values).tobytes(), *sizes)

    def upload(self, outputs: list[int]) -> None:
        for output in outputs:
            self.ggml.build_forward_expand(self.graph, output)
        self.buffer = self.ggml.backend_alloc_ctx_tensors(self.context, self.ggml.backend)
        if not self.buffer:
            raise MemoryError("ggml could not allocate the case")
        for tensor, content in self.contents:
            self.ggml.backend_tensor_set(tensor, content, 0, len(content))

    def compute(self) -> None:
        if self.ggml.backend_graph_compute(self.ggml.backend, self.graph) != 0:
            raise RuntimeError("ggml could not compute the graph")

    def close(self) -> None:
        self.ggml.backend_buffer_free(self.buffer)
        self.ggml.free(self.context)


class Weights:
    """Equal copies of a stack of matrices."""

    def __init__(self, graph: Graph, form: str, rows: int, cols: int, experts: int, copies: int) -> None:
        encoded = [graph.ggml.encode(form, random_values(cols, cols**-0.5)) for _ in range(DISTINCT_ROWS)]
        self.rows = rows
        self.values = [graph.ggml.decode(form, row, cols) for row in encoded]
        repeats, rest = divmod(experts * rows, DISTINCT_ROWS)
        content = b"".join(encoded) * repeats + b"".join(encoded[:rest])
        self.copies = [graph.tensor(TYPES[form], content, cols, rows, experts) for _ in range(copies)]

    def times(self, inputs: list[float], expert: int = 0) -> list[float]:
        products = [dot(row, inputs) for row in self.values]
        return [products[(expert * self.rows + row) % DISTINCT_ROWS] for row in range(self.rows)]


def matvec(graph: Graph, params: dict[str, Any], turns: int, launches: int) -> Workload:
    cols, tokens = params["cols"], params["tokens"]
    weights = Weights(graph, params["format"], params["rows"], cols, 1, turns)
    inputs = random_values(cols * tokens)
    tensor = graph.floats(inputs, cols, tokens)
    outputs = [graph.ggml.mul_mat(graph.context, weights.copies[i % turns], tensor) for i in range(launches)]
    expected = [value for token in range(tokens) for value in weights.times(inputs[token * cols : (token + 1) * cols])]
    return Workload(outputs, lambda _launch: expected)


def moe(graph: Graph, params: dict[str, Any], turns: int, launches: int) -> Workload:
    """With the operations that llama.cpp uses for a block of experts, so that ggml can fuse them."""
    ggml, context = graph.ggml, graph.context
    experts, top_k, hidden, width = (params[key] for key in ("experts", "top_k", "hidden", "ff"))
    turns_a_copy = experts // top_k
    copies = math.ceil(turns / turns_a_copy)
    gate, up = (Weights(graph, params["gate_up_format"], width, hidden, experts, copies) for _ in range(2))
    down = Weights(graph, params["down_format"], hidden, width, experts, copies)
    inputs = random_values(hidden)
    shares = [random.uniform(0.5, 1.5) / top_k for _ in range(top_k)]
    input_tensor, share_tensor = graph.floats(inputs, hidden), graph.floats(shares, 1, top_k)
    order = random.sample(range(experts), experts)

    def routed(launch: int) -> list[int]:
        return order[launch % turns % turns_a_copy * top_k :][:top_k]

    def block(launch: int) -> int:
        copy = launch % turns // turns_a_copy
        ids = graph.tensor(INT32, array("i", routed(launch)).tobytes(), top_k)
        gates, ups = (ggml.mul_mat_id(context, stack.copies[copy], input_tensor, ids) for stack in (gate, up))
        terms = ggml.mul_mat_id(context, down.copies[copy], ggml.swiglu_split(context, gates, ups), ids)
        terms = ggml.mul(context, terms, share_tensor)
        views: list[int] = [ggml.view_1d(context, terms, hidden, 4 * hidden * slot) for slot in range(top_k)]
        for view in views:
            ggml.build_forward_expand(graph.graph, view)
        total = views[0]
        for view in views[1:]:
            total = ggml.add(context, total, view)
        ggml.build_forward_expand(graph.graph, total)
        return total

    def expected(launch: int) -> list[float]:
        total = [0.0] * hidden
        for share, expert in zip(shares, routed(launch), strict=True):
            pairs = zip(gate.times(inputs, expert), up.times(inputs, expert), strict=True)
            term = down.times([g / (1 + math.exp(-g)) * u for g, u in pairs], expert)
            total = [so_far + share * value for so_far, value in zip(total, term, strict=True)]
        return total

    return Workload([block(launch) for launch in range(launches)], expected)
