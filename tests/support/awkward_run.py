"""The frozen run, with markup, formulas and terminal codes in all the text that a user or a log supplies."""

import json
import unicodedata

from launch import FROZEN

TEXTS = [
    "</script><img src=x onerror=\"document.title='ran'\"><!--",
    '=HYPERLINK("x","y");=1+1',
    "a|b\\|`c``*d* _e_ [f](g) ~~h~~ &amp; $i$",
    "1. @someone #12 www.example.com http://example.com",
    "- \x1b[2J\x9b\r\n# héading",
    "n\u202e1\u2066x\u200f\u061c\u2028\x85",
]


def printable(text):
    return "".join("?" if unicodedata.category(c) in ("Cc", "Cf", "Zl") else c for c in text)


def awkward_run(folder, text):
    run = json.loads((FROZEN / "run.json").read_text())
    run["run"].update(notices=[text], drill=text, command=["rankbench", "accept", "--plan", text], commit=text)
    for rank in run["ranks"]:
        rank.update(host=text + str(rank["rank"] // 2), environment={"NCCL_DEBUG": text, text: "1"})
        rank["device"]["name"] = text
    for record in run["results"]:
        record.update(provider=text, reason=text)
        record["params"].update(model=text, no_telemetry=text)
    run["verdict"].update(exclude=text, notes=[text])
    run["verdict"]["findings"][0].update(
        hosts=[text], detail=text, reproduce=text, unit=text, case=text, other_cases=[]
    )
    path = folder / "awkward.json"
    path.write_text(json.dumps(run))
    return path
