"""Which of a rankbench run's cases PyTorch runs, and what it needs to know of each. Needs no PyTorch."""

import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peer.run_file import Record, record_like

DEFAULT_SAMPLES = 21
OWN_PARAMS = ("logit_baseline", "no_logit_baseline", "nodes")  # of how rankbench ran a case, not of its work


@dataclass
class Case:
    record: Record
    samples: int = DEFAULT_SAMPLES
    skip_reason: str = ""
    model: dict[str, Any] = field(default_factory=dict)  # from `rankbench model --json`
    source: Path | None = None  # a model's config.json, or a tokenizer.json


def is_comparable(record: Record) -> bool:
    in_bf16 = record["suite"] in ("prefill", "decode", "train") and record["params"]["arm"] == "tp1:bf16"
    is_ours = record["provider"] == "native" and record["status"] == "ok"
    return bool(is_ours and (in_bf16 or record["suite"] in ("attention", "stack")))


def describe_model(rankbench: str, name_or_path: str) -> dict[str, Any]:
    """rankbench's own reading, so that names and presets have one definition."""
    try:
        command = [rankbench, "model", "--json", "--arms", "tp1:bf16", name_or_path]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise ValueError(f"cannot start {rankbench}: {error.strerror}. Name the binary with --rankbench") from error
    if process.returncode != 0:
        cause = process.stderr.strip().removeprefix("rankbench: ")
        raise ValueError(f"{cause}. Give --model what rankbench was given")
    description: dict[str, Any] = json.loads(process.stdout)
    return description


def add_models(cases: list[Case], rankbench: str, named: str | None) -> None:
    models: dict[str, tuple[dict[str, Any], Path | None]] = {}
    names = {case.record["params"].get("model") for case in cases}
    if named is not None:
        description, path = describe_model(rankbench, named), Path(named)
        if description["name"] not in names:
            raise ValueError(f"--model is {description['name']}, and no matching tp1:bf16 case has that model")
        config = path / "config.json" if path.is_dir() else path
        if config.is_file() and "quantization_config" in json.loads(config.read_bytes()):
            description["weights"] = "synthetic"  # transformers would not run them in BF16
        models[description["name"]] = (description, config if config.is_file() else None)
    for case in cases:
        params = case.record["params"]
        if "model" not in params:
            continue
        if params["model"] not in models:
            models[params["model"]] = (describe_model(rankbench, params["model"]), None)
        case.model, case.source = models[params["model"]]
        params["weights"] = case.model["weights"]
        if case.model["delta_net_layers"] or case.model["model_type"].startswith("gemma"):
            case.skip_reason = "this tool runs neither delta nets nor Gemma"
        if case.model["wrapper"]:
            case.skip_reason = "this tool does not take the text model out of a multimodal one"
        if case.record["suite"] == "train":
            case.record["flops"] = 6 * case.model["parameters_per_token"] * params["batch"] * params["context"]
            if case.model["experts"]:
                case.skip_reason = "rounding changes the experts' routes, so their gradients cannot be checked"


def cases_of(records: list[Record], provider: str, wanted: re.Pattern[str]) -> list[Case]:
    """One for each name, in the run's order."""
    cases: dict[str, Case] = {}
    for ours in records:
        if not (is_comparable(ours) and wanted.search(ours["case"])):
            continue
        params = {key: value for key, value in ours["params"].items() if key not in OWN_PARAMS}
        samples = params.get("steps") or len(ours.get("samples", [])) or DEFAULT_SAMPLES
        case = Case(record_like(ours | {"params": params}, provider), samples)
        if len(ours["ranks"]) > 1:
            case.skip_reason = f"rankbench ran it over {len(ours['ranks'])} ranks, and the peer is one process"
        cases.setdefault(ours["case"], case)
    return list(cases.values())


def training_records(records: list[Record]) -> list[Record]:
    """rankbench does not train a language model, so each prefill case lends its model and size to a train case."""
    kept = ("provider", "status", "params", "ranks")
    return [
        {key: ours[key] for key in kept} | {"case": "train" + ours["case"].removeprefix("prefill"), "suite": "train"}
        for ours in records
        if ours["suite"] == "prefill" and is_comparable(ours)
    ]


def owner_of(file: Path) -> str:
    """The folder's name, or in Hugging Face's cache (models--OWNER--NAME/snapshots/COMMIT) the repository's."""
    folder = file.absolute().parent
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.removeprefix("models--").replace("--", "/")
    return folder.name


def tokenizer_case(path: Path | None) -> Case:
    if path is None:
        record = record_like({"case": "tokenizer/encode", "suite": "tokenizer"}, "tokenizers")
        return Case(record, skip_reason="no --tokenizer folder was given")
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.is_file():
        raise ValueError(f"--tokenizer: there is no {file}")
    name = re.sub(r"[^a-z0-9._]", "-", owner_of(file).split("/")[-1].lower())
    case = {"case": f"tokenizer/encode/{name}", "suite": "tokenizer", "params": {"tokenizer": owner_of(file)}}
    return Case(record_like(case, "tokenizers"), source=file)
