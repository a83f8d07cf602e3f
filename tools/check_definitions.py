#!/usr/bin/env python3
"""Checks that no two files define the same type or inline function, of which the linker would silently keep one."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TYPES = {"class", "struct", "union", "enum"}
CTAGS = [
    "ctags-universal",
    "--output-format=json",
    "--language-force=C++",
    "--kinds-C++=csugf",
    "--fields=+S",
    "--extras=-{anonymous}",
]


def repeats(files: list[str]) -> list[str]:
    tags = subprocess.run([*CTAGS, *files], capture_output=True, text=True, check=True).stdout
    homes = defaultdict(set)
    for tag in map(json.loads, tags.splitlines()):
        scope = tag.get("scope", "")
        is_shared = "__anon" not in scope and tag.get("scopeKind", "namespace") == "namespace"
        # The linker itself refuses a function that two source files define.
        if is_shared and (tag["kind"] in TYPES or Path(tag["path"]).suffix in {".hpp", ".cuh"}):
            homes[f"{scope}::{tag['name']}{tag.get('signature', '')}"].add(tag["path"])
    return [f"{name} is defined in {' and '.join(sorted(paths))}" for name, paths in homes.items() if len(paths) > 1]


def main() -> int:
    found = repeats(sys.argv[1:])
    print("\n".join(found) or "definitions: ok")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
