#!/usr/bin/env python3
"""Checks that each folder includes only the folders below it, and that libraries stay where they belong."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["core", "results", "ranks", "kernels", "collectives", "decode", "suites", "acceptance", "launcher"]
SOURCE_SUFFIXES = {".cpp", ".hpp", ".cu", ".cuh"}

# The start of a header's name, and the folders that may include it.
LIBRARY_HOMES = {
    "cuda": {"kernels"},
    "cublas": {"kernels"},
    "nvml": {"kernels"},
    "cblas": {"kernels"},
    "oneapi/dnnl": {"kernels"},
    "nccl": {"collectives"},
    "mpi.h": {"ranks", "collectives"},
    "hwloc": {"ranks"},
    "pcre2": {"suites"},
    "toml++/": {"acceptance"},
    "boost/": {"launcher"},
    "rapidjson/": {"core"},
    "nlohmann/": {"tests"},
}

NEED_THE_TOOLKIT = {
    "kernels/device/tensor_map.hpp",
    "kernels/device/cuda.hpp",
    "kernels/gemm/cublaslt.hpp",
    "kernels/linear/token_kernels.hpp",
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def objection(layer: str, bracket: str, header: str) -> str | None:
    folder = header.split("/")[0]
    if header in NEED_THE_TOOLKIT and layer != "kernels":
        return "it needs CUDA's headers, which a build for CPUs lacks"
    if folder in LAYERS:
        return f"{layer}/ may not use {folder}/" if LAYERS.index(folder) > LAYERS.index(layer) else None
    if bracket == '"':
        return "name project headers from the root"
    for start, homes in LIBRARY_HOMES.items():
        if header.startswith(start) and layer not in homes:
            return f"only {' and '.join(sorted(homes))} may use it"
    return None


def violations(root: Path) -> Iterator[str]:
    for layer in LAYERS:
        for path in sorted(path for path in (root / layer).rglob("*") if path.suffix in SOURCE_SUFFIXES):
            for number, line in enumerate(path.read_text().splitlines(), start=1):
                include = INCLUDE.match(line)
                if include and (reason := objection(layer, include[1], include[2])):
                    yield f"{path.relative_to(root)}:{number}: {include[2]}: {reason}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    found = list(violations(root))
    print("\n".join(found) or "layers: ok")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
