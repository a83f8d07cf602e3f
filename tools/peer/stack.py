"""The stack cases, with the model, precisions and optimiser that docs/training.md describes."""

from typing import Any

import torch
from torch.nn import functional

from peer.bench import Bench, Step, distance
from peer.cases import Case
from peer.optimiser import make_optimiser, update_checker
from peer.run_file import Record, checked
from peer.watched_layers import WatchedLayers

TENSORS = ("gain", "gate_up", "down")  # of a layer
NORM_EPSILON = 1e-5
# For one layer, from the values that it had. Through many, BF16 drifts from f32 without limit.
BOUND = 0.02


def block(values: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    """In the precision of `values`. Master weights are cast here, as autocast does it."""
    gain, gate_up, down = (weight.to(values.dtype) for weight in weights)
    normed = functional.rms_norm(values, gain.shape, gain, NORM_EPSILON)
    gates, ups = functional.linear(normed, gate_up).chunk(2, dim=-1)
    return values + functional.linear(functional.silu(gates) * ups, down)


def squared_error(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.mse_loss(outputs.float(), targets.float())


class Stack:
    def __init__(self, params: dict[str, Any], device: str, dtype: torch.dtype) -> None:
        width, mlp_width = params["width"], params["mlp_width"]

        def random(*shape: int, deviation: float = 1, mean: float = 0, kind: torch.dtype = dtype) -> torch.Tensor:
            return torch.empty(shape, device=device, dtype=kind).normal_(mean, deviation)

        self.layers = [
            [
                random(width, deviation=0.1, mean=1),
                random(2 * mlp_width, width, deviation=width**-0.5),
                random(width, mlp_width, deviation=mlp_width**-0.5),
            ]
            for _ in range(params["layers"])
        ]
        self.weights = [weight for layer in self.layers for weight in layer]
        self.weight_bytes = sum(weight.nbytes for weight in self.weights)
        self.inputs = random(params["tokens"], width, kind=torch.bfloat16)


def measure_forward(case: Case, bench: Bench) -> Record:
    stack = Stack(case.record["params"], bench.device, torch.bfloat16)
    each_layer = bench.compile(block, one_token=len(stack.inputs) == 1)
    last: dict[str, torch.Tensor] = {}

    def forward() -> None:
        last.clear()
        values = stack.inputs
        for layer in stack.layers:
            last["inputs"] = values
            values = each_layer(values, *layer)
        last["outputs"] = values

    step = bench.record(forward)
    last["outputs"].fill_(torch.nan)
    step()
    error = distance(bench.output(last["outputs"]), block(last["inputs"].float(), *stack.layers[-1]))
    result = checked("f32-layers", {"the last layer's output": error}, BOUND)
    if result["status"] != "ok":
        return result
    return result | bench.sample(case, step, stack.weight_bytes, len(stack.inputs))


class Trainer:
    def __init__(self, case: Case, bench: Bench) -> None:
        self.stack = Stack(case.record["params"], bench.device, torch.float32)
        self.targets = torch.randn_like(self.stack.inputs)
        # rankbench finds the inputs' gradient too, and this way all layers share one compiled function.
        for tensor in (*self.stack.weights, self.stack.inputs):
            tensor.requires_grad_()
        self.optimiser = make_optimiser(self.stack.weights, bench)
        self.each_layer, self.find_loss = bench.compile(block), bench.compile(squared_error)
        self.loss = torch.zeros((), device=bench.device)
        self.watched = WatchedLayers(len(self.stack.layers))

    def drop_gradients(self) -> None:
        self.optimiser.zero_grad()
        self.stack.inputs.grad = None
        self.watched.forget()

    def step(self) -> None:
        self.drop_gradients()
        values = self.stack.inputs
        for index, layer in enumerate(self.stack.layers):
            values = self.watched.note(index, values, self.each_layer(values, *layer))
        loss = self.find_loss(values, self.targets)
        loss.backward()
        self.optimiser.step()
        self.loss.copy_(loss.detach())

    def errors_of(self, step: Step, bench: Bench) -> dict[str, float]:
        """Of one step: its loss, and the first and last layers' outputs, gradients and updates."""
        layers = {index: self.stack.layers[index] for index in self.watched.seen}
        before = {
            index: [weight.detach().bfloat16().float().requires_grad_() for weight in layers[index]] for index in layers
        }
        updates = {index: [update_checker(self.optimiser, weight) for weight in layers[index]] for index in layers}
        step()
        last = self.watched.last
        misses = last["outputs"].float() - self.targets.float()
        errors = {
            "the loss": distance(self.loss, misses.square().mean()),
            "the loss's gradient": distance(last["by_outputs"], 2 * misses / misses.numel()),
        }
        for index, seen in self.watched.seen.items():
            outputs = block(seen["inputs"].float(), *before[index])
            errors[f"layer {index}'s output"] = distance(seen["outputs"], outputs.detach())
            gradients = torch.autograd.grad(outputs, before[index], seen["by_outputs"].float())
            for name, weight, expected, update in zip(TENSORS, layers[index], gradients, updates[index], strict=True):
                errors[f"layer {index}'s gradient of {name}"] = distance(bench.output(weight.grad), expected)
                errors[f"layer {index}'s update of {name}"] = update()
        return errors


def measure_training(case: Case, bench: Bench) -> Record:
    trainer = Trainer(case, bench)
    step = bench.record(trainer.step, trainer.drop_gradients)
    result = checked("f32-layers", trainer.errors_of(step, bench), BOUND)
    if result["status"] != "ok":
        return result
    return result | bench.sample(case, step, 4 * trainer.stack.weight_bytes, len(trainer.targets))


def measure(case: Case, bench: Bench) -> Record:
    return (measure_training if case.record["params"]["pass"] == "train" else measure_forward)(case, bench)
