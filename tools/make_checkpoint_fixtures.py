#!/usr/bin/env python3
"""Writes tests/fixtures/checkpoints/: a tiny checkpoint of each family, and Hugging Face transformers' logits for it.

transformers saves each checkpoint and loads it back, so the names, the layouts and the layer maths all come from code
that we did not write. Needs torch, transformers and accelerate. The tests need only the files. Given names, it writes
only those.
"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

OUTPUT = Path(__file__).resolve().parent.parent / "tests/fixtures/checkpoints"
SEQUENCES, POSITIONS, WINDOW = 2, 20, 6
ROUTER_MARGIN = 0.25  # between the last expert chosen and the next, so that rounding to BF16 cannot tip the choice
FP8_BLOCK = 32

Tensors = dict[str, torch.Tensor]
Settings = dict[str, Any]

# A short original context and a small theta, so that every RoPE scaling shows within a few positions.
SHARED: Settings = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 40,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 67,
    "max_position_embeddings": 64,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
STRETCHED: Settings = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16}


def is_projection(name: str) -> bool:
    return name.endswith("_proj.weight")


def to_fp8(tensors: Tensors, scale_name: str, block_of: Callable[[torch.Tensor], tuple[int, int]]) -> None:
    for name in filter(is_projection, list(tensors)):
        weights = tensors[name].float()
        rows, cols = block_of(weights)
        blocks = weights.view(weights.shape[0] // rows, rows, weights.shape[1] // cols, cols)
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        tensors[name] = (blocks / scales).view(weights.shape).to(torch.float8_e4m3fn)
        tensors[name + scale_name] = scales[:, 0, :, 0].contiguous()


def fp8_by_block(tensors: Tensors, config: Settings) -> None:
    """As Qwen's -FP8 checkpoints are."""
    to_fp8(tensors, "_scale_inv", lambda _: (FP8_BLOCK, FP8_BLOCK))
    config["quantization_config"] = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
    }


def fp8_by_row_or_tensor(tensors: Tensors, _config: Settings) -> None:
    """As llm-compressor's are; here square matrices have one scale, and the others one a row."""
    to_fp8(
        tensors, "_scale", lambda weights: (len(weights) if len(weights) == weights.shape[1] else 1, weights.shape[1])
    )
    tensors |= {name: scale.reshape(()) for name, scale in tensors.items() if scale.numel() == 1}


def mxfp4(tensors: Tensors, config: Settings) -> None:
    """Random codes and scales in the place of the experts, as gpt-oss ships them."""
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, cols, rows = tensors.pop(name).shape
        tensors[name + "_blocks"] = torch.randint(256, (experts, rows, cols // 32, 16), dtype=torch.uint8)
        tensors[name + "_scales"] = torch.randint(121, 124, (experts, rows, cols // 32), dtype=torch.uint8)
    config["quantization_config"] = {"quant_method": "mxfp4"}


def transpose_experts(tensors: Tensors, _config: Settings) -> None:
    """As Qwen3-VL ships them."""
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        tensors[name] = tensors[name].transpose(1, 2).contiguous()


def add_draft_layer(tensors: Tensors, _config: Settings) -> None:
    """Qwen3.5 ships one, which transformers ignores."""
    tensors["mtp.fc.weight"] = torch.ones(4, 8, dtype=torch.bfloat16)


@dataclass
class Fixture:
    model_type: str
    settings: Settings
    dtype: torch.dtype = torch.bfloat16
    saving: Settings = field(default_factory=dict)
    convert: Callable[[Tensors, Settings], None] | None = None
    wrapper: Settings | None = None  # the config of a multimodal model around it

    @property
    def factory(self) -> Any:
        return transformers.AutoModelForImageTextToText if self.wrapper else transformers.AutoModelForCausalLM


def long_rope(pairs: int, **more: float) -> Settings:
    factors = {
        "short_factor": [1 + pair / 8 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }
    return {"rope_type": "longrope", "rope_theta": 100.0} | factors | more


EXPERTS: Settings = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}
QWEN_EXPERTS: Settings = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32}
GPT_OSS: Settings = EXPERTS | {
    "head_dim": 32,
    "sliding_window": WINDOW,
    "rope_parameters": STRETCHED | {"rope_type": "yarn", "beta_fast": 2.0, "beta_slow": 0.25, "truncate": False},
}
QWEN_VL_TEXT: Settings = {
    "head_dim": 32,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
    },
}
SMALL_TOWER: Settings = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
QWEN_TOWER: Settings = SMALL_TOWER | {
    "depth": 1,
    "num_heads": 2,
    "out_hidden_size": 8,
    "num_position_embeddings": 4,
    "deepstack_visual_indexes": [0],
}
PIXTRAL: Settings = SMALL_TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}
DELTA_NETS: Settings = {
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.25},
}
SHARED_EXPERT: Settings = DELTA_NETS | QWEN_EXPERTS | {"shared_expert_intermediate_size": 32}
GEMMA: Settings = {
    "head_dim": 32,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 6.0,
}
GEMMA_4: Settings = GEMMA | {
    "hidden_size_per_layer_input": 0,
    "pad_token_id": 0,
    "num_key_value_heads": 2,
    "global_head_dim": 64,
    "num_global_key_value_heads": 1,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
        "full_attention": {"rope_type": "proportional", "rope_theta": 1000.0, "partial_rotary_factor": 0.25},
    },
}
FIXTURES = {
    "llama": Fixture(
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": True,
            "rope_parameters": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0},
        },
    ),
    "llama-fp8": Fixture(
        "llama",
        {"max_position_embeddings": 8, "rope_parameters": {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0}},
        convert=fp8_by_row_or_tensor,
    ),
    "mistral": Fixture(
        "mistral",
        {"sliding_window": WINDOW, "rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0}},
        torch.float16,
    ),
    "mixtral": Fixture("mixtral", EXPERTS, saving={"max_shard_size": "60KB"}),
    "qwen2": Fixture(
        "qwen2",
        {
            "use_sliding_window": True,
            "sliding_window": WINDOW,
            "max_window_layers": 1,
            "rope_parameters": STRETCHED | {"rope_type": "yarn"},
        },
        torch.float32,
    ),
    "qwen3": Fixture("qwen3", {"head_dim": 32, "num_attention_heads": 4, "num_key_value_heads": 2}),
    "qwen3-moe": Fixture("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": False}, saving={"save_original_format": False}),
    "qwen3-moe-fp8": Fixture("qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}, convert=fp8_by_block),
    "phi3": Fixture(
        "phi3",
        {
            "num_key_value_heads": 2,
            "sliding_window": WINDOW,
            "original_max_position_embeddings": 16,
            "rope_parameters": long_rope(16),
        },
    ),
    "phi3-partial": Fixture(
        "phi3", {"original_max_position_embeddings": 32, "rope_parameters": long_rope(12, partial_rotary_factor=0.75)}
    ),
    "gpt-oss": Fixture("gpt_oss", GPT_OSS),
    "gpt-oss-mxfp4": Fixture("gpt_oss", GPT_OSS | {"intermediate_size": 64}, convert=mxfp4),
    "qwen3-vl": Fixture(
        "qwen3_vl_text",
        QWEN_VL_TEXT,
        wrapper={"model_type": "qwen3_vl", "vision_config": QWEN_TOWER, "tie_word_embeddings": True},
    ),
    "qwen3-vl-moe": Fixture(
        "qwen3_vl_moe_text",
        QWEN_VL_TEXT
        | QWEN_EXPERTS
        | {"moe_intermediate_size": 48, "num_hidden_layers": 3, "mlp_only_layers": [1], "intermediate_size": 104},
        saving={"save_original_format": False},
        convert=transpose_experts,
        wrapper={"model_type": "qwen3_vl_moe", "vision_config": QWEN_TOWER},
    ),
    "mistral3": Fixture(
        "ministral3",
        {
            "head_dim": 32,
            "max_position_embeddings": 24,
            "rope_parameters": STRETCHED
            | {
                "rope_type": "yarn",
                "original_max_position_embeddings": 6,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.3,
            },
        },
        wrapper={"model_type": "mistral3", "vision_config": PIXTRAL, "tie_word_embeddings": False},
    ),
    "qwen3.5": Fixture(
        "qwen3_5_text",
        DELTA_NETS,
        convert=add_draft_layer,
        wrapper={"model_type": "qwen3_5", "vision_config": QWEN_TOWER},
    ),
    "qwen3.5-moe": Fixture(
        "qwen3_5_moe_text",
        SHARED_EXPERT,
        saving={"save_original_format": False},
        wrapper={"model_type": "qwen3_5_moe", "vision_config": QWEN_TOWER},
    ),
    "qwen3-next": Fixture("qwen3_next", SHARED_EXPERT | {"norm_topk_prob": False, "mlp_only_layers": [1]}),
    "gemma3": Fixture(
        "gemma3_text",
        GEMMA
        | {
            "query_pre_attn_scalar": 20,
            "final_logit_softcapping": None,
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
                "full_attention": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0},
            },
        },
        wrapper={"model_type": "gemma3", "vision_config": PIXTRAL, "mm_tokens_per_image": 4},
    ),
    "gemma4": Fixture("gemma4_text", GEMMA_4),
    "gemma4-moe": Fixture(
        "gemma4_text",
        GEMMA_4
        | {
            "attention_k_eq_v": True,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 48,
        },
        wrapper={"model_type": "gemma4"},
    ),
}


def is_router(name: str) -> bool:
    return name.endswith(("mlp.gate", "mlp.router", "router.proj"))


def randomise(model: torch.nn.Module) -> None:
    """Every gain, bias and sink is large enough that leaving it out would show."""
    family = model.config.get_text_config().model_type
    adds_one = family.startswith(("gemma3", "qwen3_5", "qwen3_next"))
    # By the name's end: the mean and the deviation. Gemma 4 leaves it to the queries' gain to scale the scores.
    # A delta net's norm amplifies rounding where a query meets its keys at right angles, so its output is kept small.
    special = {
        "A_log": (-1.5, 1.0),
        "conv1d.weight": (0.0, 1.5),
        "linear_attn.norm.weight": (1.0, 0.25),
        "linear_attn.out_proj.weight": (0.0, 0.03),
        "router.scale": (8.0, 2.0),
        "per_expert_scale": (1.0, 0.3),
        "layer_scalar": (1.3, 0.1),
    } | ({"q_norm.weight": (0.12, 0.03)} if family == "gemma4_text" else {})
    scalars = [(name, values) for name, values in model.named_buffers() if name.endswith("layer_scalar")]
    for name, values in [*model.named_parameters(), *scalars]:
        if ending := next(filter(name.endswith, special), None):
            values.data.normal_(*special[ending])
        elif "norm" in name:
            values.data.normal_(0 if adds_one else 1, 0.25)
        elif name.endswith(("bias", "sinks")):
            values.data.normal_(0, 1 if name.endswith("sinks") else 0.3)
        else:
            values.data.normal_(0, 0.3 if "embed" in name or is_router(name.removesuffix(".weight")) else 0.1)


def save(fixture: Fixture, folder: Path) -> None:
    keys = {"model_type": fixture.model_type} | SHARED | fixture.settings
    if fixture.wrapper:
        keys = fixture.wrapper | {"text_config": keys}
    model = fixture.factory.from_config(transformers.AutoConfig.for_model(**json.loads(json.dumps(keys))))
    randomise(model)
    model.to(fixture.dtype).save_pretrained(folder, **fixture.saving)
    (folder / "generation_config.json").unlink(missing_ok=True)
    if fixture.convert is not None:
        tensors = load_file(folder / "model.safetensors")
        settings = json.loads((folder / "config.json").read_text())
        fixture.convert(tensors, settings)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")


def load(fixture: Fixture, folder: Path) -> Any:
    options: Settings = {"dtype": torch.float32, "attn_implementation": "eager"}
    if fixture.convert is fp8_by_row_or_tensor:  # transformers needs another package for these
        tensors = {name: values.float() for name, values in load_file(folder / "model.safetensors").items()}
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(folder), **options
        )
        model.load_state_dict({name: tensors[name] * tensors.get(name + "_scale", 1) for name in model.state_dict()})
        return model.eval()
    if fixture.convert is fp8_by_block:
        options["quantization_config"] = transformers.FineGrainedFP8Config(
            weight_block_size=(FP8_BLOCK, FP8_BLOCK), dequantize=True
        )
    if fixture.convert is mxfp4:
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model, problems = fixture.factory.from_pretrained(folder, output_loading_info=True, **options)
    if problems["missing_keys"] or problems["unexpected_keys"]:
        raise RuntimeError(f"{folder}: {problems}")
    return model.float().eval()


def run(model: Any) -> Settings:
    """Draws tokens again until no router is near a tie."""
    config = model.config.get_text_config()
    chosen = getattr(config, "top_k_experts", None) or getattr(config, "num_experts_per_tok", 0)
    near_ties = torch.zeros(SEQUENCES, POSITIONS, dtype=torch.bool)

    def note_ties(router: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        logits = torch.nn.functional.linear(inputs[0], router.weight, getattr(router, "bias", None))
        best = logits.view(SEQUENCES, POSITIONS, -1).topk(chosen + 1).values
        near_ties.logical_or_(best[..., -2] - best[..., -1] < ROUTER_MARGIN)

    for name, module in model.named_modules():
        if is_router(name):
            module.register_forward_pre_hook(note_ties)
    tokens = torch.randint(config.vocab_size, near_ties.shape)
    while True:
        near_ties.fill_(False)
        logits = model(tokens, use_cache=False).logits
        if not near_ties.any():
            return {"tokens": tokens.tolist(), "logits": logits.double().round(decimals=3).tolist()}
        tokens = torch.where(near_ties, torch.randint_like(tokens, config.vocab_size), tokens)


def main() -> None:
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or FIXTURES:
        fixture = FIXTURES[name]
        shutil.rmtree(OUTPUT / name, ignore_errors=True)
        torch.manual_seed(1)
        save(fixture, OUTPUT / name)
        known = {"transformers": transformers.__version__} | run(load(fixture, OUTPUT / name))
        (OUTPUT / name / "logits.json").write_text(json.dumps(known, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
