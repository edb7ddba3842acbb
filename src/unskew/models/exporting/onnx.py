"""Writing a module that reads images as an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch import Tensor, nn

from unskew.errors import UnskewError, first_line

ONNX = "model.onnx"
_OPSET = 18
_MOST_BYTES_IN_ONE_FILE = 2_000_000_000


class _Graph(nn.Module):
    def __init__(self, weights: nn.Module, run: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.weights, self._run = weights, run

    def forward(self, pixel_values: Tensor) -> Any:
        return self._run(pixel_values)


def save_onnx(
    weights: nn.Module, run: Callable[[Tensor], Any], pixels: Tensor, outputs: Sequence[str], folder: Path
) -> None:
    """Write `run`, which uses the module `weights`, for batches of any number of images like `pixels`."""
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):  # they log every operator that they pass over
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Graph(weights, run).eval(),
                (pixels.expand(2, *pixels.shape).contiguous(),),  # a batch of one would be taken for a fixed size
                input_names=["pixel_values"],
                output_names=list(outputs),
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UnskewError(
            f"torch cannot write this model as ONNX ({first_line(error.__cause__ or error)}). Try another --to."
        ) from error
    assert program is not None
    # Each node would otherwise record the lines of source that made it, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    size = sum(value.const_value.nbytes for value in program.model.graph.initializers.values() if value.const_value)
    # Not `program.save`, which fails once nnsight has given every object a `save` of its own.
    ir.save(program.model, folder / ONNX, external_data=f"{ONNX}.data" if size > _MOST_BYTES_IN_ONE_FILE else None)
