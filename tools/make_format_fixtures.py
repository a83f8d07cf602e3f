#!/usr/bin/env python3
"""Writes tests/fixtures/formats.json: encoded weights and their values, from independent decoders.

Needs `pip install gguf ml_dtypes`. The tests need only the file.
"""

import json
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np

COLS = 512
OUTPUT = Path(__file__).resolve().parent.parent / "tests/fixtures/formats.json"

# Where each block keeps its half-precision scales, which must be finite.
HALF_OFFSETS = {"q3_k": [108], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208], "q8_0": [0], "q4_0": [0], "mxfp4": []}


def entry(blocks: np.ndarray, values: np.ndarray) -> dict[str, object]:
    return {"bytes": blocks.tobytes().hex(), "values": values.astype(np.float64).ravel().tolist()}


def gguf_entry(name: str, random: np.random.Generator) -> dict[str, object]:
    kind = gguf.GGMLQuantizationType[name.upper()]
    block_cols, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (COLS // block_cols, block_bytes), dtype=np.uint8)
    for offset in HALF_OFFSETS[name]:
        scales = random.uniform(-0.02, 0.02, (len(blocks), 1)).astype(np.float16)
        blocks[:, offset : offset + 2] = scales.view(np.uint8)
    if name == "mxfp4":
        blocks[:, 0] = [0, 1, *random.integers(115, 130, len(blocks) - 2)]  # the lowest two scales are special
    return entry(blocks, gguf.dequantize(blocks, kind))


def float_entry(values: np.ndarray) -> dict[str, object]:
    return entry(values, values)


def main() -> None:
    random = np.random.default_rng(1)
    formats = {name: gguf_entry(name, random) for name in HALF_OFFSETS}
    every_code = np.array([code for code in range(256) if code & 0x7F != 0x7F], dtype=np.uint8)
    formats["fp8"] = float_entry(every_code.view(ml_dtypes.float8_e4m3fn))
    formats["bf16"] = float_entry(random.normal(size=100).astype(ml_dtypes.bfloat16))
    formats["f32"] = float_entry(random.normal(size=100).astype(np.float32))

    # Each midpoint between E4M3 values and the floats on both sides of it: every place where rounding can go wrong.
    steps = np.arange(0x7F, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    middles = (steps[:-1] + steps[1:]) / 2
    inputs = np.concatenate([middles, -np.nextafter(middles, np.float32(0)), np.nextafter(middles, np.float32(999))])
    rounding = entry(inputs.astype(ml_dtypes.float8_e4m3fn), inputs)

    lines = [f'"{name}": {json.dumps(value)}' for name, value in {**formats, "fp8_rounding": rounding}.items()]
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
