"""Greedy generation on transformers' layers, with a static cache and nothing that waits for the host.

The model's own loop is replaced so that all layers share one compiled function: compiling each takes minutes.
"""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from peer.bench import Bench, Step
from peer.models import causal_mask, windows_of

CACHE_MULTIPLE = 16  # SDPA copies a mask whose rows are not aligned


def grouped_sdpa(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """Under a mask, transformers copies the cache for each query head. One token's heads can be rows instead."""
    batch, heads, tokens, size = query.shape
    if tokens > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    rows = query.reshape(batch, key.shape[1], -1, size)
    mixed = torch.nn.functional.scaled_dot_product_attention(rows, key, value, mask, scale=options["scaling"])
    return mixed.reshape(batch, 1, heads, size), None


transformers.AttentionInterface.register("grouped_sdpa", grouped_sdpa)


@dataclass
class LayerCache:
    keys: torch.Tensor
    values: torch.Tensor
    positions: torch.Tensor
    decodes: bool

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys.index_copy_(2, self.positions, keys)
        self.values.index_copy_(2, self.positions, values)
        return (self.keys, self.values) if self.decodes else (keys, values)


def run_layer(layer: Any, hidden: torch.Tensor, mask: Any, rotation: Any, cache: LayerCache) -> torch.Tensor:
    return layer(hidden, attention_mask=mask, position_embeddings=rotation, past_key_values=cache)


class Generator:
    def __init__(self, model: Any, batch: int, length: int) -> None:
        self.model = model
        config, device = model.config, model.device
        self.has_sdpa = config._attn_implementation == "sdpa"  # gpt-oss's sinks rule it out
        if self.has_sdpa:
            config._attn_implementation = "grouped_sdpa"
        for layer in model.model.layers:
            layer.self_attn.layer_idx = 0  # or each would be compiled anew
        self.windows = windows_of(config)
        self.all_positions = torch.arange(length + -length % CACHE_MULTIPLE, device=device)
        self.rotations = model.model.rotary_emb(model.lm_head.weight, self.all_positions[None, :length])
        shape = (batch, config.num_key_value_heads, len(self.all_positions), model.model.layers[0].self_attn.head_dim)
        self.caches = [[torch.zeros(shape, dtype=model.dtype, device=device) for _ in range(2)] for _ in self.windows]
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.tokens = torch.zeros(batch, 1, dtype=torch.long, device=device)
        self.logits = torch.zeros(batch, config.vocab_size, dtype=model.dtype, device=device)

    def mask(self, positions: torch.Tensor, window: int, decodes: bool) -> torch.Tensor | None:
        if self.has_sdpa and not decodes and not 0 < window < len(positions):
            return None  # plain causal attention, for which SDPA has its fastest kernels
        return causal_mask(positions, self.all_positions if decodes else positions, window, self.logits.dtype)

    def enter(self, tokens: torch.Tensor, positions: torch.Tensor, decodes: bool) -> Any:
        masks = {window: self.mask(positions, window, decodes) for window in sorted(set(self.windows))}
        rotation = tuple(table[:, positions] for table in self.rotations)
        return self.model.model.embed_tokens(tokens), masks, rotation

    def leave(self, hidden: torch.Tensor, positions: torch.Tensor) -> None:
        logits = self.model.lm_head(self.model.model.norm(hidden[:, -1]))
        self.logits.copy_(logits)
        self.tokens.copy_(self.logits.argmax(-1, keepdim=True))
        self.position.copy_(positions[-1:] + 1)

    def make_pass(self, bench: Bench | None, prompts: torch.Tensor | None = None) -> Step:
        """A prefill of `prompts`, or else a decode step. Either leaves the next `tokens`, and their `position`."""
        decodes = prompts is None
        tokens = self.tokens if prompts is None else prompts
        parts: list[Any] = [self.enter, run_layer, self.leave]
        if bench is not None:
            parts = [bench.compile(part, one_token=tokens.numel() == 1) for part in parts]
        enter, each_layer, leave = parts

        def run() -> None:
            positions = self.position.clone() if decodes else self.all_positions[: tokens.shape[1]]
            hidden, masks, rotation = enter(tokens, positions, decodes)
            for layer, window, (keys, values) in zip(self.model.model.layers, self.windows, self.caches, strict=True):
                cache = LayerCache(keys, values, positions, decodes)
                hidden = each_layer(layer, hidden, masks[window], rotation, cache)
            leave(hidden, positions)

        return run
