"""The stack cases, with the model, precisions and optimiser that docs/training.md describes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from peer.bench import Bench, Step, distance
from peer.cases import Case
from peer.run_file import Record, checked

NORM_EPSILON = 1e-5
RATE, BETAS, ADAM_EPSILON, DECAY = 1e-4, (0.9, 0.95), 1e-8, 0.1
BOUND = 0.05  # BF16 against f32, through every layer
UPDATED_VALUES = 4096  # of each checked tensor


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

    def through(self, each_layer: Callable[..., Any], values: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            values = each_layer(values, *layer)
        return values


def measure_forward(case: Case, bench: Bench) -> Record:
    stack = Stack(case.record["params"], bench.device, torch.bfloat16)
    each_layer = bench.compile(block, one_token=len(stack.inputs) == 1)
    last: dict[str, torch.Tensor] = {}

    def forward() -> None:
        last.clear()
        last["outputs"] = stack.through(each_layer, stack.inputs)

    step = bench.record(forward)
    last["outputs"].fill_(torch.nan)
    step()
    error = distance(bench.output(last["outputs"]), stack.through(block, stack.inputs.float()))
    result = checked("f32-outputs", {"the outputs": error}, BOUND)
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
        self.optimiser = torch.optim.AdamW(
            self.stack.weights, RATE, BETAS, ADAM_EPSILON, DECAY, fused=True, capturable=bench.on_gpu and bench.compiled
        )
        self.each_layer, self.find_loss = bench.compile(block), bench.compile(squared_error)
        self.loss = torch.zeros((), device=bench.device)

    def drop_gradients(self) -> None:
        self.optimiser.zero_grad()
        self.stack.inputs.grad = None

    def step(self) -> None:
        self.drop_gradients()
        loss = self.find_loss(self.stack.through(self.each_layer, self.stack.inputs), self.targets)
        loss.backward()
        self.optimiser.step()
        self.loss.copy_(loss.detach())

    def reference(self, weights: list[torch.Tensor]) -> tuple[torch.Tensor, Any]:
        """The loss and these weights' gradients in f32, keeping only each layer's input."""
        outputs = self.stack.through(
            lambda *tensors: checkpoint(block, *tensors, use_reentrant=False), self.stack.inputs.detach().float()
        )
        loss = squared_error(outputs, self.targets)
        return loss.detach(), torch.autograd.grad(loss, weights)

    def errors_of(self, step: Step, bench: Bench) -> dict[str, float]:
        """Of one step: its loss, and the first and last layers' gradients and updates."""

        def start_of(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().flatten()[:UPDATED_VALUES].double()

        weights = self.stack.layers[0] + (self.stack.layers[-1] if len(self.stack.layers) > 1 else [])
        loss, gradients = self.reference(weights)
        states = [self.optimiser.state[weight] for weight in weights]
        steps = int(states[0]["step"]) + 1
        before = [
            (start_of(weight), start_of(state["exp_avg"]), start_of(state["exp_avg_sq"]))
            for weight, state in zip(weights, states, strict=True)
        ]
        step()
        errors = {"the loss": distance(self.loss, loss)}
        for index, (weight, expected, (old, first, second)) in enumerate(zip(weights, gradients, before, strict=True)):
            errors[f"the gradient of checked tensor {index}"] = distance(bench.output(weight.grad), expected)
            gradient = start_of(weight.grad)
            mean = first.lerp(gradient, 1 - BETAS[0]) / (1 - BETAS[0] ** steps)
            size = (second.lerp(gradient**2, 1 - BETAS[1]) / (1 - BETAS[1] ** steps)).sqrt()
            change = -RATE * (mean / (size + ADAM_EPSILON) + DECAY * old)
            errors[f"the update of checked tensor {index}"] = distance(start_of(weight) - old, change)
        return errors


def measure_training(case: Case, bench: Bench) -> Record:
    trainer = Trainer(case, bench)
    step = bench.record(trainer.step, trainer.drop_gradients)
    result = checked("f32-gradients", trainer.errors_of(step, bench), BOUND)
    if result["status"] != "ok":
        return result
    return result | bench.sample(case, step, 4 * trainer.stack.weight_bytes, len(trainer.targets))


def measure(case: Case, bench: Bench) -> Record:
    return (measure_training if case.record["params"]["pass"] == "train" else measure_forward)(case, bench)
