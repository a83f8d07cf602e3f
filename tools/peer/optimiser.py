"""AdamW with rankbench's constants, and the check of its update."""

from collections.abc import Callable, Iterable

import torch

from peer.bench import Bench, distance

RATE, BETAS, EPSILON, DECAY = 1e-4, (0.9, 0.95), 1e-8, 0.1
UPDATED_VALUES = 4096  # of each checked tensor


def make_optimiser(weights: Iterable[torch.Tensor], bench: Bench) -> torch.optim.AdamW:
    capturable = bench.on_gpu and bench.compiled
    return torch.optim.AdamW(weights, RATE, BETAS, EPSILON, DECAY, fused=True, capturable=capturable)


def start_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten()[:UPDATED_VALUES].double()


def update_checker(optimiser: torch.optim.AdamW, weight: torch.Tensor) -> Callable[[], float]:
    """Called after the next step, it gives the error of this weight's change."""
    state = optimiser.state[weight]
    steps = int(state["step"]) + 1
    old, first, second = start_of(weight), start_of(state["exp_avg"]), start_of(state["exp_avg_sq"])

    def error() -> float:
        gradient = start_of(weight.grad)
        mean = first.lerp(gradient, 1 - BETAS[0]) / (1 - BETAS[0] ** steps)
        size = (second.lerp(gradient**2, 1 - BETAS[1]) / (1 - BETAS[1] ** steps)).sqrt()
        new = old - RATE * (mean / (size + EPSILON) + DECAY * old)
        return distance(start_of(weight) - old, new.to(weight.dtype) - old)

    return error
