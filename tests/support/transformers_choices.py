"""MODEL FOLDER: feeds each answer in eval_answers.py's folder to transformers, and prints a JSON line for each token.

`gap` is how far that token's f32 logit is below the best, and `bf16_gap` the same for transformers' own BF16 choice.
`margin` is how far the second best is.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

model, folder = sys.argv[1], Path(sys.argv[2])
torch.set_grad_enabled(False)
wide, narrow = (
    transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype) for dtype in (torch.float32, torch.bfloat16)
)
prompts, answers = (
    [json.loads(line)["tokens"] for line in (folder / name).read_text().splitlines()]
    for name in ("prompts.jsonl", "generations.jsonl")
)
for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), start=1):
    fed = torch.tensor([prompt + answer[:-1]])
    exact, rounded = (each(fed, logits_to_keep=len(answer)).logits[0] for each in (wide, narrow))
    for place, token in enumerate(answer):
        best, second = exact[place].topk(2).values
        below = {"gap": exact[place, token], "bf16_gap": exact[place, rounded[place].argmax()], "margin": second}
        print(json.dumps({"prompt": number, "place": place} | {key: float(best - below[key]) for key in below}))
