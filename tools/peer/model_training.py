"""The train cases: a language model's forward pass, loss, backward pass and AdamW, all kept in BF16."""

import copy
from typing import Any

import torch
from torch.nn import functional

from peer.bench import Bench, Step, distance
from peer.cases import Case
from peer.language_model import DENSE_BOUND
from peer.models import causal_mask, load_model, reference_logits, windows_of
from peer.optimiser import make_optimiser, update_checker
from peer.run_file import Record, checked, untimed
from peer.watched_layers import WatchedLayers

STATE_BYTES = 8  # a parameter: itself, its gradient and two moments


def run_layer(layer: Any, hidden: torch.Tensor, mask: Any, rotation: Any) -> torch.Tensor:
    return layer(hidden, attention_mask=mask, position_embeddings=rotation)


def run_head(head: Any, hidden: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss, and the last position's logits."""
    logits = head(hidden)
    return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten()), logits[:, -1].detach().clone()


def matrices_of(layer: Any) -> dict[str, torch.Tensor]:
    """A gain's step is too small for BF16, and a key bias's gradient is little but rounding."""
    return {name: weight for name, weight in layer.named_parameters() if weight.dim() > 1}


def least_bytes(case: Case) -> int:
    """The state, and what the backward pass keeps of each token."""
    model, params = case.model, case.record["params"]
    a_token = 2 * model["layers"] * (6 * model["hidden"] + 3 * model["mlp_width"]) + 6 * model["vocabulary"]
    return int(STATE_BYTES * model["parameters"] + a_token * params["batch"] * params["context"])


class ModelTrainer:
    def __init__(self, case: Case, bench: Bench) -> None:
        batch, context = (case.record["params"][key] for key in ("batch", "context"))
        self.model = model = load_model(case, bench.device).requires_grad_()
        self.layers = model.model.layers
        self.head = torch.nn.Sequential(model.model.norm, model.lm_head)
        for layer in self.layers:
            layer.self_attn.layer_idx = 0  # or each would be compiled anew
        positions = torch.arange(context, device=bench.device)
        self.rotation = model.model.rotary_emb(model.lm_head.weight, positions[None])
        self.masks = [
            causal_mask(positions, positions, window, model.dtype) if 0 < window < context else None
            for window in windows_of(model.config)
        ]
        self.tokens = torch.randint(model.config.vocab_size, (batch, context + 1), device=bench.device)
        self.optimiser = make_optimiser(model.parameters(), bench)
        self.each_layer, self.find_loss = bench.compile(run_layer), bench.compile(run_head)
        self.watched = WatchedLayers(len(self.layers))

    def drop_gradients(self) -> None:
        self.optimiser.zero_grad()
        self.watched.forget()

    def step(self) -> None:
        self.drop_gradients()
        hidden = self.model.model.embed_tokens(self.tokens[:, :-1])
        for index, layer in enumerate(self.layers):
            hidden = self.watched.note(index, hidden, self.each_layer(layer, hidden, self.masks[index], self.rotation))
        loss, logits = self.find_loss(self.head, hidden, self.tokens[:, 1:])
        self.watched.last.update(loss=loss.detach(), logits=logits)
        loss.backward()
        self.optimiser.step()
        self.tokens.random_(self.model.config.vocab_size)  # a batch that came again would be learnt by heart

    def layer_errors(self, index: int, wide: Any, bench: Bench) -> dict[str, float]:
        """`wide` is the layer in f32, as it was before the step."""
        seen, mask = self.watched.seen[index], self.masks[index]
        rotation = tuple(table.float() for table in self.rotation)
        outputs = run_layer(wide, seen["inputs"].float(), mask if mask is None else mask.float(), rotation)
        outputs.backward(seen["by_outputs"].float())
        return {
            f"layer {index}'s gradient of {name}": distance(bench.output(weight.grad), wide.get_parameter(name).grad)
            for name, weight in matrices_of(self.layers[index]).items()
        }

    def errors_of(self, step: Step, bench: Bench) -> dict[str, float]:
        """Of one step: its logits and loss, and the first and last layers' gradients and updates."""
        tokens = self.tokens.clone()
        with torch.no_grad():
            logits = reference_logits(self.model, tokens[:, :-1], 1)[:, 0]
        head = copy.deepcopy(self.head).float().requires_grad_(False)
        layers = {index: copy.deepcopy(self.layers[index]).float() for index in self.watched.seen}
        updates = {
            f"layer {index}'s update of {name}": update_checker(self.optimiser, weight)
            for index in self.watched.seen
            for name, weight in matrices_of(self.layers[index]).items()
        }
        step()
        hidden = self.watched.last["outputs"].float().requires_grad_()
        loss, _ = run_head(head, hidden, tokens[:, 1:])
        errors = {
            "the logits": distance(self.watched.last["logits"], logits),
            "the loss": distance(self.watched.last["loss"], loss.detach()),
            "the loss's gradient": distance(self.watched.last["by_outputs"], torch.autograd.grad(loss, hidden)[0]),
        }
        for index in self.watched.seen:
            errors |= self.layer_errors(index, layers.pop(index), bench)
        return errors | {name: error() for name, error in updates.items()}


def measure(case: Case, bench: Bench) -> Record:
    needed, room = least_bytes(case), bench.usable_bytes()
    if needed > room:
        return untimed("skipped", f"training needs at least {needed / 1e9:.1f} GB, and may use {room / 1e9:.1f} GB")
    try:
        trainer = ModelTrainer(case, bench)
        step = bench.record(trainer.step, trainer.drop_gradients)
        result = checked("f32-layers", trainer.errors_of(step, bench), DENSE_BOUND)
        if result["status"] != "ok":
            return result
        return result | bench.sample(case, step, STATE_BYTES * case.model["parameters"], trainer.tokens[:, 1:].numel())
    except torch.OutOfMemoryError:
        return untimed("skipped", f"training and its check need more than the {room / 1e9:.1f} GB that they may use")
