"""A rankbench model as a transformers one, and its logits in f32."""

import json
from typing import Any

import torch
import transformers

from peer.cases import Case

# At full size, one route that rounding changes sets off others, until BF16's logits have little in common with f32's.
EXPERT_SIZE = 0.25


def preset_config(model: dict[str, Any]) -> dict[str, Any]:
    """RoPE's constants and the norms' epsilon stay at the family's defaults, since they change no work."""
    config = {
        "model_type": model["model_type"],
        "num_hidden_layers": model["layers"],
        "hidden_size": model["hidden"],
        "num_attention_heads": model["heads"],
        "num_key_value_heads": model["kv_heads"],
        "head_dim": model["head_dim"],
        "intermediate_size": model["mlp_width"],
        "vocab_size": model["vocabulary"],
        "tie_word_embeddings": "tied head" in model["features"],
    }
    if model["window"]:
        config["sliding_window"] = model["window"]
    if model["experts"]:
        config |= {"num_local_experts": model["experts"], "num_experts_per_tok": model["top_k"]}
    if model["model_type"] == "qwen3_moe":
        config |= {"moe_intermediate_size": model["mlp_width"], "norm_topk_prob": True}
    return config


def load_model(case: Case, device: str) -> Any:
    transformers.logging.disable_progress_bar()
    factory = transformers.AutoModelForCausalLM
    if case.source is not None and case.model["weights"] == "checkpoint":
        model, loaded = factory.from_pretrained(case.source.parent, dtype=torch.bfloat16, output_loading_info=True)
        if strays := sorted([*loaded["missing_keys"], *loaded["unexpected_keys"]]):
            raise ValueError(f"transformers does not load {strays[0]}; for random weights, name the config.json")
        model.to(device)
    else:
        keys = preset_config(case.model) if case.source is None else json.loads(case.source.read_bytes())
        keys.pop("quantization_config", None)
        keys["initializer_range"] = case.model["hidden"] ** -0.5  # keeps values at one size, as rankbench's weights do
        with torch.device(device):
            model = factory.from_config(transformers.AutoConfig.for_model(**keys), dtype=torch.bfloat16)
        for name, parameter in model.named_parameters():
            if name.endswith("experts.down_proj"):
                parameter.data *= EXPERT_SIZE
    count = sum(parameter.numel() for parameter in model.parameters())
    if count != case.model["parameters"]:
        raise ValueError(f"transformers' model has {count} parameters, and rankbench's {case.model['parameters']}")
    return model.eval().requires_grad_(False)


def windows_of(config: Any) -> list[int]:
    """For each layer; 0 where it sees every position."""
    window = getattr(config, "sliding_window", None) or 0
    kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * config.num_hidden_layers
    return [window if kind == "sliding_attention" else 0 for kind in kinds]


def causal_mask(queries: torch.Tensor, keys: torch.Tensor, window: int, dtype: torch.dtype) -> torch.Tensor:
    """From their positions; added to the scores."""
    ages = queries[:, None] - keys
    hidden = (ages < 0) | (ages >= window) if window else ages < 0
    return torch.zeros_like(ages, dtype=dtype).masked_fill(hidden, -torch.inf)[None, None]


def reference_logits(model: Any, tokens: torch.Tensor, last_positions: int) -> torch.Tensor:
    """By transformers' own forward pass, with no cache. One layer at a time is widened."""
    originals: list[tuple[Any, torch.Tensor]] = []

    def widen(module: Any, *_: Any) -> None:
        for parameter in module.parameters():  # `module.float()` would widen their gradients too
            originals.append((parameter, parameter.data))
            parameter.data = parameter.data.float()

    def narrow(*_: Any) -> None:
        for parameter, data in originals:
            parameter.data = data
        originals.clear()

    parts = [*model.model.layers, model.model.norm, model.lm_head]
    hooks = [part.register_forward_pre_hook(widen) for part in parts]
    hooks += [part.register_forward_hook(narrow) for part in parts]
    embedded = model.model.embed_tokens(tokens).float()
    logits = model(inputs_embeds=embedded, use_cache=False, logits_to_keep=last_positions).logits
    for hook in hooks:
        hook.remove()
    return logits
