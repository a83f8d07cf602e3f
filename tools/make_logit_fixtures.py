#!/usr/bin/env python3
"""Writes tests/fixtures/logits.json: Hugging Face transformers' logits for the two tiny presets.

It makes rankbench's synthetic weights again in NumPy and loads them into transformers' own gpt-oss and Llama, so the
layer maths is checked against code that we did not write. Needs torch and transformers. The tests need only the file.
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

SEED = 1
STEPS = 24  # past tiny-moe's window of 16
LOGIT_STRIDE = 64
LAYERS, HEADS, KV_HEADS, VOCABULARY = 4, 8, 4, 2048
OUTPUT = Path(__file__).resolve().parent.parent / "tests/fixtures/logits.json"

Weights = dict[str, torch.Tensor]


def random_bits(key: np.ndarray, index: np.ndarray | int) -> np.ndarray:
    """core/random.hpp"""
    with np.errstate(over="ignore"):
        bits = key + (np.asarray(index, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def named_key(name: str) -> np.ndarray:
    key = random_bits(np.asarray(SEED, dtype=np.uint64), 0)
    for letter in name.encode():
        key = random_bits(key, letter)
    return key


def table(name: str, rows: int, cols: int, deviation: float, mean: float = 0) -> torch.Tensor:
    """kernels/formats/synthetic.hpp, in BF16."""
    keys = random_bits(named_key(name), np.arange(rows))[:, None]
    size = ((random_bits(~keys, 0) >> np.uint64(40)) / 2**24 * 0.5 + 0.75).astype(np.float32) * np.float32(deviation)
    bits = random_bits(keys, np.arange(cols)[None, :])
    fields = [((bits >> np.uint64(shift)) & np.uint64(2**21 - 1)).astype(np.float64) for shift in (0, 21, 42)]
    bell = (fields[0] + fields[1] + fields[2]) / 2**20 - 3
    return torch.from_numpy(bell * size + mean).float().bfloat16().float()


def matrix(name: str, rows: int, cols: int) -> torch.Tensor:
    return table(name, rows, cols, float(np.float32(1) / np.sqrt(np.float32(cols))))


def gain(name: str, hidden: int) -> torch.Tensor:
    return table(name, 1, hidden, 0.1, 1)[0]


def attention_weights(ours: str, hidden: int, head_dim: int, biases: bool) -> Weights:
    weights = {
        "input_layernorm.weight": gain(ours + "attention_gain", hidden),
        "post_attention_layernorm.weight": gain(ours + "mlp_gain", hidden),
    }
    queries, keys = HEADS * head_dim, KV_HEADS * head_dim
    shapes = {"query": (queries, hidden), "key": (keys, hidden), "value": (keys, hidden), "output": (hidden, queries)}
    for name, (rows, cols) in shapes.items():
        weights[f"self_attn.{name[0]}_proj.weight"] = matrix(ours + name, rows, cols)
        if biases:
            weights[f"self_attn.{name[0]}_proj.bias"] = table(f"{ours}{name}.bias", 1, rows, 0.1)[0]
    return weights


def moe_layer(ours: str, hidden: int = 288, width: int = 288, experts: int = 8) -> Weights:
    return attention_weights(ours, hidden, 64, biases=True) | {
        "self_attn.sinks": table(ours + "sinks", 1, HEADS, 1, 3)[0],
        "mlp.router.weight": matrix(ours + "router", experts, hidden),
        "mlp.router.bias": table(ours + "router.bias", 1, experts, 0.1)[0],
        "mlp.experts.gate_up_proj": matrix(ours + "gate_up", experts * 2 * width, hidden).view(experts, -1, hidden).mT,
        "mlp.experts.gate_up_proj_bias": table(ours + "gate_up.bias", experts, 2 * width, 0.1),
        "mlp.experts.down_proj": matrix(ours + "down", experts * hidden, width).view(experts, hidden, width).mT,
        "mlp.experts.down_proj_bias": table(ours + "down.bias", experts, hidden, 0.1),
    }


def dense_layer(ours: str, hidden: int = 256, width: int = 768) -> Weights:
    gate_up = matrix(ours + "gate_up", 2 * width, hidden)
    return attention_weights(ours, hidden, 128, biases=False) | {
        "mlp.gate_proj.weight": gate_up[0::2],
        "mlp.up_proj.weight": gate_up[1::2],
        "mlp.down_proj.weight": matrix(ours + "down", hidden, width),
    }


def configs() -> dict[str, transformers.PretrainedConfig]:
    shared = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    shared |= {"vocab_size": VOCABULARY, "max_position_embeddings": 131072}
    yarn = {"rope_type": "yarn", "rope_theta": 150000.0, "factor": 32.0, "original_max_position_embeddings": 4096}
    llama3 = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0, "original_max_position_embeddings": 8192}
    return {
        "tiny-moe": transformers.GptOssConfig(
            hidden_size=288,
            intermediate_size=288,
            head_dim=64,
            num_local_experts=8,
            num_experts_per_tok=2,
            sliding_window=16,
            rms_norm_eps=1e-5,
            rope_parameters=yarn | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False},
            **shared,
        ),
        "tiny-dense": transformers.LlamaConfig(
            hidden_size=256,
            intermediate_size=768,
            head_dim=128,
            rms_norm_eps=1e-5,
            rope_parameters=llama3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
            **shared,
        ),
    }


def run_model(name: str, config: transformers.PretrainedConfig) -> dict[str, object]:
    hidden = config.hidden_size
    weights = {
        "model.embed_tokens.weight": table("embedding", VOCABULARY, hidden, 1),
        "model.norm.weight": gain("final_gain", hidden),
        "lm_head.weight": matrix("head", VOCABULARY, hidden),
    }
    for layer in range(LAYERS):
        tensors = moe_layer(f"layer{layer}.") if name == "tiny-moe" else dense_layer(f"layer{layer}.")
        weights |= {f"model.layers.{layer}.{key}": tensor for key, tensor in tensors.items()}
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    model.load_state_dict(weights)

    routes: list[torch.Tensor] = []
    for module_name, module in model.named_modules():
        if module_name.endswith("mlp.router"):
            module.register_forward_hook(lambda _module, _inputs, outputs: routes.append(outputs[-1]))
    tokens = (random_bits(named_key("tokens"), np.arange(STEPS)) % np.uint64(VOCABULARY)).tolist()
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0, :, ::LOGIT_STRIDE]
    return {
        "tokens": tokens,
        "frequencies": model.model.rotary_emb.inv_freq.tolist(),
        "amplitude": model.model.rotary_emb.attention_scaling,
        "routes": [[layer[step].tolist() for layer in routes] for step in range(STEPS)],
        "logits": [[round(value, 5) for value in step] for step in logits.tolist()],
    }


def main() -> None:
    fixture: dict[str, object] = {"transformers": transformers.__version__, "logit_stride": LOGIT_STRIDE}
    fixture |= {name: run_model(name, config) for name, config in configs().items()}
    OUTPUT.write_text(json.dumps(fixture) + "\n")


if __name__ == "__main__":
    main()
