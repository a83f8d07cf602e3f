#!/usr/bin/env python3
"""Writes tests/fixtures/generations.json: transformers' greedy answers from some of the tiny checkpoints.

Prompts are drawn until no choice on the way is near a tie, so that BF16 must give the very same tokens.
"""

import json
from typing import Any

import torch
import transformers
from make_checkpoint_fixtures import FIXTURES, OUTPUT, ROUTER_MARGIN, is_router, load

# Dense and routed, with and without a window. None scales RoPE by the length.
CHECKPOINTS = ("qwen3", "mistral", "gpt-oss")
PROMPT_LENGTHS = (1, 4, 9)
NEW_TOKENS = 8
LEAST_DISTINCT = 4  # a model that repeats itself would hide a wrong position
TOKEN_MARGIN = 0.08  # between the best two logits, in standard deviations of all
DRAWN_AT_ONCE = 1024


def clear_answers(model: Any, prompts: torch.Tensor) -> list[dict[str, list[int]]]:
    whole = model.generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=False, max_new_tokens=NEW_TOKENS)
    clear = torch.ones(len(prompts), dtype=torch.bool)

    def note_ties(router: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        logits = torch.nn.functional.linear(inputs[0], router.weight, getattr(router, "bias", None))
        best = logits.view(len(prompts), -1, logits.shape[-1]).topk(model.config.num_experts_per_tok + 1).values
        clear.logical_and_((best[..., -2] - best[..., -1] > ROUTER_MARGIN).all(1))

    hooks = [module.register_forward_pre_hook(note_ties) for name, module in model.named_modules() if is_router(name)]
    logits = model(whole[:, :-1]).logits[:, -NEW_TOKENS:]
    for hook in hooks:
        hook.remove()
    best = logits.topk(2).values
    clear &= (best[..., 0] - best[..., 1] > TOKEN_MARGIN * logits.std(-1)).all(1)
    answers = [{"prompt": row[:-NEW_TOKENS], "answer": row[-NEW_TOKENS:]} for row in whole[clear].tolist()]
    return [answer for answer in answers if len(set(answer["answer"])) >= LEAST_DISTINCT]


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    known = []
    for name in CHECKPOINTS:
        model = load(FIXTURES[name], OUTPUT / name)
        for length in PROMPT_LENGTHS:
            answers = clear_answers(model, torch.randint(model.config.vocab_size, (DRAWN_AT_ONCE, length)))
            known += [{"checkpoint": name, **answer} for answer in answers[:1]]
    lines = ",\n".join(map(json.dumps, known))
    text = f'{{"transformers": "{transformers.__version__}", "generations": [\n{lines}\n]}}\n'
    (OUTPUT.parent / "generations.json").write_text(text)


if __name__ == "__main__":
    main()
