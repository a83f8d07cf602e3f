"""The few ggml calls that the peer benchmark needs, through ctypes."""

import ctypes
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

# ggml's type numbers, by rankbench's format names. It has no FP8.
TYPES = {"f32": 0, "q4_0": 2, "q8_0": 8, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14, "bf16": 30, "mxfp4": 39}
INT32 = 26
DEVICE_TYPES = {"cpu": 0, "cuda": 1}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "version": (c_char_p,),
    "init": (c_void_p, InitParams),
    "free": (None, c_void_p),
    "tensor_overhead": (c_size_t,),
    "graph_overhead_custom": (c_size_t, c_size_t, c_bool),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "new_tensor_3d": (c_void_p, c_void_p, c_int, c_int64, c_int64, c_int64),
    "view_1d": (c_void_p, c_void_p, c_void_p, c_int64, c_size_t),
    "mul_mat": (c_void_p,) * 4,
    "mul_mat_id": (c_void_p,) * 5,
    "swiglu_split": (c_void_p,) * 4,
    "mul": (c_void_p,) * 4,
    "add": (c_void_p,) * 4,
    "new_graph_custom": (c_void_p, c_void_p, c_size_t, c_bool),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "backend_load_all_from_path": (None, c_char_p),
    "backend_dev_by_type": (c_void_p, c_int),
    "backend_dev_description": (c_char_p, c_void_p),
    "backend_dev_init": (c_void_p, c_void_p, c_char_p),
    "backend_dev_backend_reg": (c_void_p, c_void_p),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_char_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
}


class Ggml:
    """`ggml.mul_mat(...)` calls ggml_mul_mat."""

    def __init__(self, folder: Path, kind: str, threads: int) -> None:
        self.library = ctypes.CDLL(str(folder / "libggml.so"))
        self.backend_load_all_from_path(bytes(folder))
        device = self.backend_dev_by_type(DEVICE_TYPES[kind])
        if not device:
            raise OSError(f"the ggml in {folder} has no {kind} device")
        self.device_name: str = self.backend_dev_description(device).decode()
        self.backend: int = self.backend_dev_init(device, None)
        registry = self.backend_dev_backend_reg(device)
        if set_threads := self.backend_reg_get_proc_address(registry, b"ggml_backend_set_n_threads"):
            ctypes.CFUNCTYPE(None, c_void_p, c_int)(set_threads)(self.backend, threads)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.library, f"ggml_{name}")
        function.restype, *arguments = SIGNATURES[name]
        function.argtypes = arguments
        return function

    def encode(self, form: str, values: list[float]) -> bytes:
        """One row, by ggml's own quantiser."""
        row = ctypes.create_string_buffer(self.row_size(TYPES[form], len(values)))
        self.quantize_chunk(TYPES[form], (c_float * len(values))(*values), row, 0, 1, len(values), None)
        return row.raw

    def decode(self, form: str, row: bytes, cols: int) -> list[float]:
        values = (c_float * cols)()
        if form == "f32":
            ctypes.memmove(values, row, len(row))
        else:
            name = "ggml_bf16_to_fp32_row" if form == "bf16" else f"dequantize_row_{form.replace('_k', '_K')}"
            getattr(self.library, name)(row, values, c_int64(cols))
        return list(values)

    def read_floats(self, tensor: int, count: int) -> list[float]:
        values = (c_float * count)()
        self.backend_tensor_get(tensor, values, 0, 4 * count)
        return list(values)
