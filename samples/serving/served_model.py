"""What both servers share: a library's entry point, called on a batch of requests."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

import ingot

Arrays = dict[str, np.ndarray]  # By the signature's names.


def is_clients_fault(error: ingot.Error) -> bool:
    return error.status in ("refused", "failed_midway")


def has_batch_axis(entry: dict[str, Any]) -> bool:
    """Whether one dynamic size is the first of every input and output, and shapes nothing else."""
    shapes = [leaf["shape"] for leaf in entry["inputs"] + entry["outputs"]]
    batch = shapes[0][0] if shapes and shapes[0] else None
    return isinstance(batch, str) and all(
        shape[:1] == [batch] and not any(size is None or batch in str(size) for size in shape[1:]) for shape in shapes
    )


class ServedModel:
    def __init__(self, library: str, threads: int | None = None) -> None:
        self.model = ingot.load(library, threads)
        if self.model.state or len(self.model.entries) != 1 or self.model.target == "cuda":
            raise ValueError("this sample serves a CPU library with one entry point and no state")
        (self.entry,) = self.model.signature["entries"]
        self.can_batch = has_batch_axis(self.entry)

    def call(self, request: Arrays) -> Arrays:
        leaves = self.entry["inputs"]
        inputs = [
            request[leaf["name"]] if leaf["kind"] == "tensor" else request[leaf["name"]].item() for leaf in leaves
        ]
        outputs = self.model.flat(*inputs)
        return {leaf["name"]: np.asarray(value) for leaf, value in zip(self.entry["outputs"], outputs, strict=True)}

    def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        """Joins the requests that differ only in their number of rows. A bad one fails alone."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            rows = {array.shape[:1] for array in request.values()}
            can_join = self.can_batch and len(rows) == 1 and rows != {()}
            groups[tuple(array.shape[1:] for array in request.values()) if can_join else index].append(index)
        answers: dict[int, Arrays | ingot.Error] = {}
        for indices in groups.values():
            answers.update(zip(indices, self.answer_group([requests[index] for index in indices]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def answer_group(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        try:
            if len(requests) == 1:
                return [self.call(requests[0])]
            joined = self.call({name: np.concatenate([request[name] for request in requests]) for name in requests[0]})
        except ingot.Error as error:
            if len(requests) == 1:
                return [error]
            middle = len(requests) // 2  # One of them is bad, or together they have too many rows.
            return self.answer_group(requests[:middle]) + self.answer_group(requests[middle:])
        ends = np.cumsum([len(next(iter(request.values()))) for request in requests]).tolist()
        return [
            {name: array[begin:end] for name, array in joined.items()}
            for begin, end in zip([0, *ends], ends, strict=False)
        ]
