#!/usr/bin/env python3
"""Holds `rankbench generate` to transformers on random checkpoints of real width and four layers. It downloads nothing.

An answer's tokens must be the best in transformers' f32 logits about as often as those of its own BF16 are, and seldom
after another prompt. Routing makes a model with experts chaotic, so no fixed share would do.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

PROMPT_TOKENS = 1500
ANSWER_TOKENS = 96
LEAST_DISTINCT = 24  # a model that repeats itself would hide a wrong position
MOST_BY_CHANCE = 24
SHARPNESS = 2  # of queries, so that what a token attends to depends on it
SHARED = {"num_hidden_layers": 4, "vocab_size": 32768, "num_key_value_heads": 8, "max_position_embeddings": 131072}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "head_dim": 128},
    "gpt_oss": {"hidden_size": 2880, "intermediate_size": 2880, "num_attention_heads": 64, "num_local_experts": 32},
    "qwen3_5_text": {
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "linear_num_value_heads": 48,
    },
    "gemma4_text": {
        "hidden_size": 2816,
        "intermediate_size": 2112,
        "num_attention_heads": 16,
        "num_global_key_value_heads": 2,
        "attention_k_eq_v": True,
        "sliding_window": 1024,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 32,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
        "final_logit_softcapping": 30.0,
        "tie_word_embeddings": False,
    },
}


def random_model(family: str, arguments: argparse.Namespace) -> Any:
    keys = SHARED | MODELS[family]
    keys |= {name: keys[name] // arguments.narrow // 32 * 32 for name in ("hidden_size", "intermediate_size")}
    with torch.device(arguments.device):
        config = transformers.AutoConfig.for_model(family, **keys)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="eager")
    for name, values in model.named_parameters():
        if name.endswith("conv1d.weight"):
            values.normal_()
        elif name.endswith("A_log"):
            values.normal_(-7, 1)  # so that a state remembers the prompt
        elif name.endswith("q_norm.weight"):
            values.fill_(SHARPNESS * len(values) ** -0.5 if family == "gemma4_text" else SHARPNESS - 1)
        elif values.dim() > 1:
            values.normal_(0, (SHARPNESS if "q_proj" in name else 1) * config.hidden_size**-0.5)
    return model.eval()


def generate(model: Any, prompt: list[int], arguments: argparse.Namespace) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        prompts = Path(folder) / "prompts.jsonl"
        prompts.write_text(json.dumps({"tokens": prompt}))
        command = [arguments.rankbench, "generate", "--model", folder, "--prompts", str(prompts)]
        command += ["--device", arguments.device, "--max-tokens", str(ANSWER_TOKENS), "--stop-tokens", "none"]
        reply = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    tokens: list[int] = json.loads(reply)["tokens"]
    return tokens


def best_tokens(model: Any, prompt: list[int], answer: list[int]) -> torch.Tensor:
    tokens = torch.tensor([prompt + answer[:-1]], device=model.device)
    return model(tokens, use_cache=False, logits_to_keep=len(answer)).logits[0].argmax(-1).cpu()


def holds(family: str, arguments: argparse.Namespace) -> bool:
    model = random_model(family, arguments)
    prompt, other = torch.randint(model.config.vocab_size, (2, PROMPT_TOKENS)).tolist()
    answer = generate(model, prompt, arguments)
    in_bf16 = best_tokens(model, prompt, answer)
    in_f32 = best_tokens(model.float(), prompt, answer)
    ours = int((torch.tensor(answer) == in_f32).sum())
    theirs = int((in_bf16 == in_f32).sum())
    by_chance = int((torch.tensor(answer) == best_tokens(model, other, answer)).sum())
    # Three deviations of the difference between two such counts.
    least = theirs - 3 * math.sqrt(2 * max(2, theirs * (1 - theirs / ANSWER_TOKENS)))
    print(
        f"{family}: {ours} of {ANSWER_TOKENS} tokens are the best in f32, against {theirs} of transformers' BF16, "
        f"and {by_chance} after another prompt; {len(set(answer))} differ"
    )
    return ours >= least and by_chance <= MOST_BY_CHANCE and len(set(answer)) >= LEAST_DISTINCT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rankbench", help="the binary")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--narrow", type=int, choices=(1, 2, 4, 8, 16), default=1, help="divides the widths, for a CPU")
    parser.add_argument("--family", choices=MODELS, action="append", help="default: all")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    failed = [family for family in arguments.family or MODELS if not holds(family, arguments)]
    print(f"FAIL: {', '.join(failed)}" if failed else "PASS")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
