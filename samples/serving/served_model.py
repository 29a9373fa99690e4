"""What both servers share: one entry point of a library, called on a batch of requests."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

import ingot

Arrays = dict[str, np.ndarray]  # By the signature's names.

MEMORY_LIMIT_MIB = 1024
MOST_REMEMBERED_SHAPES = 65536


def is_clients_fault(error: ingot.Error) -> bool:
    return error.status in ("refused", "failed_midway")


def to_device(array: np.ndarray, device: str | None) -> Any:
    if device is None:
        return array
    import torch

    # As bytes, since PyTorch takes no bfloat16 from NumPy.
    flat = torch.tensor(array.reshape(-1).view("uint8"), device=device)
    return flat.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def to_host(value: Any, dtype: str) -> np.ndarray:
    if not getattr(value, "is_cuda", False):
        return np.asarray(value)
    import ml_dtypes  # noqa: F401  It teaches NumPy the narrow types.
    import torch

    return np.asarray(value.cpu().reshape(-1).view(torch.uint8)).view(dtype).reshape(value.shape)


def rows_of(request: Arrays) -> int:
    return len(next(iter(request.values())))


def shapes_of(request: Arrays, first_axis: int = 0) -> Hashable:
    return frozenset((name, array.dtype, array.shape[first_axis:]) for name, array in request.items())


def entries_of(signature: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if signature["state"]:
        raise ValueError("a library with state is served as a language model")
    return {entry["name"]: entry for entry in signature["entries"]}


def can_join(entry: dict[str, Any]) -> bool:
    return bool(entry.get("independent_rows", False))


def load(
    library: str | Path, threads: int | None = None, memory_limit_mib: int = MEMORY_LIMIT_MIB, gpu: int = 0
) -> ingot.Model:
    return ingot.load(library, threads, device=gpu, memory_limit=memory_limit_mib << 20)


class ServedModel:
    def __init__(self, model: ingot.Model, entry: str = "forward", gpu: int = 0) -> None:
        self.function, self.entry = model.entries[entry], entries_of(model.signature)[entry]
        self.device = f"cuda:{gpu}" if model.target == "cuda" else None
        self.can_join = can_join(self.entry)
        # A joined call shows the guards only the total of its rows, so each shape must first pass them alone.
        self.joinable_shapes: set[Hashable] = set()

    def call(self, request: Arrays) -> Arrays:
        inputs = [
            to_device(request[leaf["name"]], self.device) if leaf["kind"] == "tensor" else request[leaf["name"]].item()
            for leaf in self.entry["inputs"]
        ]
        outputs = zip(self.entry["outputs"], self.function.flat(*inputs), strict=True)
        return {leaf["name"]: to_host(value, leaf["dtype"]) for leaf, value in outputs}

    def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        """Gives each request the result or the error that it would get alone."""
        answers: dict[int, Arrays | ingot.Error] = {}
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            if shapes_of(request) in self.joinable_shapes:
                groups[shapes_of(request, first_axis=1)].append(index)
            else:
                answers[index] = self.answer_alone(request)
        for indices in groups.values():
            answers.update(zip(indices, self.answer_joined([requests[index] for index in indices]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def answer_alone(self, request: Arrays) -> Arrays | ingot.Error:
        try:
            outputs = self.call(request)
        except ingot.Error as error:
            return error
        if self.can_join and all(len(array) == rows_of(request) for array in request.values()):
            if len(self.joinable_shapes) >= MOST_REMEMBERED_SHAPES:
                self.joinable_shapes.clear()
            self.joinable_shapes.add(shapes_of(request))
        return outputs

    def answer_joined(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        if len(requests) == 1:
            return [self.answer_alone(requests[0])]
        try:
            joined = self.call({name: np.concatenate([request[name] for request in requests]) for name in requests[0]})
        except ingot.Error:
            middle = len(requests) // 2  # One of them has bad data, or together they have too many rows.
            return self.answer_joined(requests[:middle]) + self.answer_joined(requests[middle:])
        ends = np.cumsum([rows_of(request) for request in requests]).tolist()
        return [
            {name: array[begin:end] for name, array in joined.items()}
            for begin, end in zip([0, *ends], ends, strict=False)
        ]
