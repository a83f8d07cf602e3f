"""The prefill and decode cases: the time to the first token, and the time of each one after it."""

import torch

from peer.bench import Bench, Step, distance
from peer.cases import Case
from peer.generator import Generator
from peer.models import load_model, reference_logits
from peer.run_file import Record, checked

# BF16 against f32 through every layer. With experts, rounding also changes some tokens' routes.
DENSE_BOUND = 0.1
EXPERTS_BOUND = 0.2
CHECKED_STEPS = 2  # the second reads what the first put in the cache


class Trial:
    """Random tokens, and the logits that the first and last sequences should get at their last positions."""

    def __init__(self, case: Case, bench: Bench, steps: int) -> None:
        self.case, self.bench = case, bench
        self.batch, self.context = (case.record["params"][key] for key in ("batch", "context"))
        model = load_model(case, bench.device)
        length = self.context + min(steps, CHECKED_STEPS)
        self.tokens = torch.randint(model.config.vocab_size, (self.batch, length), device=bench.device)
        self.followed = sorted({0, self.batch - 1})
        self.expected = reference_logits(model, self.tokens[self.followed], min(steps, CHECKED_STEPS) or 1)
        if bench.on_gpu:
            torch.cuda.empty_cache()  # or the cache would be cut from the reference's blocks, and keep them reserved
        self.generator = Generator(model, self.batch, self.context + steps)
        self.errors: dict[str, float] = {}

    def check(self, step: Step, index: int) -> None:
        logits = self.generator.logits.fill_(torch.nan)
        step()
        actual = self.bench.output(logits[self.followed])
        self.errors[f"the logits of pass {index + 1}"] = distance(actual, self.expected[:, index])
        if not torch.equal(logits.gather(1, self.generator.tokens), logits.amax(1, keepdim=True)):
            self.errors["the choice of tokens"] = torch.inf

    def conclude(self, step: Step, tokens: int, restart: Step = lambda: None) -> Record:
        result = checked("f32-logits", self.errors, EXPERTS_BOUND if self.case.model["experts"] else DENSE_BOUND)
        if result["status"] != "ok":
            return result
        return result | self.bench.sample(self.case, step, 2 * self.case.model["parameters_per_token"], tokens, restart)


def measure_prefill(case: Case, bench: Bench) -> Record:
    with torch.no_grad():
        trial = Trial(case, bench, 0)
        step = bench.record(trial.generator.make_pass(bench, trial.tokens))
        trial.check(step, 0)
        return trial.conclude(step, trial.tokens.numel())


def measure_decode(case: Case, bench: Bench) -> Record:
    with torch.no_grad():
        trial = Trial(case, bench, max(case.samples, CHECKED_STEPS))
        generator, context = trial.generator, trial.context
        if context > 0:
            generator.make_pass(None, trial.tokens[:, :context])()

        def restart() -> None:
            generator.position.fill_(context)

        step = bench.record(generator.make_pass(bench), restart)
        for index in range(CHECKED_STEPS):
            generator.tokens.copy_(trial.tokens[:, context + index, None])
            trial.check(step, index)
        if int(generator.position) != context + CHECKED_STEPS:
            trial.errors["the position"] = torch.inf
        return trial.conclude(step, trial.batch, restart)
