"""Accuracy, agreement and latency of arms that answered the same tasks."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from answers.files import Fields
from answers.scoring import Answer

Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Scored:
    line: Fields  # of rankbench generate
    text: str
    answer: Answer | None
    correct: bool


def wilson_interval(correct: int, count: int) -> tuple[float, float]:
    centre = (correct + Z**2 / 2) / (count + Z**2)
    margin = Z * math.sqrt(correct * (count - correct) / count + Z**2 / 4) / (count + Z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def change_interval(gained: int, lost: int, count: int) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval for paired proportions. Two Wilson intervals would ignore that the
    tasks are the same, and overlap long after the difference is certain."""
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    margin = Z * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    return max(-1.0, up - down - margin), min(1.0, up - down + margin)


def median_of(values: Sequence[float]) -> float | None:
    return statistics.median(values) if values else None


def common_length(first: list[int], second: list[int]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def agreement(arm: list[Scored], baseline: list[Scored]) -> Fields:
    pairs = list(zip(arm, baseline, strict=True))
    gained = sum(ours.correct and not theirs.correct for ours, theirs in pairs)
    lost = sum(theirs.correct and not ours.correct for ours, theirs in pairs)
    tokens = [(ours.line["tokens"], theirs.line["tokens"]) for ours, theirs in pairs]
    parted = [common_length(ours, theirs) for ours, theirs in tokens if ours != theirs]
    return {
        "gained": gained,
        "lost": lost,
        "accuracy_change": (gained - lost) / len(pairs),
        "accuracy_change_interval": change_interval(gained, lost, len(pairs)),
        "same_answer": sum(ours.answer == theirs.answer for ours, theirs in pairs),
        "same_tokens": len(pairs) - len(parted),
        "tokens_before_parting": median_of(parted),
    }


def summarise(arms: dict[str, list[Scored]]) -> list[Fields]:
    """Every later arm is set against the first."""
    baseline = next(iter(arms.values()))
    summaries = []
    for name, arm in arms.items():
        lines = [scored.line for scored in arm]
        correct = sum(scored.correct for scored in arm)
        summary = {
            "arm": name,
            "devices": sorted({line["device"] for line in lines}),
            "tasks": len(arm),
            "correct": correct,
            "accuracy": correct / len(arm),
            "accuracy_interval": wilson_interval(correct, len(arm)),
            "cut_off": sum(line["finish"] == "length" for line in lines),
            "mean_tokens": statistics.fmean(len(line["tokens"]) for line in lines),
        }
        for key in ("first_token_seconds", "seconds_per_token"):
            summary[key] = median_of([line[key] for line in lines if key in line])
        summaries.append(summary if arm is baseline else summary | agreement(arm, baseline))
    return summaries


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def verdict(arm: Fields, baseline: Fields) -> str:
    low, high = arm["accuracy_change_interval"]
    finding = "is less accurate than" if high < 0 else "is more accurate than" if low > 0 else "cannot be told from"
    return (
        f"{arm['arm']} {finding} {baseline['arm']} on these tasks: {points(arm['accuracy_change'])} points, "
        f"95% interval {points(low)} to {points(high)}."
    )


def render(summaries: list[Fields]) -> str:
    baseline = summaries[0]

    def share(count: int) -> str:
        return f"{count} of {baseline['tasks']}"

    rows: list[tuple[str, str, Callable[..., str]]] = [
        ("", "arm", str),
        ("Correct", "correct", share),
        ("Accuracy", "accuracy", "{:.1%}".format),
        ("95% interval", "accuracy_interval", "{0[0]:.1%} to {0[1]:.1%}".format),
        (f"Right, where {baseline['arm']} is wrong", "gained", str),
        (f"Wrong, where {baseline['arm']} is right", "lost", str),
        ("Same final answer", "same_answer", share),
        ("Same tokens", "same_tokens", share),
        ("Tokens before the others part, median", "tokens_before_parting", "{:g}".format),
        ("Cut off at the token limit", "cut_off", share),
        ("New tokens, mean", "mean_tokens", "{:.1f}".format),
        ("Time to first token, median", "first_token_seconds", milliseconds),
        ("Time per token, median", "seconds_per_token", milliseconds),
    ]
    table = [
        [label, *("" if arm.get(key) is None else show(arm[key]) for arm in summaries)] for label, key, show in rows
    ]
    table = [row for row in table if any(row[1:])]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table]

    devices = ", ".join(sorted({device for arm in summaries for device in arm["devices"]}))
    timed = any(arm["first_token_seconds"] is not None for arm in summaries)
    lines += ["", f"Measured on {devices}." if timed else f"Ranks shared a GPU ({devices}), so there are no times."]
    lines += [verdict(arm, baseline) for arm in summaries[1:]]
    if any(arm["cut_off"] for arm in summaries):
        lines.append("Answers that were cut off are scored as they stand; a higher --max-tokens lets them finish.")
    return "\n".join(lines)
