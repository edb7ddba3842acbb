"""The tensors in a TorchScript archive, the form of OpenAI's own CLIP files, read without running any of its code.

`torch.jit.load` compiles and runs the programs in an archive, and `torch.load(weights_only=True)` refuses one.
"""

import pickle
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_STORAGE_TYPES = {
    "FloatStorage": torch.float32, "HalfStorage": torch.float16, "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64, "LongStorage": torch.int64, "IntStorage": torch.int32, "BoolStorage": torch.bool,
}  # fmt: skip


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())


def read_torchscript(path: Path) -> dict[str, Tensor]:
    """Every tensor that the modules hold, under the name that it would have in their state dict."""
    with zipfile.ZipFile(path) as archive:
        return dict(_tensors_in(_TensorUnpickler(archive).load()))


class _Module:
    """Stands in for each of the archive's own classes, and only holds attributes."""


class _TensorUnpickler(pickle.Unpickler):
    """Builds plain values and tensors. No name in the pickle is ever imported."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        root = archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{root}/data.pkl"))

        @cache  # tensors may share a storage
        def storage(key: str, dtype: torch.dtype) -> Tensor:
            content = bytearray(archive.read(f"{root}/data/{key}"))
            return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)

        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return _Module
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: torch.as_strided(storage, size, stride, offset)
        if module == "torch.jit._pickle" or (module, name) in (("collections", "OrderedDict"), ("torch", "device")):
            return lambda *_: None  # typed lists, hooks and devices, none of which is a weight
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, *_ = saved
        return self._storage(key, dtype)


def _tensors_in(module: _Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in vars(module).items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, _Module):
            yield from _tensors_in(value, f"{prefix}{name}.")
