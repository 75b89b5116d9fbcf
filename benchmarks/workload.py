"""The inputs on which a model is measured."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]

TOLERANCE = 1e-3
# The first axis and any other, where a model leaves them open. A batch of 1 hides some shuffles.
GUESSES = ((1, 64), (2, 96))


@dataclass(frozen=True)
class Workload:
    feeds: tuple[Feed, ...]  # At the usual size and, for a dynamic model, at a second one.
    tolerance: float
    to_nhwc: tuple[str, ...] = ()  # The inputs and outputs that are channels-first images.

    @property
    def io_layout(self) -> list[str]:
        return [f"{name}=0,2,3,1" for name in self.to_nhwc]

    def channels_last(self, arrays: Feed) -> Feed:
        return {
            name: np.ascontiguousarray(np.moveaxis(array, 1, -1)) if name in self.to_nhwc else array
            for name, array in arrays.items()
        }


def find(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    globs = [pattern.removesuffix(".onnx") + ".onnx" for pattern in patterns or ["*"]]
    return sorted({model for glob in globs for model in folder.glob(glob)})


def load(model: Path) -> Workload:
    """Follow NAME.json if it lies beside the model, else the shapes that the model declares."""
    sidecar = model.with_suffix(".json")
    settings = json.loads(sidecar.read_text()) if sidecar.exists() else {}
    sizes = [settings[key] for key in ("inputs", "inputs_alt") if settings.get(key)] or guess(model)
    random = np.random.default_rng(0)
    feeds = tuple({name: fill(random, entry) for name, entry in size.items()} for size in sizes)
    return Workload(feeds, settings.get("tolerance", TOLERANCE), tuple(settings.get("to_nhwc", ())))


def fill(random: np.random.Generator, entry: Mapping[str, Any]) -> NDArray[Any]:
    if "value" in entry:
        return np.reshape(entry["value"], entry["shape"]).astype(entry["dtype"])
    drawn = random.uniform(entry["low"], entry["high"], entry["shape"])
    return np.asarray(drawn if np.dtype(entry["dtype"]).kind == "f" else np.floor(drawn), entry["dtype"])


def guess(model: Path) -> list[dict[str, Any]]:
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    types = {x.name: x.type.tensor_type for x in graph.input if x.name not in weights}

    def describe(batch: int, other: int) -> dict[str, Any]:
        named: dict[str, int] = {}

        def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int:
            if dim.dim_value > 0:
                return dim.dim_value
            guessed = other if axis else batch
            return named.setdefault(dim.dim_param, guessed) if dim.dim_param.strip("?") else guessed

        # Integers of 0 and 1 are valid both as indices and as masks.
        return {
            name: {
                "shape": [size(axis, dim) for axis, dim in enumerate(tensor.shape.dim)],
                "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
                "low": 0,
                "high": 2,
            }
            for name, tensor in types.items()
        }

    usual, second = (describe(*sizes) for sizes in GUESSES)
    return [usual] if usual == second else [usual, second]
