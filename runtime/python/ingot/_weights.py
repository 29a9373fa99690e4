"""External weights, in the forms that the extension takes."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from ingot import _frameworks
from ingot._native import Error

Weights = str | os.PathLike[str] | Mapping[str, Any] | None


def is_torch_file(path: str | os.PathLike[str]) -> bool:
    """Whether `torch.save` wrote it. What else may be wrong with the file is for the library to say."""
    try:
        with open(path, "rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return start.startswith(b"PK\3\4") and b"/data.pkl" in start  # The zip's first entry.


def read_state_dict(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    try:
        content = importlib.import_module("torch").load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise Error(f"cannot read a state dict from the torch.save file '{os.fspath(path)}': {reason}") from error
    if not isinstance(content, Mapping):
        raise Error(f"'{os.fspath(path)}' holds a {type(content).__name__}, not a state dict")
    return content


def dense_weight(name: str, value: Any, adapter: _frameworks.Adapter) -> Any:
    try:
        return adapter.dense(value)
    except RuntimeError as error:  # Torch's, for a meta or sparse tensor.
        raise Error(f"cannot read the weight {name}: {error}") from error


def flattened(weights: Mapping[str, Any]) -> dict[str, Any]:
    """With the fields of each tensor subclass in its place: "0._weight_scale" for the scale of "0.weight"."""
    flat: dict[str, Any] = {}
    for name, value in weights.items():
        if hasattr(value, "__tensor_flatten__"):
            module, dot, leaf = name.rpartition(".")
            fields = value.__tensor_flatten__()[0]
            flat |= flattened({f"{module}{dot}_{leaf}_{field}": getattr(value, field) for field in fields})
        else:
            flat[name] = value
    return flat


def native_weights(weights: Weights) -> bytes | dict[str, Any] | None:
    if isinstance(weights, str | os.PathLike) and is_torch_file(weights):
        weights = read_state_dict(weights)
    if not isinstance(weights, Mapping):
        return None if weights is None else os.fsencode(weights)
    weights = flattened(weights)
    adapters = {name: _frameworks.adapter_of(type(value)) for name, value in weights.items()}
    return {name: dense_weight(name, weights[name], adapter) for name, adapter in adapters.items() if adapter}
